"""Whole private runs over MPI ranks. This file is also a `secfl` that notes what is sent."""

import json
import os
import pickle
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from secfl.tasks import to_vector

SENSITIVITIES = {"means": 1.25**0.5, "score": 1, "progress": 1}
CLIP = 0.7
RUNS = {
    "clustered": ["rounds=10", "data.clients=12", "data.groups=4", f"dp_sgd.clip={CLIP}"],
    "fedavg": ["method=fedavg", "rounds=4", "privacy.unit=client", f"privacy.update_clip={CLIP}"],
}


def ledgers(folder):
    lines = (folder / "ledgers.jsonl").read_text().splitlines()
    return [
        [release for release in json.loads(line)["releases"] for _ in range(release["count"])]
        for line in lines
    ]


def multipliers(ledger, part):
    return [release["multiplier"] for release in ledger if release["part"] == part]


def run_watched(mpirun, cwd, settings):
    """The run's folder, and what each rank noted."""
    options = (f"--set={setting}" for setting in [*settings, "privacy.epsilon=5"])
    job = mpirun(4, __file__, "train", *options, "--out", "run", cwd=cwd)
    assert job.returncode == 0, job.stderr
    return cwd / "run", [pickle.loads((cwd / f"notes-{r}").read_bytes()) for r in range(4)]


@pytest.fixture(scope="module", params=RUNS)
def watched(request, mpirun, tmp_path_factory):
    return run_watched(mpirun, tmp_path_factory.mktemp("watched"), RUNS[request.param])


def test_every_opened_sum_has_the_noise_in_its_members_ledgers(watched, assert_noise):
    folder, notes = watched
    clusters = len(json.loads((folder / "summary.json").read_text())["clusters"])
    shared, noises = iter(notes[3]["shared"]), defaultdict(list)
    charged = defaultdict(list)
    for client, ledger in enumerate(ledgers(folder)):
        for release in ledger:
            charged[client, release["allowance"]].append(release["multiplier"])
    opened = notes[0]["opened"][:-clusters]  # all but the test accuracies
    for name, (members, mean) in zip(notes[0]["allowances"], opened, strict=True):
        multiplier = max(charged[member, name].pop(0) for member in members)
        noise = mean * len(members) - sum(next(shared) for _ in members)
        kind = "counts" if name in ("score", "progress") else name
        noises[kind].append(noise / (1.01 * SENSITIVITIES.get(name, CLIP) * multiplier))
    for samples in noises.values():
        assert_noise(np.concatenate(samples), np.sqrt(2))
    assert noises.keys() in ({"final"}, {"signature", "probe", "means", "final", "counts"})
    unmatched = [name for (_, name), left in charged.items() for _ in left]
    assert unmatched == ["split"] * len(notes[3]["rows"])


def test_no_client_spends_more_than_the_reported_epsilon(watched, gaussian_epsilon):
    folder, _ = watched
    assert json.loads((folder / "summary.json").read_text())["epsilon"] == 5
    for ledger in ledgers(folder):
        assert 4.8 < gaussian_epsilon(multipliers(ledger, "training"), 1e-5) <= 5
        if validation := multipliers(ledger, "validation"):
            assert gaussian_epsilon(validation, 1e-5) <= 5


def test_a_round_is_a_step_with_momentum_on_the_opened_sum_or_the_mean_update(watched):
    folder, notes = watched
    summary = json.loads((folder / "summary.json").read_text())
    members = tuple(summary["clusters"][0])
    named = zip(notes[0]["allowances"], notes[0]["opened"], strict=False)
    means = [mean for name, (who, mean) in named if (name, who) == ("final", members)]
    weights = load_file(folder / "models/cluster-0.safetensors")
    final = np.concatenate(
        [weights[k].ravel() for k in ("1.weight", "1.bias", "3.weight", "3.bias")]
    )
    if summary["method"] == "fedavg":
        step = means[-1]
    else:
        records = sum(notes[0]["training"][member] for member in members)
        velocity = sum(0.8**age * mean for age, mean in enumerate(reversed(means)))
        step = -0.5 * velocity * len(members) / records
    np.testing.assert_allclose(final - notes[0]["sent"][members], step, atol=1e-6)


def test_a_sampled_run_is_within_its_epsilon_and_only_clients_load_opacus(mpirun, tmp_path):
    from opacus.accountants import PRVAccountant

    settings = ["method=fedavg", "rounds=20", "dp_sgd.sample_rate=0.1", "data.partition=iid"]
    folder, notes = run_watched(mpirun, tmp_path, settings)
    assert [rank["loaded"] for rank in notes] == [set(), set(), set(), {"torch", "opacus"}]
    steps = [release for release in ledgers(folder)[0] if release["part"] == "training"]
    accountant = PRVAccountant()  # tighter than Rényi DP, and derived in another way
    for release in steps:
        accountant.step(noise_multiplier=release["multiplier"], sample_rate=release["rate"])
    assert [release["rate"] for release in steps] == [0.1] * 20
    assert 3.5 < accountant.get_epsilon(1e-5, eps_error=0.05) < 5
    assert json.loads((folder / "summary.json").read_text())["accuracy"] > 0.4


def test_the_default_run_says_what_it_protects_and_spends_its_whole_budget(
    default_run, gaussian_epsilon
):
    job, folder = default_run
    assert "ε = 8, δ = 1e-05 for each training or validation record" in job.stdout
    assert "either server, but not both" in job.stdout
    assert "test records" in job.stdout.partition("Exposed")[2]
    for ledger in ledgers(folder):
        for part in ("training", "validation"):
            assert 7.99 < gaussian_epsilon(multipliers(ledger, part), 1e-5) <= 8


def test_a_dry_run_prints_the_noise_that_the_run_uses_and_writes_nothing(
    default_run, secfl, tmp_path
):
    job = secfl("train", "--dry-run", cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    assert not any(tmp_path.iterdir())
    rows = [line.split() for line in job.stdout.splitlines() if "%" in line]
    planned = {row[1]: float(row[-1]) for row in rows}
    used = {release["allowance"]: release["multiplier"] for release in ledgers(default_run[1])[0]}
    assert planned == pytest.approx(used, rel=1e-3)
    for fact in ("11: two servers", "32 bits", f"{4 * 9610:,} bytes", "ε = 8"):
        assert fact in job.stdout


def test_a_gains_error_includes_both_servers_noise_in_both_counts(train):
    settings = ["data.partition=iid", "data.clients=30", "clustered.max_depth=1", "rounds=5"]
    folder, summary = train(*settings, "privacy.epsilon=0.1", unit="record", ranks=4)
    multiplier = multipliers(ledgers(folder)[0], "validation")[0]
    assert summary["tree"]["children"]
    for child in summary["tree"]["children"]:
        noise = 2 * 1.01 * multiplier / (9 * len(child["members"]))  # nine records a client
        assert 0.999 * noise < child["on_sibling"]["error"] < 1.3 * noise


@pytest.mark.parametrize("method", ["local_dp", "local"])
def test_clients_that_noise_their_own_training_learn_within_the_budget(
    train, gaussian_epsilon, method
):
    settings = [f"method={method}", "data.partition=iid", "data.clients=4", "rounds=20"]
    folder, summary = train(*settings, "model.name=linear", unit="record", ranks=4)
    assert summary["accuracy"] > 0.7
    assert summary["privacy"]["noised_by"] == "clients"
    for ledger in ledgers(folder):
        assert 7.99 < gaussian_epsilon(multipliers(ledger, "training"), 1e-5) <= 8


if __name__ == "__main__":
    from secfl.cli import main
    from secfl.federation.clients import Federation
    from secfl.parties import Client, Server

    notes = defaultdict(list, sent={})

    def watch(owner, name, note):
        method = getattr(owner, name)

        def watched_method(*args, **options):
            result = method(*args, **options)
            note(result, *args)
            return result

        setattr(owner, name, watched_method)

    means = Federation.means

    def noted_means(federation, sums, **options):
        notes["training"] = federation.census.training
        notes["allowances"] += [terms.name for terms in sums if terms.name != "test"]
        finals = (terms for terms in sums if terms.name == "final")
        notes["sent"] |= {
            terms.members: to_vector(terms.task.keywords["model"]) for terms in finals
        }
        return means(federation, sums, **options)

    watch(Client, "share", lambda _, __, values, *___: notes["shared"].append(to_vector(values)))
    watch(Client, "share_row", lambda *_: notes["rows"].append(None))
    watch(Server, "mean", lambda m, *_: notes["opened"].append((m.clients, to_vector(m.value))))
    Federation.means = noted_means
    try:
        main()
    finally:
        notes["loaded"] = {"torch", "opacus"} & sys.modules.keys()
        Path(f"notes-{os.environ['PMI_RANK']}").write_bytes(pickle.dumps(notes))
