import numpy as np
import pytest
import torch
from scipy import stats

from secfl.protocols import MeanPlan, QuorumError, RangeError, simulate
from secfl.protocols.aggregation import RunningSum, mask_update


def secure_mean(arrays, plan, weights=None):
    weights = weights or [1] * len(arrays)
    uploads = [mask_update(x, plan, weight) for x, weight in zip(arrays, weights, strict=True)]

    def program(mpc):
        total = RunningSum(uploads[0].layout, plan)
        for upload in uploads:
            total.add_masked(upload.masked) if mpc.party else total.add_seed(upload.seed)
        return total.open(mpc.core)

    return simulate(program)


def test_values_of_very_different_sizes_are_averaged_and_never_clipped():
    mean = secure_mean([0.5, 9, 1000], MeanPlan(bound=1000, clients=3))
    assert abs(mean.value - 336.5) <= mean.error <= 1e-6
    with pytest.raises(RangeError, match="outside its declared bound"):
        secure_mean([0.5, 9, 1000], MeanPlan(bound=8, clients=3))


@pytest.mark.parametrize("weights", [[60_000] * 10, [1, 1e7, 1], [1, 1, 1], [0.001, 0.5, 2.5]])
def test_the_weighted_mean_is_within_its_stated_error(rng, weights, kernels):
    arrays = rng.uniform(-2, 2, (len(weights), 5001)).astype(np.float32)
    arrays[:, :2] = 2, -2  # every client at the bound
    mean = secure_mean(arrays, MeanPlan(2, len(weights), max_weight=max(weights)), weights)
    exact = np.average(arrays.astype(float), 0, weights)
    assert np.abs(mean.value - exact).max() <= mean.error <= 1e-6
    assert mean.weight == pytest.approx(sum(weights))


def test_an_upload_takes_the_narrowest_ring_that_meets_the_resolution():
    def bytes_a_value(**terms):
        return len(mask_update(np.zeros(10_000), MeanPlan(clients=10, **terms)).masked) / 10_000

    assert 4 < bytes_a_value(bound=8) < 4.01
    assert 4 < bytes_a_value(bound=8, max_weight=60_000, mean_weight=30_000) < 4.01
    assert 8 < bytes_a_value(bound=8, max_weight=60_000) < 8.01


def test_a_state_dict_keeps_its_names_shapes_and_types():
    def model(k):
        torch.manual_seed(k)
        net = torch.nn.Sequential(torch.nn.Linear(3, 2).double(), torch.nn.BatchNorm1d(2).half())
        net[1].num_batches_tracked += 100_000 + 3 * k
        return net

    states = [model(k).state_dict() for k in range(3)]
    mean = secure_mean(states, MeanPlan(bound=4, clients=3)).value
    assert list(mean) == list(states[0])
    for name, array in mean.items():
        assert array.dtype == states[0][name].numpy().dtype
        exact = np.mean([state[name].double().numpy() for state in states], 0)
        assert array.shape == exact.shape
        assert np.abs(array - exact).max() < 1e-6


def test_the_masked_vector_is_uniform_and_fresh_each_time():
    plan = MeanPlan(bound=1, clients=3)
    first, second = (np.asarray(mask_update(np.ones(50_000), plan).masked) for _ in range(2))
    for words in (first, first - second):
        assert stats.chisquare(np.bincount(words, minlength=256)).pvalue > 1e-9


def test_each_server_adds_the_full_noise_to_real_and_integer_entries():
    arrays = [{"w": np.ones(50_000), "n": np.zeros(50_000, int)}] * 4
    mean = secure_mean(arrays, MeanPlan(bound=1, clients=4, noise=400, resolution=1e-3))
    for entry, centre in (("w", 1), ("n", 0)):
        assert np.std(mean.value[entry] - centre) == pytest.approx(2**0.5 * 400 / 4, rel=0.025)
    assert mean.weight == pytest.approx(4, abs=1e-9)


def test_noise_reaches_the_lowest_bits_of_the_widest_ring():
    plan = MeanPlan(bound=1, clients=3, noise=1, resolution=1e-9)
    units = np.rint(secure_mean([np.zeros(20_000)] * 3, plan).value * 3 * plan.real_lane.scale)
    assert plan.real_lane.word == np.uint64
    assert stats.chisquare(np.bincount(units.astype(np.int64) % 16, minlength=16)).pvalue > 1e-9


def test_integer_entries_are_exact_or_refused_and_never_wrap():
    counts = [{"n": np.array([1, 3, 100], np.uint8), "flag": np.array([True, False])}] * 3
    mean = secure_mean(counts, MeanPlan(bound=1, clients=10, max_weight=1e7)).value
    assert (mean["n"].tolist(), mean["flag"].tolist()) == ([1, 3, 100], [True, False])
    with pytest.raises(RangeError, match="integers exactly"):
        secure_mean(counts, MeanPlan(bound=1, clients=10, max_weight=1e9))
    zeros = [{"n": np.zeros(1000, np.uint64)}] * 3
    assert secure_mean(zeros, MeanPlan(bound=1, clients=3, noise=3)).value["n"].max() < 20


def test_nothing_is_opened_below_the_quorum_or_above_the_planned_clients():
    with pytest.raises(QuorumError, match="only 2 clients"):
        secure_mean([1, 1], MeanPlan(bound=1, clients=3))
    with pytest.raises(RangeError, match="only 3 clients"):
        secure_mean([1] * 4, MeanPlan(bound=1, clients=3))
    with pytest.raises(QuorumError, match="below the quorum"):
        MeanPlan(bound=1, clients=2)


def test_weights_too_light_for_the_resolution_are_an_error():
    with pytest.raises(RangeError, match="mean_weight"):
        secure_mean([1, 1, 1], MeanPlan(bound=1, clients=3), [1e-6] * 3)


@pytest.mark.parametrize("weight", [0, -1, 2, np.nan])
def test_a_weight_outside_the_plan_is_refused(weight):
    with pytest.raises(RangeError, match="weight"):
        mask_update([0.0], MeanPlan(bound=1, clients=3), weight)


def test_a_value_that_is_not_finite_is_refused_by_name():
    with pytest.raises(RangeError, match="'bias' holds NaN"):
        mask_update({"weight": [0.0], "bias": [np.nan]}, MeanPlan(bound=1, clients=3))


@pytest.mark.parametrize("term", ["bound", "max_weight", "resolution", "noise"])
@pytest.mark.parametrize("bad", [-1, np.nan, np.inf, 1e308, (0, 1)])
def test_a_plan_with_an_impossible_term_is_refused(term, bad):
    with pytest.raises(RangeError, match=term):
        MeanPlan(**{"bound": 1, "clients": 3, term: bad})
