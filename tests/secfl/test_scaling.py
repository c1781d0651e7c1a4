import math
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_wine

from secfl.config.loading import load_config
from secfl.data.schema import Records, Schema
from secfl.errors import ConfigError
from secfl.run import scaling
from secfl.tasks import to_vector

MU_AT_8 = 1.666


def holder(values):
    schema = Schema(values.shape[1:], ("a", "b"))
    return SimpleNamespace(schema=schema, holding=SimpleNamespace(train=Records(values, None)))


def measured(values, mu=math.inf, seed=0):
    """With the noise of two servers, on a fifth of a budget of μ."""
    rng = np.random.default_rng(seed)

    def release(call):
        bounded = call(holder(values))
        noise = 1.01 * bounded.sensitivity * math.sqrt(2 * (1 + scaling.STEPS) / 0.2) / mu
        sums = {k: v + noise * rng.normal(size=v.shape) for k, v in bounded.values.items()}
        return sums, noise**2, len(values)

    return scaling.measure(release)


def test_without_noise_it_finds_normal_columns_of_any_size_and_offset():
    means = np.array([0, 0, 2000, -1e4, 1.7e9, 45, 3e-9, 1e15])
    deviations = np.array([1e-6, 1, 10, 1e3, 1e5, 0.01, 1e-9, 1e14])
    values = np.random.default_rng(0).normal(means, deviations, (4000, 8))
    values[::3, 2], values[0, 1] = np.nan, 1e30
    centres, spreads = measured(values)
    assert (abs(centres - means) < 0.1 * deviations).all()
    np.testing.assert_allclose(spreads, deviations, rtol=0.1)


@pytest.mark.parametrize(("load", "records"), [(load_wine, 115), (load_breast_cancer, 370)])
def test_at_the_default_budget_small_tables_are_measured_to_within_a_factor_of_three(load, records):
    values = np.random.default_rng(0).permutation(load().data)[:records]
    centres, spreads = np.stack([measured(values, MU_AT_8, seed) for seed in range(30)], axis=1)
    near = abs(centres - values.mean(axis=0)) < values.std(axis=0)
    assert np.mean(near & (abs(np.log(spreads / values.std(axis=0))) < np.log(3))) > 0.97


@pytest.mark.parametrize("mu", [math.inf, MU_AT_8, 1e-3])
def test_no_column_and_no_noise_gives_a_spread_that_is_zero_or_not_finite(mu):
    values = np.tile([0, 7, np.nan, 1e30, -1e30, 5e-324], (9, 1))
    for seed in range(20):
        centres, spreads = measured(values, mu, seed)
        assert np.isfinite([centres, spreads]).all()
        assert (spreads > 0).all()


def test_a_sparse_column_keeps_the_size_of_its_rare_values():
    values = np.zeros((1000, 1))
    values[:10] = 5000
    assert np.ravel(measured(values)) == pytest.approx([0, 5000], rel=0.5)


def test_noise_that_drowns_the_columns_is_reported(caplog):
    measured(load_wine().data[:115], MU_AT_8)
    assert not caplog.text
    measured(load_wine().data[:115], mu=0.268)
    assert "Give data.ranges" in caplog.text


@pytest.mark.parametrize("shape", [(5,), (2, 3, 3)])
@pytest.mark.parametrize("extreme", [0.0, 1e30, -1e-300, np.nan, 0.7])
def test_one_record_moves_each_sum_by_at_most_its_sensitivity(shape, extreme):
    values = np.random.default_rng(0).normal(size=(20, *shape))
    values[0] = extreme
    columns = holder(values).schema.scales
    scale = {"centres": np.zeros(columns), "spreads": np.full(columns, 1e-3)}
    for release in scaling.magnitudes, lambda learner: scaling.points(learner, scale=scale):
        every, rest = release(holder(values)), release(holder(values[1:]))
        moved = np.linalg.norm(to_vector(every.values) - to_vector(rest.values))
        assert moved <= every.sensitivity * (1 + 1e-6)
        assert every.sensitivity == math.sqrt(columns)


def test_only_measuring_is_charged_and_under_the_client_unit_it_is_refused():
    def allowance(*settings):
        table = ["data.source=a.csv", "data.label=y", "method=fedavg"]
        return scaling.allowance(load_config(None, [*table, *settings]))

    assert allowance().share == 0.2
    assert allowance("privacy.unit=client", "data.ranges={'*'=[0,1]}") is None
    assert scaling.allowance(load_config()) is None
    with pytest.raises(ConfigError, match=r"data\.ranges"):
        allowance("privacy.unit=client")
