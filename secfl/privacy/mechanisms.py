"""The Gaussian mechanism, with the noise added by a client or by both servers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secfl.config.section import QUORUM
from secfl.errors import BudgetError
from secfl.privacy.ledger import Ledger, Part, Release
from secfl.protocols import Generator, MeanPlan
from secfl.tasks import Arrays

_ROUNDING, _FLOATS = 0.009, 0.001
MARGIN = 1 + _ROUNDING + _FLOATS
"""Noise is calibrated to this times a sensitivity, for rounding to a grid and for float32 sums."""


@dataclass(frozen=True)
class Bounded:
    """Values that one record (or client) moves by at most `sensitivity` in norm. Not yet noised."""

    values: Arrays
    sensitivity: float
    part: Part = "training"
    rate: float = 1.0

    @property
    def size(self) -> int:
        return sum(values.size for values in self.values.values())

    def release(self, allowance: str, multiplier: float) -> Release:
        return Release(allowance, self.part, multiplier, self.rate)


@dataclass(frozen=True)
class Derived:
    """Values within ±1 that come from public inputs and a model that `Guard.fit` trained.

    Under record-level privacy that model is already private, so they cost nothing.
    """

    values: Arrays


def clip_norm(vector: NDArray[Any], limit: float) -> NDArray[np.float64]:
    """The vector cut to a norm of at most `limit`, or zeros if it is not finite."""
    vector = vector.astype(np.float64)
    norm = float(np.linalg.norm(vector))
    return vector * (limit / max(norm, limit)) if math.isfinite(norm) else np.zeros_like(vector)


def poisson_sample(records: int, rate: float) -> NDArray[np.intp]:
    """Each record's number with probability `rate`, from a key that nobody else has."""
    words = Generator().words((records,), np.dtype(np.uint64))
    return np.flatnonzero(words < int(rate * 2**64))


def add_noise(ledger: Ledger, allowance: str, bounded: Bounded, multiplier: float) -> Arrays:
    """A release that a client noises itself.

    Values and noise are each rounded to a grid and added exactly, because the low bits of a
    floating-point sum would tell them apart (Mironov, CCS 2012).
    """
    ledger.charge(bounded.release(allowance, multiplier))
    grid = _coarsest_grid(bounded.sensitivity, bounded.size)
    deviation = multiplier * MARGIN * bounded.sensitivity / grid
    generator, noised = Generator(), {}
    for name, values in bounded.values.items():
        # In place, since with small batches these passes are much of a step.
        units, noise = values * np.float64(1 / grid), generator.normal(values.shape)
        noise *= deviation
        np.rint(units, out=units)
        units += np.rint(noise, out=noise)
        units += 0.0  # a zero's sign would say that both terms were negative
        noised[name] = np.multiply(units, grid, out=units)
    return noised


def sum_plan(sensitivity: float, multiplier: float, terms: list[int], size: int) -> MeanPlan:
    """The terms of a secure sum to which each server adds the full noise.

    Client i sums `terms[i]` vectors within the sensitivity, of at most `size` values.
    """
    return MeanPlan(
        bound=MARGIN * sensitivity * max(terms),
        clients=len(terms),
        resolution=_coarsest_grid(sensitivity, size) / 2,
        noise=multiplier * MARGIN * sensitivity,
        quorum=QUORUM,
    )


def entrust(ledger: Ledger, allowance: str, bounded: object, plan: MeanPlan) -> Arrays:
    """Charge a release that the servers will noise, at the level that their plan really gives."""
    if not isinstance(bounded, Bounded) or not plan.noise:
        raise BudgetError("The servers asked for values that are not clipped and noised.")
    if plan.max_weight > 1:
        raise BudgetError("The servers asked for a weight that would multiply the sensitivity.")
    if 1 / plan.real_lane.scale > _coarsest_grid(bounded.sensitivity, bounded.size):
        raise BudgetError("The servers' ring rounds by more than the sensitivity allows for.")
    ledger.charge(bounded.release(allowance, plan.noise / (MARGIN * bounded.sensitivity)))
    # It changes nothing under `sum_plan`. Under any plan, no data can make a client abstain.
    return {name: values.clip(-plan.bound, plan.bound) for name, values in bounded.values.items()}


def _coarsest_grid(sensitivity: float, size: int) -> float:
    """Two neighbours' roundings differ by up to one unit in each of `size` values."""
    return _ROUNDING * sensitivity / math.sqrt(size)
