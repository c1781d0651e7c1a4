"""Whole runs over MPI ranks."""

import json
import re

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.datasets import load_digits
from torch import nn

from secfl.config.loading import load_config
from secfl.data.partition import load_holdings

PLANTED = [[0, 2, 4, 6], [1, 3, 5, 7]]


def plain_mlp(path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    model.load_state_dict(load_file(path))
    return lambda images: model(torch.tensor(images / 16).float()).argmax(dim=1).numpy()


def read_summary(folder):
    return json.loads((folder / "summary.json").read_text())


def accuracy_in_plain_torch(folder):
    config = load_config(folder / "config.toml")
    holdings, _ = load_holdings(config.data, config.seed, range(config.data.clients))
    accuracies = []
    for members in read_summary(folder)["clusters"]:
        classify = plain_mlp(folder / "models" / f"cluster-{members[0]}.safetensors")
        tests = [holdings[client].test for client in members]
        accuracies += [(classify(test.values) == test.labels).mean() for test in tests]
    return np.mean(accuracies)


def largest_difference(first, second, name="cluster-0.safetensors"):
    ours, theirs = load_file(first / "models" / name), load_file(second / "models" / name)
    return max((ours[key] - theirs[key]).abs().max().item() for key in ours)


def test_the_default_run_finds_the_planted_groups_and_beats_fedavg_by_30_points(default_run, train):
    summary = read_summary(default_run[1])
    _, fedavg = train("method=fedavg", unit="record")
    assert (summary["format"], summary["clusters"], summary["epsilon"]) == (1, PLANTED, 8)
    for child in summary["tree"]["children"]:
        assert (child["stopped"], child["on_parent"]["mean"] > 0) == ("too small to split", True)
    assert fedavg["clusters"] == [list(range(8))]
    assert summary["accuracy"] > max(0.8, fedavg["accuracy"] + 0.3)


def test_the_saved_models_give_the_reported_accuracy_in_plain_torch(default_run):
    folder = default_run[1]
    reported = read_summary(folder)["accuracy"]
    assert accuracy_in_plain_torch(folder) == pytest.approx(reported, abs=0.0005)


def test_a_run_shows_progress_and_then_its_tree(default_run):
    job, folder = default_run
    assert re.search(r"\d:\d\d:\d\d left", job.stderr)
    assert re.search(r"\{0 2 4 6\} .* chosen", job.stdout)
    assert folder.name in job.stdout


def test_metrics_hold_every_round(default_run):
    lines = (default_run[1] / "metrics.jsonl").read_text().splitlines()
    rounds = [json.loads(line) for line in lines]
    for members in PLANTED:
        final = [r for r in rounds if (r["role"], r["clients"]) == ("final", members)]
        assert [r["round"] for r in final] == list(range(1, 61))
        assert final[-1]["accuracy"] > 0.65
    assert rounds[-1]["done"] == rounds[-1]["expected"] == sum(len(r["clients"]) for r in rounds)


def test_the_recursion_finds_four_groups_of_three(train):
    _, summary = train("data.clients=12", "data.groups=4", "data.partition=rotation", ranks=5)
    assert summary["clusters"] == [[group, group + 4, group + 8] for group in range(4)]


def test_iid_clients_stay_in_one_cluster(train):
    _, summary = train("data.partition=iid", "rounds=20", "clustered.probe_rounds=12", ranks=5)
    assert summary["clusters"] == [list(range(8))]


def test_secure_plain_and_true_groups_agree_without_noise_on_any_number_of_ranks(train):
    settings = ("clustered.noise=0", "rounds=10", "model.name=linear")
    secure_folder, secure = train(*settings, ranks=5)
    for reference in ("aggregation=plain", "clustered.true_groups=true"):
        folder, summary = train(*settings, reference, ranks=4)
        assert secure["clusters"] == summary["clusters"] == PLANTED
        assert secure["accuracy"] == pytest.approx(summary["accuracy"], abs=0.005)
        # A round errs by at most 1e-6, and SGD on a convex loss does not amplify that.
        assert largest_difference(secure_folder, folder) < 10 * 2e-6


def test_fedavg_of_one_full_batch_step_is_a_step_on_the_pooled_records(train):
    settings = [
        "method=fedavg",
        "data.partition=dirichlet",
        "model.name=linear",
        "privacy.unit=none",
    ]
    settings += ["training.epochs=1", "training.batch_size=2000", "training.learning_rate=1"]
    before, after = (
        load_file(train(*settings, f"rounds={rounds}", ranks=4)[0] / "models/cluster-0.safetensors")
        for rounds in (1, 2)
    )
    holdings, _ = load_holdings(load_config(None, settings).data, 0, range(8))
    x = torch.tensor(np.concatenate([h.train.values for h in holdings.values()])).flatten(1) / 16
    y = torch.tensor(np.concatenate([h.train.labels for h in holdings.values()]))
    weight = before["1.weight"].requires_grad_()
    nn.functional.cross_entropy(x @ weight.T + before["1.bias"], y).backward()
    torch.testing.assert_close(after["1.weight"], weight - weight.grad, atol=3e-6, rtol=0)


def test_local_clients_keep_their_models_and_upload_only_counts(train):
    folder, summary = train("method=local", "rounds=10")
    assert summary["clusters"] == [[client] for client in range(8)]
    assert accuracy_in_plain_torch(folder) == pytest.approx(summary["accuracy"], abs=0.0005)
    assert summary["accuracy"] > 0.75
    models = sum(path.stat().st_size for path in (folder / "models").iterdir())
    assert summary["traffic"]["uploaded"] < models / 2


def test_the_split_as_described_runs(train):
    # Its random start can miss the groups, so only the partition's form is certain.
    settings = ("clustered.split=as_described", "clustered.stop=as_described", "rounds=5")
    folder, summary = train(*settings)
    opened = [json.loads(line) for line in (folder / "openings.jsonl").read_text().splitlines()]
    assert {line["to"] for line in opened if line["name"] == "scalar_products"} == {"server 0"}
    assert (opened[-1]["name"], summary["tree"]["members"]) == ("keep_result", [*range(8)])
    sums = (line for line in opened if line["name"] == "final")
    assert all(line["noise"] == pytest.approx(0.001 * len(line["clients"])) for line in sums)
    assert sorted(client for members in summary["clusters"] for client in members) == [*range(8)]
    assert min(map(len, summary["clusters"])) >= 3


def test_clients_with_one_training_record_train(train):
    _, summary = train("data.records=24", "rounds=5", ranks=4)
    assert summary["left_out"] == {}


def test_under_the_users_mpirun_a_cnn_learns_an_idx_folder_and_only_clients_load_torch(
    mpirun, idx_folder, tmp_path
):
    script = tmp_path / "rank.py"
    script.write_text(
        "import os, sys, pathlib, secfl.cli\n"
        "try:\n    secfl.cli.main()\n"
        "finally:\n"
        "    loaded = ' '.join(sorted({'torch', 'sklearn'} & sys.modules.keys()))\n"
        "    pathlib.Path('loaded-' + os.environ['PMI_RANK']).write_text(loaded)\n"
    )
    (tmp_path / "cnn.toml").write_text(
        "rounds = 10\nclustered.probe_rounds = 6\n"  # two rounds leave this CNN near chance
        f'[model]\nname = "cnn"\n[data]\nsource = "{idx_folder}"\nclients = 6\n'
        'partition = "label_shift"\n'
        '[privacy]\nunit = "none"\n'
    )
    job = mpirun(5, script, "train", "cnn.toml", "--out", "run", cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    summary = read_summary(tmp_path / "run")
    assert summary["clusters"] == [[0, 2, 4], [1, 3, 5]]
    assert summary["accuracy"] > 0.9
    assert job.stdout.count("Accuracy") == 1
    loaded = [(tmp_path / f"loaded-{rank}").read_text() for rank in range(5)]
    assert loaded == ["", "", "", "torch", "torch"]


@pytest.mark.parametrize("client", [2, 5])
def test_predict_answers_with_the_model_of_the_clients_cluster(
    default_run, secfl, tmp_path, client
):
    digits, folder, group = load_digits(), default_run[1], client % 2
    np.savetxt(tmp_path / "digits.csv", digits.data, delimiter=",")
    job = secfl("predict", folder, "--client", client, tmp_path / "digits.csv")
    labels = np.array(job.stdout.splitlines(), dtype=int)
    expected = plain_mlp(folder / "models" / f"cluster-{group}.safetensors")(digits.images)
    np.testing.assert_array_equal(labels, expected)
    assert (labels == (digits.target + group) % 10).mean() > 0.8
