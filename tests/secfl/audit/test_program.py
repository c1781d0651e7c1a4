"""The audit of a user's own program."""

import json
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from secfl.audit import audit_program
from secfl.cli import app
from secfl.errors import ConfigError
from secfl.protocols import FixedPoint, Opening, share, two_means

SCRIPT = """
def program(mpc):
    x = mpc.input([0.5, 3.0], owner=0, bound=4)
    return (x.assume_range(0, 1) * x).reveal(to=1)

def sound(mpc):
    return mpc.input([0.5], owner=0, bound=4).assume_range(0, 1).reveal()

def failing(mpc):
    raise ValueError("<script>[red]\\x1b")
"""


def squares(mpc, limit=3):
    x = mpc.input([0.5, -3.0], owner=1, bound=100)
    for _ in range(2):
        (x.assume_range(-limit, limit) ** 2).reveal(to=0)


@pytest.fixture
def audit(tmp_path, monkeypatch):
    (tmp_path / "my_statistics.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "my_statistics", raising=False)
    return lambda *arguments: CliRunner().invoke(app, ["audit", *arguments, "--out", "out"])


def test_costs_openings_and_assumptions_are_listed():
    findings = audit_program(squares, opens=[Opening("reveal", (2,), to=0)])
    assert findings.openings == {Opening("reveal", (2,), 0): 2}
    assert findings.costs["power"].rounds == 4
    [assumed] = findings.assumptions
    assert (assumed.assumed, assumed.smallest, assumed.largest) == ((-3, 3), -3, 0.5)
    assert (assumed.values, assumed.outside) == (4, 0)
    assert assumed.place == f"test_program.py:{squares.__code__.co_firstlineno + 3}"


def test_a_range_that_is_false_by_one_unit_fails():
    with pytest.raises(AssertionError, match=r"test_program.py:\d+: assume_range .* 2 of 4 do not"):
        audit_program(lambda mpc: squares(mpc, 3 - mpc.codec.unit))


@pytest.mark.parametrize("codec", [FixedPoint(), FixedPoint(24, 8)])
def test_the_bound_of_raw_shares_is_checked(codec):
    shares = share(codec.encode([-1.5, 1.0]))
    audit_program(lambda mpc: mpc.from_share(shares[mpc.party], bound=2), codec=codec)
    with pytest.raises(AssertionError, match=r"from_share .* span \[-1.5, 1\]"):
        audit_program(lambda mpc: mpc.from_share(shares[mpc.party], bound=1), codec=codec)


def test_an_opening_that_is_not_allowed_fails():
    with pytest.raises(AssertionError, match="not among those allowed"):
        audit_program(squares, opens=[Opening("reveal", (2,), to=1)])


def test_the_ranges_that_two_means_assumes_hold(rng):
    rows = rng.normal(size=(9, 30))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    findings = audit_program(lambda mpc: two_means(mpc.input(rows, owner=0, bound=1)))
    assert {assumed.place.split(", ")[1] for assumed in findings.assumptions} == {"in two_means"}


def test_a_programs_own_error_is_raised():
    with pytest.raises(ZeroDivisionError):
        audit_program(lambda mpc: 1 / mpc.party)


@pytest.mark.parametrize("target", ["my_statistics:program", "my_statistics.py"])
def test_the_command_fails_on_a_false_range(audit, tmp_path, target):
    result = audit(target)
    assert result.exit_code == 1
    assert "my_statistics.py:4" in result.stdout
    checks = {c["name"]: c for c in json.loads((tmp_path / "out/audit.json").read_text())["checks"]}
    assert checks["Assumed ranges"]["rows"][0]["cells"]["Found"] == "[0.5, 3]"
    assert checks["Openings"]["rows"][0]["cells"]["To"] == "server 1"


def test_the_command_passes_a_sound_program_in_another_ring(audit):
    result = audit("my_statistics.py:sound", "--ring-bits", "32", "--fraction-bits", "8")
    assert result.exit_code == 0
    assert "Passed: 4 of 4" in result.stdout


def test_a_programs_text_stays_text(audit, tmp_path):
    result = audit("my_statistics:failing")
    assert result.exit_code == 1
    assert r"<script>[red]\x1b" in result.stdout
    assert "<script>" not in (tmp_path / "out/audit.html").read_text()


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("absent:program", "No module named 'absent'"),
        ("absent.py", "no file absent.py"),
        ("my_statistics:other", "no function named 'other'"),
        ("my_statistics", "module:name"),
    ],
)
def test_a_target_that_cannot_be_found_is_named(audit, target, cause):
    error = audit(target).exception
    assert isinstance(error, ConfigError)
    assert cause in str(error)
