"""What a user sees when something goes wrong."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from secfl.config.loading import load_config
from secfl.disk.run_folder import RunFolder
from secfl.errors import RunError
from secfl.predict import predict_file

# Python imports this on every rank. It spoils client 3's training once the class exists.
FAULT = """
import os

if int(os.environ.get("PMI_RANK", 0)) >= 3:
    from secfl.run.start_up import loading_for_good

    with loading_for_good():
        from secfl.learning.learner import Learner

    fit = Learner.fit

    def faulty_fit(self, *args):
        fit(self, *args)
        if self.number == 3:
            {fault}

    Learner.fit = faulty_fit
"""


@pytest.fixture
def train_with_fault(secfl, tmp_path):
    def run(fault, *args):
        (tmp_path / "sitecustomize.py").write_text(FAULT.format(fault=fault))
        env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
        args = ("--set=privacy.unit=none", *args)
        return secfl("train", "--ranks=5", "--out", tmp_path / "run", *args, env=env)

    return run


def assert_one_message(job, cause):
    assert job.returncode != 0
    assert job.stderr.count(cause) == 1, job.stderr
    assert "Traceback" not in job.stderr


def processes_of(folder):
    listing = subprocess.run(
        ["ps", "-ww", "-eo", "pid,args"], capture_output=True, text=True
    ).stdout
    return [line for line in listing.splitlines() if str(folder) in line]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--set", "data.clinets=9"], "Did you mean data.clients?"),
        (["--ranks", "3"], "need 4 to 11 ranks, not 3"),
        (["--set", "data.records=20"], "Client 4 would hold 2"),
        (["missing\x1b[2J.toml"], r"Cannot read missing\x1b[2J.toml"),
    ],
)
def test_a_run_that_cannot_start_says_why_and_leaves_nothing(secfl, tmp_path, args, cause):
    job = secfl("train", *args, cwd=tmp_path)
    assert_one_message(job, cause)
    assert len(job.stderr.splitlines()) == 1
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("ranks", "setting", "cause"),
    [
        (5, "data.clinets=9", "Did you mean data.clients?"),
        (3, "rounds=1", "ranks"),
        (5, "data.records=20", "Client 4 would hold 2"),
    ],
)
def test_under_mpirun_an_error_is_told_once(mpirun, tmp_path, ranks, setting, cause):
    job = mpirun(ranks, "-m", "secfl", "train", "--set", setting, cwd=tmp_path, timeout=30)
    assert job.returncode != 0
    (message,) = (line for line in job.stderr.splitlines() if line.startswith("secfl"))
    assert cause in message
    assert "Traceback" not in job.stderr
    assert not any(tmp_path.iterdir())


def test_an_existing_run_folder_is_never_overwritten(default_run, secfl, mpirun):
    folder = default_run[1]
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert_one_message(secfl("train", "--out", folder), "already exists")
    assert_one_message(mpirun(4, "-m", "secfl", "train", "--out", folder), "already exists")
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_runs_started_together_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({RunFolder.create(None, load_config()).path for _ in range(3)}) == 3


def test_an_exception_in_one_client_ends_the_job_and_is_named(train_with_fault, tmp_path):
    job = train_with_fault("raise OSError('the disk is on fire')")
    assert job.returncode != 0
    assert job.stderr.count("OSError: the disk is on fire") == 1
    assert "rank 4" in job.stderr
    assert not (tmp_path / "run" / "summary.json").exists()
    assert not processes_of(tmp_path)


def test_a_killed_rank_is_not_taken_for_success(train_with_fault, tmp_path):
    job = train_with_fault("os._exit(0)")
    assert job.returncode != 0
    assert "ended early" in job.stderr
    assert not processes_of(tmp_path)


def test_a_client_whose_model_is_nan_is_named_and_the_rest_train(train_with_fault, tmp_path):
    fault = "self.weights()['3.bias'][0] = float('nan')"
    job = train_with_fault(
        fault, "--set=rounds=10", "--set=data.partition=iid", "--set=data.clients=12"
    )
    assert job.returncode == 0, job.stderr
    assert job.stderr.count("Client 3 is left out") == 1
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert list(summary["left_out"]) == ["3"]
    assert summary["accuracy"] > 0.8


def test_training_that_diverges_everywhere_names_the_setting(secfl, tmp_path):
    settings = ("--set=privacy.unit=none", "--set=training.learning_rate=1000")
    job = secfl("train", *settings, "--ranks=4", "--out", tmp_path)
    assert_one_message(job, "training.learning_rate")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_process(tmp_path, number):
    command = [sys.executable, "-m", "secfl", "train", "--set=rounds=9999", "--ranks=4"]
    with subprocess.Popen(
        [*command, "--out", tmp_path],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # CI may ignore it
    ) as job:
        assert "left" in job.stderr.readline()
        assert len(processes_of(tmp_path)) >= 6
        job.send_signal(number)
        assert job.wait(10) != 0
        assert "Traceback" not in job.stderr.read()
    deadline = time.monotonic() + 2
    while processes_of(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not processes_of(tmp_path)


@pytest.mark.parametrize(
    ("name", "damage", "client", "cause"),
    [
        ("summary.json", lambda text: text, 8, "clients 0 to 7, and no client 8"),
        ("summary.json", lambda text: text[:50], 0, "is damaged"),
        ("summary.json", lambda text: text.replace(b'"format": 1', b'"format": 2'), 0, "format 2"),
        ("summary.json", lambda text: text.replace(b'"mlp"', b'"cnn"'), 0, "this run's cnn"),
        ("models/cluster-0.safetensors", lambda data: data[:-9], 0, "Cannot read the model"),
    ],
)
def test_predict_names_what_is_wrong_with_a_run(default_run, tmp_path, name, damage, client, cause):
    folder = shutil.copytree(default_run[1], tmp_path / "run")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    np.save(tmp_path / "a.npy", np.full(64, 8))
    with pytest.raises(RunError, match=cause):
        predict_file(folder, client, tmp_path / "a.npy")


def test_a_start_that_fails_on_a_client_leaves_nothing_in_the_way(secfl, tmp_path):
    job = secfl(
        "train", "--set=data.source=absent-{client}.npz", "--ranks=4", "--out=run", cwd=tmp_path
    )
    assert_one_message(job, "absent-0.npz")
    assert not any(tmp_path.iterdir())
