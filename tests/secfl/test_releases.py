"""Each release that a client makes: how far a record can move it, and the noise that it adds."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from secfl.errors import BudgetError
from secfl.federation.clients import validate
from secfl.methods.clustered import compare, prototype_update
from secfl.methods.local_dp import divergence
from secfl.privacy.mechanisms import Bounded, add_noise, poisson_sample, sum_plan
from secfl.privacy.prototypes import clipped_class_sums as class_sums
from secfl.protocols import MeanPlan
from secfl.steps import local_update
from secfl.tasks import to_vector

CLIP = 0.3
FLOAT_MARGIN = 1.001
RELEASED = {"means": np.full((10, 128), 0.4, np.float32), "held": np.ones(10, bool)}


def with_kl(learner):
    learner.load(2)
    reference = learner.frozen()
    learner.load(1)
    return learner.guard.update(learner, 0, lambda batch: divergence(batch, reference, 5.0))


def last_layer(learner):
    learner.load(1)
    return Bounded(learner.clipped_last_layer_gradients(CLIP), CLIP)


RELEASES = {
    "gradient": (lambda c: local_update(c, model=1, seed=0), CLIP),
    "before-means": (lambda c: prototype_update(c, model=1, seed=0, weight=50), CLIP),
    "with-means": (
        lambda c: prototype_update(c, model=1, seed=0, weight=50, released=RELEASED),
        CLIP,
    ),
    "with-kl": (with_kl, CLIP),
    "split": (last_layer, CLIP),
    "means": (lambda c: class_sums(c, model=1, clip=2.0), math.sqrt(1.25)),
}


@pytest.mark.parametrize("model", ["mlp", "cnn"])
@pytest.mark.parametrize("name", RELEASES)
def test_an_extreme_record_moves_a_release_by_its_sensitivity_and_no_more(learner_for, name, model):
    release, stated = RELEASES[name]
    learner, _ = learner_for(f"dp_sgd.clip={CLIP}", f"model.name={model}")
    inputs, labels = learner.inputs, learner.labels
    without, moves = release(learner), []
    for pixel in (0, 1, -1e4, 1e15, 3e38, math.inf, math.nan):
        learner.inputs = torch.cat([torch.full_like(inputs[:1], pixel), inputs])
        learner.labels = torch.cat([torch.tensor([7]), labels])
        moves.append(np.linalg.norm(to_vector(release(learner).values) - to_vector(without.values)))
    assert without.sensitivity == pytest.approx(stated)
    assert 0.999 * stated < np.max(moves) <= FLOAT_MARGIN * stated


def test_float32_sums_of_many_like_records_stay_within_their_margin(learner_for):
    learner, _ = learner_for()
    sums = []
    for count in (20_000, 20_001):
        learner.inputs = learner.inputs[:1].expand(count, -1, -1, -1)
        learner.labels = learner.labels[:1].expand(count)
        sums.append(to_vector(local_update(learner, model=1, seed=0).values))
    assert np.linalg.norm(sums[1] - sums[0]) == pytest.approx(1, abs=FLOAT_MARGIN - 1)


@pytest.mark.parametrize(
    "count", [lambda c: validate(c, model=1), lambda c: compare(c, model=1, rival=2)]
)
def test_a_validation_record_moves_the_counts_by_one_at_most(learner_for, count):
    learner, _ = learner_for()
    inputs, labels = learner.parts["validation"]
    without, moves = count(learner), []
    for scale, label in itertools.product([1e6, -1e6, math.nan], range(10)):
        more = torch.cat([inputs, scale * inputs[:1]]), torch.cat([labels, torch.tensor([label])])
        learner.parts["validation"] = more
        moves.append(np.linalg.norm(count(learner).values["counts"] - without.values["counts"]))
    assert (max(moves), without.sensitivity, without.part) == (1, 1, "validation")


def test_a_record_marked_in_several_counts_still_moves_them_by_one(learner_for):
    counts = learner_for()[0].guard.tally(np.ones((1, 9), bool)).values["counts"]
    assert np.linalg.norm(counts) == pytest.approx(1)


@pytest.mark.parametrize(("pixel", "norm"), [(1, CLIP), (math.nan, 0), (3e38, 0)])
def test_a_clients_whole_update_is_within_the_clip(learner_for, pixel, norm):
    settings = ["method=fedavg", "privacy.unit=client", f"privacy.update_clip={CLIP}"]
    learner, _ = learner_for(*settings)
    learner.inputs[:] = pixel
    update = local_update(learner, model=1, seed=0)
    assert np.linalg.norm(to_vector(update.values)) == pytest.approx(norm)
    assert update.sensitivity == CLIP


def test_the_signature_has_the_noise_that_was_charged(learner_for, assert_noise):
    learner, _ = learner_for(f"dp_sgd.clip={CLIP}", "model.hidden=2048")
    exact = to_vector(last_layer(learner).values)
    noised = learner.guard.last_layer_gradient(learner, 0)
    [release] = learner.guard.ledger.releases
    assert_noise(noised - exact, 1.01 * CLIP * release.multiplier)


def test_a_local_step_has_the_noise_that_was_charged(learner_for, assert_noise):
    settings = ["method=local", "dp_sgd.steps=1", "dp_sgd.learning_rate=1", "model.hidden=2048"]
    learner, _ = learner_for(*settings, f"dp_sgd.clip={CLIP}")
    exact = to_vector(local_update(learner, model=1, seed=0).values)
    before = to_vector(learner.weights())
    learner.guard.fit(learner, 0, None)
    [release] = learner.guard.ledger.releases
    noised = (before - to_vector(learner.weights())) * len(learner.labels)
    assert_noise(noised - exact, 1.01 * CLIP * release.multiplier)


def test_a_clients_noise_is_fresh_and_hides_the_low_bits_of_its_values(learner_for):
    ledger = learner_for()[0].guard.ledger
    noised = []
    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)  # noqa: NPY002
        noised.append(add_noise(ledger, "final", Bounded({"x": np.full(900, 0.1)}, 1), 10)["x"])
    units = np.array(noised) / (0.009 / 30)
    np.testing.assert_allclose(units, np.rint(units), atol=1e-6, rtol=0)
    assert (units[0] != units[1]).mean() > 0.9


def test_a_noised_zero_has_no_sign(learner_for):
    ledger, values = learner_for()[0].guard.ledger, Bounded({"x": np.full(10**6, -1e-9)}, 1)
    ledger.charge = lambda _: None  # so little noise that many sums are zero
    noised = add_noise(ledger, "final", values, 1e-4)["x"]
    assert (noised == 0).sum() > 1000
    assert not np.signbit(noised[noised == 0]).any()


def test_samples_are_poisson_and_owe_nothing_to_the_seed(learner_for):
    first, second = poisson_sample(10**6, 0.1), poisson_sample(10**6, 0.1)
    assert len(first) == pytest.approx(10**5, abs=6.5 * 300)
    assert len(np.intersect1d(first, second)) == pytest.approx(10**4, abs=6.5 * 100)
    learner, _ = learner_for("dp_sgd.sample_rate=0.25")
    learner.inputs[:], learner.labels[:] = learner.inputs[0].clone(), 3
    updates = [local_update(learner, model=1, seed=0) for _ in range(100)]
    sizes = [round(np.linalg.norm(to_vector(update.values))) for update in updates]
    records = len(learner.labels)
    assert np.mean(sizes) == pytest.approx(records / 4, abs=6.5 * math.sqrt(records * 3 / 1600))
    assert len(set(sizes)) > 5
    assert updates[0].rate == 0.25


@pytest.mark.parametrize("size", [10, 10**4, 10**8])
@pytest.mark.parametrize("records", [1, 10**3, 10**7])
def test_the_rings_rounding_is_within_the_margin_at_any_size(size, records):
    plan = sum_plan(CLIP, 5.0, [records] * 10, size)
    assert math.sqrt(size) / plan.real_lane.scale + FLOAT_MARGIN * CLIP <= plan.noise / 5.0
    assert plan.bound >= records * FLOAT_MARGIN * CLIP


BOUNDED = Bounded({"x": np.zeros(10**4)}, 1.0)


@pytest.mark.parametrize("unit", ["record", "client"])
@pytest.mark.parametrize(
    ("values", "plan", "cause"),
    [
        (BOUNDED.values, sum_plan(1, 10, [9] * 3, 10**4), "not clipped and noised"),
        (BOUNDED, MeanPlan(bound=9, clients=3), "not clipped and noised"),
        (BOUNDED, MeanPlan(bound=1e7, clients=3, noise=10, resolution=1), "rounds by more"),
        (BOUNDED, replace(sum_plan(1, 10, [9] * 3, 10**4), max_weight=2), "a weight that"),
        (BOUNDED, sum_plan(1, 0.5, [9] * 3, 10**4), "It was not made"),
    ],
    ids=["unclipped", "no-noise", "coarse-ring", "weighted", "overdraft"],
)
def test_a_guard_admits_nothing_that_its_ledger_cannot_cover(
    learner_for, unit, values, plan, cause
):
    learner, _ = learner_for("method=fedavg", f"privacy.unit={unit}")
    with pytest.raises(BudgetError, match=cause):
        learner.guard.admit("final", values, plan)
