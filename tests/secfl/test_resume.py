"""Sampling, deadlines, crashes and resuming. This file is also a `secfl` that meets with faults."""

import json
import os
import signal
import time
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import load_file

import secfl
from secfl.config.loading import load_config
from secfl.config.method import method_plan
from secfl.errors import BudgetError, ConfigError, RunError
from secfl.federation.sampling import invited, most_turns
from secfl.privacy.ledger import Ledger, Release

SMALL = ("model.hidden=16", "data.records=900")


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def run(mpirun, tmp_path):
    """Start the job in `tmp_path / "run"`, or resume it."""

    def start(*settings, fault="", ranks=4):
        place = "--resume=run" if (tmp_path / "run").exists() else "--out=run"
        options = (f"--set={setting}" for setting in settings)
        return mpirun(ranks, __file__, "train", place, *options, cwd=tmp_path, env={"FAULT": fault})

    return start


@pytest.mark.parametrize(("clients", "part", "size"), [(20, 0.25, 5), (10, 0.7, 7), (8, 0.01, 3)])
def test_sampling_is_even_and_never_exceeds_the_turns_budgeted(clients, part, size):
    config = load_config(
        None, ["method=fedavg", f"data.clients={clients}", f"participation={part}"]
    )
    rounds = [invited(config, "final", tuple(range(clients)), number + 1) for number in range(60)]
    turns = Counter(client for members in rounds for client in members)
    assert {len(set(members)) for members in rounds} == {size}
    assert len(set(rounds)) > 10
    assert 0.6 * 60 * size / clients < min(turns.values())
    assert max(turns.values()) <= most_turns(config) == method_plan(config).budget["final"].releases


def test_a_ledger_is_written_before_the_release_and_replayed_whole():
    config = load_config()
    budget, written = method_plan(config).budget, []
    ledger, replayed = Ledger(config.privacy, budget), Ledger(config.privacy, budget)
    ledger.restore([], written.append)
    for _ in range(2):
        ledger.charge(Release("split", "training", ledger.multiplier("split"), 1.0))
        assert ledger.is_used_up("split")
        ledger.extend("split", 1)
    replayed.restore(json.loads(json.dumps(written)), lambda _: pytest.fail("nothing is new"))
    assert replayed.statement() == ledger.statement()
    fresh = Ledger(config.privacy, budget).multiplier("final")
    assert replayed.multiplier("final") == ledger.multiplier("final")
    assert ledger.multiplier("probe") > 1.1 * Ledger(config.privacy, budget).multiplier("probe")
    assert ledger.multiplier("final") > fresh

    def full_disk(_):
        raise BudgetError("no space")

    ledger.restore([], full_disk)
    with pytest.raises(BudgetError, match="no space"):
        ledger.charge(Release("final", "training", 100.0, 1.0))
    assert ledger.statement() == replayed.statement()


def test_crashes_refund_no_budget_and_the_groups_are_still_found(run, tmp_path, gaussian_epsilon):
    # The noise is fresh in every run. A short signature and a large ε make the split sure.
    settings = ("rounds=40", "model.hidden=32", "privacy.epsilon=16")
    assert run(*settings, fault="kill split 1").returncode
    folder = tmp_path / "run"
    with pytest.raises(ConfigError, match=r"privacy\.epsilon has changed"):
        secfl.resume(folder, {"privacy.epsilon": 9})
    assert run(fault="kill final 8").returncode

    with (folder / "clients/5/ledger.jsonl").open("a") as file:
        file.write('{"allowance": "fin')

    job = run()
    assert job.returncode == 0, job.stderr
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["clusters"] == [[0, 2, 4, 6], [1, 3, 5, 7]]
    assert (summary["skipped"], summary["resumed"]) == (1, 2)
    assert summary["accuracy"] > 0.7
    made = [line for line in lines(folder / "clients/0/ledger.jsonl") if "multiplier" in line]
    kinds = Counter(line["allowance"] for line in made)
    assert (kinds["split"], kinds["final"]) == (2, 40)
    for part in ("training", "validation"):
        spent = gaussian_epsilon(
            [line["multiplier"] for line in made if line["part"] == part], 1e-5
        )
        assert 15 < spent <= 16
    assert not list(folder.rglob("checkpoint"))
    with pytest.raises(RunError, match="has finished"):
        secfl.resume(folder)


def test_without_noise_a_resumed_run_ends_with_the_same_model(run, train, tmp_path):
    settings = ("method=fedavg", "rounds=6", "participation=0.5", *SMALL)
    assert run(*settings, "privacy.unit=none", fault="kill fit 14").returncode
    assert run(ranks=5).returncode == 0
    folders = tmp_path / "run", train(*settings, ranks=4)[0]
    np.testing.assert_equal(*(load_file(f / "models/cluster-0.safetensors") for f in folders))
    opened = [line for line in lines(folders[0] / "openings.jsonl") if line["name"] == "final"]
    assert [len(line["clients"]) for line in opened] == [4] * 6


def test_clients_own_models_survive_a_crash(run, tmp_path):
    settings = ("method=distill", "privacy.unit=none", "rounds=6", "data.clients=3")
    assert run(*settings, "distill.samples=32", fault="kill fit 16").returncode
    kept = load_file(tmp_path / "run/clients/1/checkpoint/state.safetensors")["0/1.weight"]
    assert run().returncode == 0
    final = load_file(tmp_path / "run/models/cluster-1.safetensors")["1.weight"]
    assert [line["round"] for line in lines(tmp_path / "run/metrics.jsonl")] == [1, 2, 3, 4, 5, 6]
    accuracies = [line["accuracy"] for line in lines(tmp_path / "run/metrics.jsonl")]
    assert 0 < np.abs(final - kept).max() < 0.2
    assert accuracies[-1] > accuracies[0] + 0.05


def test_a_stalled_client_is_left_out_and_the_run_ends_well(run, tmp_path):
    settings = ("rounds=5", "deadline=1.5", "data.clients=7", "data.groups=1")
    job = run(*settings, *SMALL, "clustered.min_gain=1", fault="stall", ranks=7)
    assert job.returncode == 0, job.stderr
    assert job.stderr.count("Client 3 is late or gone") == 1
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["tested"], list(summary["late"]), summary["left_out"]) == (6, ["3"], {})
    sums = [line for line in lines(tmp_path / "run/openings.jsonl") if line["kind"] == "sum"]
    assert {tuple(line["clients"]) for line in sums if line["name"] == "progress"} == {
        (0, 1, 2, 4, 5, 6)
    }


def test_a_crash_after_clients_saved_their_results_loses_no_model(run, tmp_path):
    settings = ("method=local", "privacy.unit=none", "privacy.show_client_accuracy=false")
    assert run(*settings, "rounds=5", "data.clients=3", fault="kill summary 3").returncode
    assert run().returncode == 0
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    own = [json.loads((tmp_path / f"run/clients/{c}/summary.json").read_text()) for c in range(3)]
    assert summary["client_accuracy"] is None
    accuracies = [found["client_accuracy"][str(client)] for client, found in enumerate(own)]
    assert np.mean(accuracies) == pytest.approx(summary["accuracy"])
    assert summary["accuracy"] > 0.8


def test_rounds_that_sample_a_stalled_client_are_skipped_and_the_rest_train(run, tmp_path):
    settings = ("method=fedavg", "deadline=1", "data.clients=7", "participation=0.4", "rounds=30")
    job = run(*settings, *SMALL, "privacy.unit=none", "aggregation=plain", fault="stall", ranks=7)
    assert job.returncode == 0, job.stderr
    config, everyone = load_config(tmp_path / "run/config.toml"), tuple(range(7))
    unlucky = sum(3 in invited(config, "final", everyone, number + 1) for number in range(30))
    assert json.loads((tmp_path / "run/summary.json").read_text())["skipped"] == unlucky > 5


def test_below_the_quorum_the_run_stops_and_says_why(run):
    settings = ("method=fedavg", "deadline=0.5", "data.clients=7", "quorum=7")
    job = run(*settings, *SMALL, fault="stall")
    assert job.returncode
    assert "Fewer than 7 of 7 clients answered in 0.5 s; client 3 did not" in job.stderr


if __name__ == "__main__":
    from secfl.cli import main
    from secfl.parties import inbox

    inbox._GRACE = 0.5  # these stalled clients never finish
    fault = os.environ["FAULT"].split()
    if fault and int(os.environ["PMI_RANK"]) >= 3:
        from secfl.disk.run_folder import RunFolder
        from secfl.run.start_up import loading_for_good

        with loading_for_good():
            from secfl.learning.learner import Learner

        seen = Counter()

        def after(owner, name, event):
            method = getattr(owner, name)

            def watched(*args):
                result, kind = method(*args), event(*args)
                seen[kind] += 1
                if fault == ["kill", kind, str(seen[kind])]:
                    os.kill(os.getpid(), signal.SIGKILL)
                if fault == ["stall"] and owner is Learner and args[0].number == 3:
                    time.sleep(3600)
                return result

            setattr(owner, name, watched)

        after(Ledger, "charge", lambda _, release: release.allowance)
        after(Learner, "fit", lambda *_: "fit")
        after(Learner, "clipped_gradients", lambda *_: "gradients")
        after(RunFolder, "save_summary", lambda *_: "summary")
    main()
