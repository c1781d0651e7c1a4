"""The ledger, against privacy losses integrated numerically."""

import math

import numpy as np
import pytest
from scipy import stats

from secfl.config.loading import load_config
from secfl.config.method import method_plan
from secfl.config.settings import Privacy
from secfl.errors import BudgetError
from secfl.privacy.accounting import Renyi
from secfl.privacy.ledger import Allowance, Ledger, Release

EPSILONS = [0.1, 0.5, 1, 3, 8, 20, 50]


def spend(ledger, name, paces, rate=1.0, part="training"):
    multipliers = []
    for pace in paces:
        multipliers.append(ledger.multiplier(name, pace))
        ledger.charge(Release(name, part, multipliers[-1], rate))
    return multipliers


def renyi_epsilon(multipliers, rate, order, delta):
    """From the definition of the divergence, and Theorem 21 of Balle et al. (2020)."""

    def divergence(z):
        x = np.linspace(-12 * z, order + 12 * z, 20_001)
        log_ratio = np.logaddexp(math.log1p(-rate), math.log(rate) + (2 * x - 1) / (2 * z * z))
        logs = stats.norm.logpdf(x, scale=z) + order * log_ratio
        return (logs.max() + math.log(np.trapezoid(np.exp(logs - logs.max()), x))) / (order - 1)

    conversion = math.log1p(-1 / order) - math.log(delta * order) / (order - 1)
    return sum(map(divergence, multipliers)) + conversion


@pytest.mark.parametrize(("epsilon", "mu"), [(3, 0.7191), (4.377, 1), (8, 1.666)])
def test_one_release_gets_the_published_gaussian_noise(epsilon, mu):
    ledger = Ledger(Privacy(epsilon=epsilon), {"final": Allowance(1, 1)})
    assert 1 / ledger.multiplier("final") == pytest.approx(mu, abs=5e-4)


@pytest.mark.parametrize(
    ("epsilon", "delta"), [*((e, 1e-5) for e in EPSILONS), (0.1, 1e-12), (20, 1e-12), (1, 0.01)]
)
def test_full_batches_at_any_pace_spend_the_reported_epsilon(gaussian_epsilon, rng, epsilon, delta):
    ledger = Ledger(Privacy(epsilon=epsilon, delta=delta), {"final": Allowance(1, 30)})
    multipliers = spend(ledger, "final", rng.uniform(0.2, 5, 30))
    assert 0.9999 * epsilon < gaussian_epsilon(multipliers, delta) <= epsilon


@pytest.mark.parametrize("epsilon", EPSILONS)
def test_sampled_batches_at_any_pace_spend_the_reported_epsilon(rng, epsilon):
    ledger = Ledger(Privacy(epsilon=epsilon), {"final": Allowance(1, 20, rate=0.05)})
    accountant = ledger.accountant("training")
    multipliers = spend(ledger, "final", rng.uniform(0.5, 2, 20), rate=0.05)
    assert isinstance(accountant, Renyi)
    assert 0.9999 * epsilon < renyi_epsilon(multipliers, 0.05, accountant.order, 1e-5) <= epsilon


def test_the_order_is_close_to_the_best_one():
    """Tramèr and Boneh's noise of 2.15 is ε = 2.6 under Opacus's search over all orders."""
    from opacus.accountants import RDPAccountant

    rate, steps, accountant = 2048 / 60_000, 1172, RDPAccountant()
    accountant.history = [(2.15, rate, steps)]
    privacy = Privacy(epsilon=float(accountant.get_epsilon(1e-5)))
    ledger = Ledger(privacy, {"final": Allowance(1, steps, rate=rate)})
    assert ledger.multiplier("final") == pytest.approx(2.15, rel=0.005)


def test_a_pace_scales_a_release_against_the_later_ones():
    ledger = Ledger(Privacy(), {"final": Allowance(1, 10)})
    first, second, third = spend(ledger, "final", [4, 1, 1])
    assert (second / first, third / first) == pytest.approx((2, 2), rel=1e-4)


@pytest.mark.parametrize("rate", [1.0, 0.1])
def test_the_ledger_refuses_an_overdraft_and_does_not_record_it(rate):
    ledger = Ledger(Privacy(), {"final": Allowance(1, 5, rate=rate)})
    multiplier = spend(ledger, "final", [1] * 4, rate)[0]
    for too_little in (0.99 * multiplier, 0.0, math.nan):
        with pytest.raises(BudgetError, match="It was not made"):
            ledger.charge(Release("final", "training", too_little, rate))
    spend(ledger, "final", [1], rate)
    with pytest.raises(BudgetError, match="It was not made"):
        ledger.charge(Release("another", "training", 3 * multiplier, rate))
    with pytest.raises(BudgetError, match="no final release left"):
        ledger.multiplier("final")
    assert ledger.releases.total() == 5


@pytest.mark.parametrize("used", [0, 0.5, 1])
def test_the_final_training_gets_what_the_search_left_and_no_more(gaussian_epsilon, used):
    config = load_config(None, ["data.clients=30"])
    budget = method_plan(config).budget
    ledger = Ledger(config.privacy, budget)
    multipliers = {"training": [], "validation": []}
    for name, allowance in budget.items():
        part_used = 1 if name in ("final", "means", "progress") else used
        paces = [1] * int(part_used * allowance.releases)
        multipliers[allowance.part] += spend(ledger, name, paces, part=allowance.part)
    for spent in multipliers.values():
        assert 7.999 < gaussian_epsilon(spent, 1e-5) <= 8
