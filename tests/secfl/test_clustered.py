"""The method's steps one by one, against formulas written out in NumPy."""

from functools import partial
from unittest import mock

import numpy as np
import pytest

from secfl.methods.clustered import (
    Settings,
    compare,
    paired_gain,
    prototype_update,
    reason_to_stop,
    select,
    signature,
)
from secfl.outcome import Gain, Node
from secfl.privacy.interface import Course
from secfl.seeds import derive_seed
from secfl.steps import train


@pytest.fixture
def make_learner(learner_for):
    def make(name="mlp", records=400, **training):
        settings = [f"model.name={name}", "model.hidden=16", f"data.records={records}"]
        settings += [f"training.{key}={value}" for key, value in training.items()]
        return learner_for("privacy.unit=none", *settings)

    return make


def fresh(learner, seed):
    learner.load(seed)
    return {name: values.copy() for name, values in learner.weights().items()}


def softmax_error(logits, labels):
    """The gradient of the mean cross-entropy with respect to the logits."""
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return (probabilities - np.eye(10)[labels]) / len(labels)


def test_the_signature_is_the_mean_last_layer_gradient_at_unit_length(make_learner):
    learner, holding = make_learner("linear", batch_size=1000, epochs=3, learning_rate=0.5)
    start = fresh(learner, 1)
    x, w, b = holding.train.values.reshape(-1, 64) / 16, start["1.weight"], start["1.bias"]
    gradients = []
    for _ in range(3):
        error = softmax_error(x @ w.T + b, holding.train.labels)
        gradients.append(np.append(error.T @ x, error.sum(axis=0)))
        w, b = w - 0.5 * error.T @ x, b - 0.5 * error.sum(axis=0)
    mean = np.mean(gradients, axis=0)
    found = signature(learner, model=start, seed=0)
    np.testing.assert_allclose(found, mean / np.linalg.norm(mean), atol=1e-6)


def test_a_zero_gradient_gives_a_zero_signature(make_learner):
    learner, holding = make_learner("linear", records=24)
    certain = fresh(learner, 1)
    certain["1.bias"][holding.train.labels[0]] = 1000
    assert not signature(learner, model=certain, seed=0).any()


def test_a_prototype_step_follows_the_gradient_of_the_stated_loss(make_learner):
    learner, holding = make_learner(batch_size=1000, epochs=1, learning_rate=0.5)
    start = fresh(learner, 1)
    x, y = holding.train.values.reshape(-1, 64) / 16, holding.train.labels
    h = np.maximum(x @ start["1.weight"].T + start["1.bias"], 0)
    prototypes = np.array([h[y == label].mean(axis=0) for label in y])
    error = softmax_error(h @ start["3.weight"].T + start["3.bias"], y)
    to_h = error @ start["3.weight"] + 3.0 * 2 * (h - prototypes) / h.size
    expected = start["1.weight"] - 0.5 * (to_h * (h > 0)).T @ x
    found = prototype_update(learner, model=start, seed=0, weight=3.0)
    np.testing.assert_allclose(found["1.weight"], expected, atol=1e-6)


def test_training_depends_on_its_seeds_and_not_on_what_ran_before(make_learner):
    learner, _ = make_learner("cnn", batch_size=8)
    first, other, again = (signature(learner, model=1, seed=seed) for seed in (5, 6, 5))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_score_is_the_mean_and_standard_error_of_the_paired_differences(make_learner):
    learner, holding = make_learner("linear", records=1797)
    model, rival = fresh(learner, 1), fresh(learner, 2)
    x, y = holding.validation.values.reshape(-1, 64) / 16, holding.validation.labels
    ours, theirs = ((x @ m["1.weight"].T).argmax(axis=1) == y for m in (model, rival))
    differences = ours.astype(float) - theirs
    gain = paired_gain(len(y), *compare(learner, model=model, rival=rival)["counts"], noise=0)
    assert differences.mean() != 0
    assert gain.mean == pytest.approx(differences.mean())
    assert gain.error == pytest.approx(differences.std() / np.sqrt(len(y)))


def test_every_training_starts_from_weights_of_its_own():
    federation = mock.Mock(seed=partial(derive_seed, 0), rounds=lambda *_: ())
    courses = [Course(role, 0, None, 0.0) for role in ("signature", "probe", "final")]
    starts = [start for course in courses for start in train(federation, course, [A + B, A, B])]
    assert len(set(starts)) == 9


def test_noise_in_the_counts_seldom_passes_for_a_gain(rng):
    def splits(told):
        counts = 5 + 20 * rng.normal(size=(2, 2))
        children = [Node(A, 0.5, on_sibling=paired_gain(100, *pair, told)) for pair in counts]
        return reason_to_stop(children, Settings()) is None

    assert np.mean([splits(told=20**2) for _ in range(2000)]) < 0.005
    assert np.mean([splits(told=0) for _ in range(2000)]) > 0.2


A, B, C, D = (tuple(range(start, start + 3)) for start in (0, 3, 6, 9))


@pytest.mark.parametrize(
    ("stop", "gains", "error", "stops"),
    [
        ("sibling", (0.05, 0.05), 0.02, False),
        ("sibling", (0.04, 0.04), 0.02, True),
        ("sibling", (0.2, -0.2), 0.02, True),
        ("sibling", (0.009, 0.009), 0, True),
        ("as_described", (0.05, -0.2), 0.02, False),
        ("as_described", (0.03, 0.03), 0.02, True),
        ("as_described", (0.009, 0.009), 0, True),
    ],
)
def test_the_search_stops_at_a_gain_below_theta_or_within_noise(stop, gains, error, stops):
    rival = "on_sibling" if stop == "sibling" else "on_parent"
    children = [Node(A, 0.5, **{rival: Gain(gain, error)}) for gain in gains]
    assert bool(reason_to_stop(children, Settings(stop=stop))) == stops


def node(members, gain=0.0, *children, stopped=None):
    return Node(members, 0.5, Gain(gain), children=list(children), stopped=stopped)


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        (node(A + B, 0, node(A, 0.2), node(B, -0.05)), [A, B]),
        (node(A + B, 0, node(A, 0.05), node(B, -0.2)), [A + B]),
        (node(A + B, 0, node(A, 0.05), node(B, 0.05), stopped="alike"), [A + B]),
        (node(A + B + C + D, 0, node(A, 0.1), node(B + C + D, -0.04)), [A + B + C + D]),
        (
            node(
                A + B + C + D,
                0,
                node(A + B, -0.01, node(A, 0.2), node(B, 0.2)),
                node(C + D, -0.01, node(C, 0.0), node(D, 0.0)),
            ),
            [A, B, C + D],
        ),
    ],
    ids=["net-gain", "net-loss", "within-noise", "by-size", "gain-further-down"],
)
def test_selection_keeps_only_the_splits_that_gain_overall(tree, expected):
    assert select(tree)[0] == expected
