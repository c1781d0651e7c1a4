"""The steps of `local_dp` against formulas written out in NumPy, and its rounds over MPI ranks."""

import json
import os
import sys
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import normalized_mutual_info_score

from secfl.methods.local_dp import Settings, coefficient, upload
from secfl.tasks import from_vector, to_vector

LINEAR = ["method=local_dp", "model.name=linear"]
WIDE = ["method=local_dp", "model.hidden=1024"]


def take_turn(learner, model=1, **settings):
    """What the client adds to the global model."""
    learner.load(model)
    received = to_vector(learner.weights())
    learner.settings = Settings(**settings)
    sent = upload(learner, model=model, seed=0)
    return to_vector(sent) - received


def nmi_coefficient(new, old):
    bins = [np.digitize(w, np.histogram_bin_edges(w, 32)[1:-1]) for w in (new, old)]
    return 1.5 - normalized_mutual_info_score(*bins, average_method="arithmetic")


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def test_training_follows_the_gradient_of_cross_entropy_plus_kl(learner_for):
    settings = ["privacy.unit=none", "training.batch_size=1000", "training.epochs=3"]
    learner, holding = learner_for(*LINEAR, *settings)
    found = take_turn(learner, kl_weight=2.0, truncate=False, noise=0.0)
    learner.load(1)
    x = np.c_[holding.train.values.reshape(-1, 64) / 16, np.ones(len(holding.train))]
    w = start = np.c_[learner.weights()["1.weight"], learner.weights()["1.bias"]]
    for _ in range(3):
        p = softmax(x @ w.T)
        log_ratio = np.log(p / softmax(x @ start.T))
        kl = p * (log_ratio - (p * log_ratio).sum(axis=1, keepdims=True))
        w = w - 0.2 * (p - np.eye(10)[holding.train.labels] + 2.0 * kl).T @ x / len(x)
    update = w - start
    np.testing.assert_allclose(found, np.append(update[:, :-1], update[:, -1]), atol=1e-6)


@pytest.mark.parametrize("steered", [False, True])
def test_as_described_the_update_is_truncated_and_noised_by_k_sigma_delta(
    learner_for, assert_noise, steered
):
    learner, _ = learner_for(*WIDE, "privacy.unit=none")
    update = take_turn(learner, truncate=False, noise=0.0)
    threshold = 0.2 * np.abs(update).max()
    truncated = update.clip(-threshold, threshold)
    found = take_turn(learner, truncation=0.2, noise=0.0)
    np.testing.assert_allclose(found, truncated, atol=1e-7)

    learner.load(1)
    received = to_vector(learner.weights())
    k = nmi_coefficient(received + update, received) if steered else 1
    noised = take_turn(learner, truncation=0.2, mutual_information=steered)
    assert not steered or k < 0.9
    assert_noise(noised - truncated, k * 0.01 * 2 * np.linalg.norm(truncated))


@pytest.mark.parametrize("distance", [0, 0.1, 1, 100])
def test_the_coefficient_is_one_and_a_half_less_the_normalised_information(rng, distance):
    old = rng.normal(size=5000)
    new = old + distance * rng.normal(size=5000)
    assert coefficient(new, old) == pytest.approx(nmi_coefficient(new, old), abs=1e-3)


def test_the_coefficient_is_one_where_both_entropies_vanish():
    assert coefficient(np.zeros(9), np.ones(9)) == 1


@pytest.mark.parametrize("steered", [False, True])
def test_under_record_k_scales_the_next_rounds_noise(learner_for, steered):
    learner, _ = learner_for(*LINEAR, "rounds=1000", "dp_sgd.steps=1")
    learner.load(1)
    # A step hardly moves huge weights, so k is near 0.5. It owes nothing to zeros, so k is 1.5.
    models = [{k: scale * v for k, v in learner.weights().items()} for scale in (1e4, 0, 1)]
    ks, multipliers = [], []
    for model in models:
        learner.guard.ledger.releases.clear()
        update = take_turn(learner, model, truncate=False, mutual_information=steered)
        ks.append(nmi_coefficient(to_vector(model) + update, to_vector(model)))
        multipliers += [release.multiplier for release in learner.guard.ledger.releases]
    assert ks[:2] == pytest.approx([0.5, 1.5], abs=0.1)
    ratio = ks[1] / np.mean(ks[:2]) if steered else 1
    assert np.divide(multipliers, multipliers[0]) == pytest.approx([1, 1, ratio], abs=0.01)


def test_under_client_the_clip_and_the_noise_come_from_published_models_only(
    learner_for, assert_noise, rng
):
    ledgers = []
    for pixel in (0.5, np.nan):
        learner, _ = learner_for(*WIDE, "privacy.unit=client", "privacy.update_clip=2")
        learner.inputs[:] = pixel
        learner.load(1)
        start, like = to_vector(learner.weights()), learner.weights()
        step = np.resize([1.0, -1.0], len(start)) / np.sqrt(len(start))
        models = [from_vector(start + far * step, like) for far in (0, 0.2, 5)]
        noised = [take_turn(learner, model) for model in models]
        ledgers.append(learner.guard.ledger.releases)
        multipliers = [release.multiplier for release in ledgers[-1].elements()]
        # The update is lost in the noise: its norm is C, and the noise's is over 2,000 C.
        for sent, clip, multiplier in zip(noised, (2, 0.4, 2), multipliers, strict=True):
            assert_noise(sent, 1.01 * 2 * clip * multiplier)
        assert multipliers[2] > 1.05 * multipliers[0]
    assert ledgers[0] == ledgers[1]


# Python imports this on every rank. Each client uploads its number, and notes its turns.
STRAGGLER = """
import os, time

if int(os.environ.get("PMI_RANK", 0)) >= 3:
    from secfl.run.start_up import loading_for_good

    with loading_for_good():
        from secfl.learning.learner import Learner

    def fit(self, *args):
        turns = self.notes["turns"] = self.notes.get("turns", 0) + 1
        time.sleep(0.5 if (self.number, turns) == (3, 1) else 0.02 * (self.number != 3))
        with open(os.environ["TURNS"], "a") as log:
            print(self.number, self.weights()["1.bias"][0], file=log)
        for values in self.weights().values():
            values[...] = 100 if (self.number, turns) == (3, 1) else self.number

    Learner.fit = fit
"""


def test_a_round_closes_without_a_late_client_whose_upload_is_dropped_and_who_rejoins(
    secfl, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(STRAGGLER)
    settings = [*LINEAR, "privacy.unit=none", "data.clients=4", "data.records=400", "rounds=40"]
    settings += [f"local_dp.{s}" for s in ("uploads=3", "noise=0", "truncate=false", "tolerance=0")]
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
        "TURNS": str(tmp_path / "turns"),
    }
    job = secfl("train", *(f"--set={s}" for s in settings), "--out", tmp_path / "run", env=env)
    assert job.returncode == 0, job.stderr
    turns = np.loadtxt(tmp_path / "turns")
    received = Counter(turns[:, 1].round(3))
    # The initial bias, and the means of three of the four clients. 100 is in none of them.
    assert received.keys() <= {0, 1, 1.333, 1.667, 2}
    assert received[1] > 9
    assert received.keys() - {0, 1}
    assert json.loads((tmp_path / "run/summary.json").read_text())["late"]["3"] >= 1
    assert "answers were not waited for" in job.stdout
    assert load_file(tmp_path / "run/models/cluster-0.safetensors")["1.bias"].max() < 2.001


def test_as_described_it_learns_and_stops_once_the_model_has_converged(train):
    folder, summary = train(*LINEAR, "data.partition=iid", "local_dp.tolerance=0.025", "rounds=200")
    rounds = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert 5 < summary["converged"] == len(rounds) < 200
    assert min(summary["accuracy"], rounds[-1]["accuracy"]) > 0.8
    assert summary["epsilon"] is None
