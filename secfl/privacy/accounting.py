"""What a Gaussian release costs, as a share of an (ε, δ) budget.

Each accountant has a cost that adds up and a cap on the total. Stopping at the cap gives (ε, δ)
even where each noise level depends on earlier outputs: docs/privacy.md cites the proofs.
"""

import math
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Protocol

_ORDERS = sorted({round(2 * 1.12**step) for step in range(55)})
"""Whole orders from 2 to 909, at which Opacus's formula is a finite sum."""

_SLACK = 1e-5
"""The part of a share that is left unspent, so that rounding cannot overdraw the budget."""


class Accountant(Hashable, Protocol):
    def cost(self, multiplier: float, rate: float) -> float:
        """The share that one release uses: noise of `multiplier` times the sensitivity, on a
        secret sample that holds each record with probability `rate`."""


@dataclass(frozen=True)
class Gaussian:
    """Gaussian DP (Dong, Roth and Su): exact for full batches. It gives no credit for sampling."""

    mu: float

    def cost(self, multiplier: float, rate: float) -> float:
        return 1 / (multiplier * self.mu) ** 2


@dataclass(frozen=True)
class Renyi:
    """Rényi DP at one order, which must be fixed before the first release."""

    order: int
    cap: float

    def cost(self, multiplier: float, rate: float) -> float:
        return _divergence(multiplier, rate, self.order) / self.cap


@cache
def accountant_for(epsilon: float, delta: float, rate: float, steps: int) -> Accountant:
    """The accountant under which `steps` equal releases at this rate need the least noise."""
    gaussian = Gaussian(1 / _least(lambda z: _gaussian_delta(epsilon, 1 / z) <= delta))
    if rate == 1:
        return gaussian
    noise = partial(multiplier_for, share=1 / steps, rate=rate)
    best: Renyi | None = None
    for order in _ORDERS:
        if (cap := epsilon - _conversion(order, delta)) > 0:
            if best and noise(Renyi(order, cap)) > noise(best):
                break
            best = Renyi(order, cap)
    return best if best and noise(best) < noise(gaussian) else gaussian


@lru_cache(1024)
def multiplier_for(accountant: Accountant, share: float, rate: float) -> float:
    """The least noise multiplier at which one release costs no more than `share`."""
    return _least(lambda z: accountant.cost(z, rate) <= share * (1 - _SLACK))


def _least(suffices: Callable[[float], bool]) -> float:
    """By bisection, erring upwards."""
    low, high = 1e-3, 1e12
    while high > low * (1 + 1e-9):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high


def _gaussian_delta(epsilon: float, mu: float) -> float:
    def tail(x: float) -> float:
        return math.erfc(x / math.sqrt(2)) / 2

    return tail(epsilon / mu - mu / 2) - math.exp(epsilon) * tail(epsilon / mu + mu / 2)


# Opacus takes seconds to import, so only clients that sample their records load it.


@lru_cache(1024)
def _divergence(multiplier: float, rate: float, order: int) -> float:
    from opacus.accountants.analysis.rdp import compute_rdp

    return float(compute_rdp(q=rate, noise_multiplier=multiplier, steps=1, orders=[order])[0])


def _conversion(order: int, delta: float) -> float:
    """What turning a divergence at this order into an ε adds to it."""
    from opacus.accountants.analysis.rdp import get_privacy_spent

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that it is one order
        return float(get_privacy_spent(orders=[order], rdp=[0.0], delta=delta)[0])
