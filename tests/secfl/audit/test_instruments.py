"""The audit's own arithmetic, and that its list of operations is whole."""

import inspect

import numpy as np
import pytest
from scipy import stats

from secfl.audit import chance
from secfl.audit.composition import composed_epsilon, epsilon_of
from secfl.audit.operations import COLUMNS, OPERATIONS
from secfl.config.settings import Privacy
from secfl.privacy.ledger import Allowance, Ledger
from secfl.protocols import Shared, simulate


@pytest.mark.parametrize(("trials", "probability"), [(64, 1 / 2), (5000, 1 / 256), (10**5, 1 / 2)])
def test_a_deviation_is_no_likelier_than_its_bound(trials, probability):
    counts = np.arange(trials + 1)
    deviations = np.abs(chance.deviation(counts, trials, probability))
    for z in (2, 5, 8):
        exact = stats.binom.pmf(counts[deviations >= z], trials, probability).sum()
        assert 0.005 < exact / (2 * np.exp(-z * z / 2)) <= 1


def test_the_gaussian_curve_matches_an_integral():
    mu, x = 1.3, np.linspace(-15, 15, 300_001)
    excess = stats.norm.pdf(x, mu) - np.exp(epsilon_of(mu, 1e-5)) * stats.norm.pdf(x)
    assert np.trapezoid(excess.clip(0), x) == pytest.approx(1e-5, rel=1e-4)


@pytest.mark.parametrize("epsilon", [0.1, 3, 40])
@pytest.mark.parametrize(("rate", "steps"), [(1, 60), (0.5, 4), (0.01, 2000)])
def test_a_spent_budget_composes_to_just_under_its_epsilon(epsilon, rate, steps):
    ledger = Ledger(Privacy(epsilon=epsilon), {"steps": Allowance(1.0, steps, rate=rate)})
    found = composed_epsilon({(ledger.multiplier("steps"), rate): steps}, 1e-5)
    assert 0.85 * epsilon < found <= epsilon


def test_every_public_method_of_a_shared_array_is_among_the_operations(monkeypatch):
    methods = {name for name, _ in inspect.getmembers(Shared, inspect.isfunction) if name[0] != "_"}
    uncalled = methods - {"reveal"}  # which the check applies to each result
    for name in methods:

        def noting(*arguments, name=name, method=getattr(Shared, name), **options):  # noqa: B008
            uncalled.discard(name)
            return method(*arguments, **options)

        monkeypatch.setattr(Shared, name, noting)

    def program(mpc):
        x = mpc.input(np.ones((3, COLUMNS)), owner=0, bound=(0.5, 1))
        for operation in OPERATIONS.values():
            operation.run(x, x)

    simulate(program)
    assert not uncalled
