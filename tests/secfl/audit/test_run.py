"""The audit of a training run: a real one, and copies of it with one thing changed."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from secfl.audit.subjects import audit_run
from secfl.cli import app
from secfl.errors import ConfigError, RunError


@pytest.fixture
def run(default_run, tmp_path):
    return shutil.copytree(default_run[1], tmp_path / "run")


def rewrite(path, change):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    change(lines)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def faults(run):
    report = audit_run(run, trust_method=False)
    return {c.name: str([row.cells for row in c.failures]) for c in report.checks if c.failures}


def test_the_default_run_passes_and_its_epsilon_matches_an_integral(
    run, tmp_path, gaussian_epsilon
):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    result = CliRunner().invoke(app, ["audit", str(run), "--out", str(tmp_path / "out")])
    assert result.exit_code == 0
    assert "Passed: 4 of 4" in result.stdout
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    releases = json.loads((run / "ledgers.jsonl").read_text().splitlines()[0])["releases"]
    training = [
        r["multiplier"] for r in releases if r["part"] == "training" for _ in range(r["count"])
    ]
    found = json.loads((tmp_path / "out/audit.json").read_text())["checks"][3]["rows"][0]["cells"]
    assert found["ε of training records"] == pytest.approx(gaussian_epsilon(training, 1e-5))


@pytest.mark.parametrize(
    ("name", "changes", "check", "fault"),
    [
        ("final", {"kind": "upload"}, "Openings", "not declared"),
        ("labels", {"name": "scalar_products"}, "Openings", "not declared"),
        ("labels", {"to": "clients"}, "Openings", "declared for servers only"),
        ("labels", {"shapes": {"": [8, 8]}}, "Openings", "too large"),
        ("quote", {"shapes": {"weights": [128, 64]}}, "Openings", "too large"),
        ("score", {"noise": 0}, "Openings", "no noise"),
        ("final", {"clients": [0, 2]}, "Openings", "below the quorum"),
        ("final", {"noise": 0.5}, "Ledgers", "less noise than was paid for"),
        ("final", {"clients": list(range(8))}, "Ledgers", "a final sum is unpaid"),
    ],
)
def test_an_opening_that_strays_is_caught(run, name, changes, check, fault):
    rewrite(
        run / "openings.jsonl",
        lambda lines: next(line for line in lines if line["name"] == name).update(changes),
    )
    assert fault in faults(run)[check]


def test_one_release_beyond_the_budget_is_caught(run):
    def repeat(lines):
        lines.append(next(line for line in lines if line.get("allowance") == "final"))

    rewrite(run / "clients/3/ledger.jsonl", repeat)
    found = faults(run)
    assert "client 3" in found["ε, recomputed"]
    assert "copies differ" in found["Ledgers"]


def test_a_ledger_that_claims_sampling_is_caught(run):
    shutil.rmtree(run / "clients")
    rewrite(run / "ledgers.jsonl", lambda lines: lines[0]["releases"][0].update(rate=0.01))
    assert "not as budgeted" in faults(run)["Ledgers"]


def test_a_summary_that_claims_a_smaller_epsilon_is_caught(run):
    summary = json.loads((run / "summary.json").read_text())
    (run / "summary.json").write_text(json.dumps(summary | {"epsilon": 1.0}))
    assert [*faults(run)] == ["The summary's claim"]


def test_an_emptied_record_does_not_pass(run):
    (run / "openings.jsonl").write_text("")
    assert [*faults(run)] == ["Openings"]


def test_a_crashed_run_is_checked_as_far_as_it_goes(run):
    for name in ("summary.json", "ledgers.jsonl", "clients/5/ledger.jsonl"):
        (run / name).unlink()
    with (run / "openings.jsonl").open("a") as file:
        file.write('{"kind": "su')
    verdict = audit_run(run, trust_method=False).verdict
    assert verdict.startswith("Incomplete: 3 of 5 checks passed. Not run: The summary's claim, The")


def test_a_damaged_line_is_named(run):
    rewrite(run / "ledgers.jsonl", lambda lines: lines[1]["releases"][0].update(multiplier=-1))
    with pytest.raises(RunError, match=r"Line 2 of .*ledgers.jsonl is damaged"):
        faults(run)
    with pytest.raises(RunError, match=r"it has no config\.toml"):
        faults(run / "models")


def test_a_runs_own_method_is_imported_only_when_trusted(run, monkeypatch):
    monkeypatch.syspath_prepend(run)
    (run / "their_method.py").write_text("raise RuntimeError('it ran')")
    (run / "config.toml").write_text('method = "their_method"')
    with pytest.raises(ConfigError, match="--trust-method"):
        audit_run(run, trust_method=False)
    with pytest.raises(ConfigError, match="it ran"):
        audit_run(run, trust_method=True)
