"""The ε of some Gaussian releases, worked out with none of the ledger's code and without Opacus."""

import bisect
import math
from collections.abc import Mapping

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln, log_ndtr, logsumexp

#: How many releases had each noise multiplier and sampling rate.
Releases = Mapping[tuple[float, float], int]

_ORDERS = range(2, 1025)


def composed_epsilon(releases: Releases, delta: float) -> float:
    """Exact with full batches. With sampling, the lesser of that and the best Rényi bound."""
    full = epsilon_of(math.sqrt(sum(n / z**2 for (z, _), n in releases.items())), delta)
    if all(rate == 1 for _, rate in releases):
        return full

    def at_order(order: int) -> float:
        moment = sum(n * _log_moment(z, rate, order) for (z, rate), n in releases.items())
        return (moment - math.log(delta * order)) / (order - 1) + math.log1p(-1 / order)

    best = bisect.bisect(_ORDERS, False, key=lambda order: at_order(order + 1) > at_order(order))
    return min(full, max(0.0, at_order(_ORDERS.start + best)))


def epsilon_of(mu: float, delta: float) -> float:
    """The least ε for telling N(0, 1) from N(mu, 1)."""

    def excess(epsilon: float) -> float:
        kept, lost = log_ndtr([mu / 2 - epsilon / mu, -mu / 2 - epsilon / mu])
        return math.exp(kept) - math.exp(epsilon + lost) - delta

    if mu <= 0 or excess(0) <= 0:
        return 0.0
    return float(brentq(excess, 0, mu * (mu / 2 + 40)))


def _log_moment(multiplier: float, rate: float, order: int) -> float:
    """Of the sampled Gaussian's likelihood ratio, by the binomial theorem."""
    if rate == 1:
        return order * (order - 1) / (2 * multiplier**2)
    k = np.arange(order + 1)
    ways = gammaln(order + 1) - gammaln(k + 1) - gammaln(order - k + 1)
    chance = ways + k * math.log(rate) + (order - k) * math.log1p(-rate)
    return float(logsumexp(chance + k * (k - 1) / (2 * multiplier**2)))
