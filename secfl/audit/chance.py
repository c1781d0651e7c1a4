"""How unlikely a count is. These are bounds at any sample size, and not approximations."""

import math

import numpy as np

from secfl.protocols.ring import Array

#: The false-alarm rate that a statistical check may have, over all its tests together.
FALSE_ALARM = 1e-7


def deviation(count: Array, trials: Array | int, probability: float) -> Array:
    """A binomial count's distance from its mean, about in standard deviations.

    It is the signed root of twice the log-likelihood ratio, so Chernoff's bound reads
    P(|deviation| >= z) <= 2 exp(-z² / 2).
    """

    def term(seen: Array, expected: Array | float) -> Array:
        return np.asarray(seen * np.log(np.maximum(seen, 1) / expected))

    mean = np.asarray(trials * probability)
    ratio = term(count, mean) + term(trials - count, trials - mean)
    return np.asarray(np.sign(count - mean) * np.sqrt(2 * np.maximum(ratio, 0)))


def gap(first: Array, second: Array, trials: Array | int) -> Array:
    """The same for the difference of two counts with one mean, by Hoeffding's bound."""
    return np.asarray((first - second) / np.sqrt(trials / 2))


def limit(tests: int) -> float:
    """The deviation that chance takes none of these tests beyond, however they are related."""
    return math.sqrt(2 * math.log(2 * tests / FALSE_ALARM))
