"""`secfl audit` on the honest code, as an auditor runs it."""

import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from secfl.audit import exact_mean, exact_ring, suite
from secfl.audit.crypten.install import is_installed
from secfl.audit.harness import Bench, in_process
from secfl.cli import app
from secfl.errors import ConfigError, RunError
from secfl.protocols.correlations import Triple


@pytest.fixture(scope="module")
def over_mpi(tmp_path_factory):
    if not is_installed():
        pytest.fail("CrypTen is not installed. Run the tests with `python3 launch/test.py`.")
    out = tmp_path_factory.mktemp("audit")
    command = [sys.executable, "-m", "secfl", "audit", "--quick", "--mpi", "--out", out]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, json.loads((out / "audit.json").read_text()), out


@pytest.fixture
def short_audit(monkeypatch, tmp_path):
    """One check, on a machine without CrypTen."""
    monkeypatch.setattr(suite, "CHECKS", [exact_mean])
    monkeypatch.setenv("SECFL_CRYPTEN", str(tmp_path / "absent"))
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, ["audit", *arguments])


def test_the_honest_code_passes_every_check_over_mpi(over_mpi):
    said, report, _ = over_mpi
    assert "Passed: 16 of 16 checks passed." in said
    assert "evidence, not proof" in said
    assert [check["status"] for check in report["checks"]] == ["passed"] * 16
    assert 0 < report["false_alarm"] < 1e-6
    assert "MPI" in report["facts"]["Parties"]


def test_crypten_agrees_bit_for_bit_and_its_own_faults_are_named_as_its_own(over_mpi):
    outcomes = {
        row["cells"]["Operation"]: row["cells"]["Outcome"]
        for row in over_mpi[1]["checks"][-1]["rows"]
    }
    exact = ["ring product", "ring dot product", "ring matrix product", "comparison", "clustering"]
    for name in [*exact, "sum of updates", "CrypTen reads secfl's shares"]:
        assert outcomes[name] == "the same, bit for bit"
    assert outcomes["encoding"].startswith("CrypTen's own fault")


def test_the_page_holds_its_plots_and_fetches_nothing(over_mpi):
    page = (over_mpi[2] / "audit.html").read_text()
    assert page.count('src="data:image/svg+xml') == page.count("src=") == 3
    assert page.count('href="#') == page.count("href=")
    assert "<script" not in page


def test_without_crypten_the_verdict_says_that_it_was_not_run(short_audit, tmp_path):
    result = short_audit("--quick")
    assert result.exit_code == 0
    assert "Incomplete: 1 of 2 checks passed. Not run: Agreement with CrypTen." in result.stdout
    [saved] = tmp_path.glob("runs/*/audit.json")
    assert json.loads(saved.read_text())["checks"][-1]["status"] == "not run"


@pytest.mark.parametrize("derive", [lambda kind, masks: masks[:1], lambda kind, masks: 1 / 0])
def test_a_fault_gives_a_failed_report_and_status_1(short_audit, monkeypatch, tmp_path, derive):
    monkeypatch.setattr(suite, "CHECKS", [exact_ring, exact_mean])
    monkeypatch.setattr(Triple, "derive", derive)
    result = short_audit("--quick", "--out", "out")
    assert result.exit_code == 1
    assert "Failed: Ring protocols. 1 of 3 checks passed." in result.stdout
    assert json.loads((tmp_path / "out/audit.json").read_text())["status"] == "failed"


def test_a_report_is_never_overwritten(short_audit):
    assert short_audit("--quick", "--out", "out").exit_code == 0
    assert isinstance(short_audit("--quick", "--out", "out").exception, RunError)
    assert isinstance(short_audit("--out", os.devnull).exception, RunError)


def test_options_for_another_subject_are_refused(short_audit):
    assert isinstance(short_audit("--ring-bits", "32").exception, ConfigError)
    assert isinstance(short_audit("module:program", "--mpi").exception, ConfigError)


def test_a_seed_repeats_the_inputs_and_not_the_masks():
    def first_session(seed):
        seen = []
        run = lambda jobs: seen.extend(in_process(jobs)) or seen[-len(jobs) :]  # noqa: E731
        exact_mean.check(Bench(run, seed, quick=True))
        view = seen[0][1]
        return view.result["mean"]["reals"].tobytes(), view.given["uploads"][1].tobytes()

    (mean, upload), (same_mean, other_upload) = first_session(7), first_session(7)
    assert mean == same_mean != first_session(8)[0]
    assert upload != other_upload


def test_the_wrong_number_of_ranks_gets_one_message(mpirun):
    done = mpirun(2, "-m", "secfl", "audit", "--quick")
    assert done.returncode
    assert done.stderr.count("needs 3 ranks") == 1
