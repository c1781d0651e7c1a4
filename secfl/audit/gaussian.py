"""The Gaussian mechanism's exact (ε, δ) curve, worked out apart from the ledger's accountants."""

import math

from scipy.optimize import brentq
from scipy.special import log_ndtr


def epsilon_of(mu: float, delta: float) -> float:
    """The least ε for telling N(0, 1) from N(mu, 1)."""

    def excess(epsilon: float) -> float:
        kept, lost = log_ndtr([mu / 2 - epsilon / mu, -mu / 2 - epsilon / mu])
        return math.exp(kept) - math.exp(epsilon + lost) - delta

    if mu <= 0 or excess(0) <= 0:
        return 0.0
    return float(brentq(excess, 0, mu * (mu / 2 + 40)))
