"""Each numeric column's centre and spread, from a few secure sums and with no prior bounds.

1. A histogram of magnitudes gives each column a first spread, about a centre of zero.
2. Each value becomes a point on the unit circle, at the angle (value − centre) / spread. The mean
   point's direction corrects the centre, and its length the spread: for normal values of deviation
   σ it is exp(−σ²/2). This is done `STEPS` times.

In both, a record adds a vector of at most unit length for each column, whatever its values. The
sensitivity is therefore √columns.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from secfl.config.settings import Config
from secfl.data.schema import Schema
from secfl.errors import ConfigError, RunError
from secfl.privacy.ledger import Allowance
from secfl.privacy.mechanisms import Bounded
from secfl.tasks import Arrays, task

if TYPE_CHECKING:
    from secfl.federation.clients import Federation
    from secfl.learning.learner import Learner

STEPS = 4

_BASE = 4.0
_POWERS = np.arange(-24, 30)
"""A bin holds the magnitudes nearest to a power of the base: from 4e-15 to 3e17."""
_ZERO, _MISSING, _BINS = range(len(_POWERS), len(_POWERS) + 3)
_PRIOR_WIDTH = 3.5
"""In bins: columns of one table are taken to differ by two powers of ten or so."""
_WIDEST_ANGLE = 2.5
_FINEST_STEP = 1 / 32
_TOO_NOISY = 0.35
"""Noise in the mean point at which a step is only half believed."""
_BLOCK = 2**18

Vector = NDArray[np.float64]
Release = Callable[[partial[Bounded]], tuple[Arrays, float, int]]
"""A task's sums over the clients, the variance of their noise, and the records summed."""


def allowance(config: Config) -> Allowance | None:
    """What `standardise` spends of the training records' budget, if it is to run."""
    if config.data.scaling != "measured":
        return None
    if config.privacy.unit == "client":
        raise ConfigError(
            'Under privacy.unit = "client" the columns cannot be measured. Give each its'
            ' [low, high] in data.ranges, or set data.scaling = "none".'
        )
    return Allowance(config.data.scaling_share, 1 + STEPS)


def standardise(federation: Federation) -> Schema:
    """The census's schema with its centres and spreads. Both servers call it."""
    schema = federation.census.schema
    if federation.config.data.scaling != "measured" or not schema.scales:
        return schema

    def release(call: partial[Any]) -> tuple[Arrays, float, int]:
        sensitivity, training = math.sqrt(schema.scales), federation.census.training
        released = federation.curator.release("scaling", call, federation.clients, sensitivity)
        if released is None:
            raise RunError("Too few clients took part in measuring the columns.")
        return released.sums, released.variance, sum(training[c] for c in released.clients)

    centres, spreads = measure(release)
    return replace(schema, centres=tuple(centres.tolist()), spreads=tuple(spreads.tolist()))


def measure(release: Release) -> tuple[Vector, Vector]:
    sums, variance, records = release(partial(magnitudes))
    counts, noise = sums["counts"].astype(np.float64), math.sqrt(variance)
    if noise > _TOO_NOISY * records:
        logging.getLogger("secfl").warning(
            "At this ε, %d training records are too few to measure %d columns well."
            " Give data.ranges, or raise data.scaling_share.",
            records,
            len(counts),
        )
    missing = np.where(counts[:, _MISSING] > 3 * noise, counts[:, _MISSING], 0)
    present = np.maximum(records - missing, 1) / records
    first = _typical_magnitudes(counts[:, :_ZERO], variance, records)
    # The steps would close in on the zeros of a sparse column, and lose sight of its other values.
    sparse = counts[:, _ZERO] > present * records / 2 + noise
    centres, spreads = np.zeros_like(first), first
    for _ in range(STEPS):
        scale = {"centres": centres, "spreads": spreads}
        sums, variance, records = release(partial(points, scale=scale))
        x, y, noise = sums["x"] / records, sums["y"] / records, math.sqrt(variance) / records
        shift, factor = _correction(x / present, y / present, noise / present)
        centres, spreads = centres + shift * spreads, spreads * factor
    return np.where(sparse, 0.0, centres), np.where(sparse, first, spreads)


def _typical_magnitudes(counts: Vector, variance: float, records: int) -> Vector:
    """Where noise drowns a column's histogram, it leans on that of all columns together."""
    padded = np.pad(counts, ((0, 0), (1, 1)))
    neighbours = np.stack([padded[:, :-2], counts, padded[:, 2:]], axis=-1)
    evidence = neighbours @ np.array([0.2, 0.6, 0.2]) * records / max(variance, 1.0)
    common = _POWERS[_posterior_median(evidence.sum(axis=0, keepdims=True), 0)[0]]
    bins = _posterior_median(evidence, common)
    weights = neighbours[np.arange(len(bins)), bins].clip(0)
    offsets = (weights[:, 2] - weights[:, 0]) / (weights.sum(axis=1) + math.sqrt(variance) + 0.5)
    magnitudes: Vector = _BASE ** (_POWERS[bins] + offsets)
    return magnitudes


def _posterior_median(evidence: Vector, expected_power: int) -> NDArray[np.intp]:
    logs = evidence - ((_POWERS - expected_power) / _PRIOR_WIDTH) ** 2 / 2
    mass = np.exp(logs - logs.max(axis=1, keepdims=True)).cumsum(axis=1)
    bins: NDArray[np.intp] = (mass >= mass[:, -1:] / 2).argmax(axis=1)
    return bins


def _correction(x: Vector, y: Vector, noise: Vector) -> tuple[Vector, Vector]:
    """From the mean point: how far to move the centre, in spreads, and the spread's factor."""
    # A point on the far side means that the values lie beyond the window, to either side.
    angle = np.arctan2(y, np.maximum(x, 0.3))
    length = (x * np.cos(angle) + y * np.sin(angle)).clip(0.05, 1)
    factor = np.maximum(np.sqrt(-2 * np.log(length)), (2 * noise).clip(_FINEST_STEP, 1))
    belief = 1 / (1 + (noise / _TOO_NOISY) ** 4)
    return belief * angle, factor**belief


@task
def magnitudes(learner: Learner) -> Bounded:
    """For each column, how many values fall in each bin."""
    columns = learner.schema.scales
    counts = np.zeros(columns * _BINS)
    for values in _blocks(learner):
        with np.errstate(divide="ignore"):
            powers = np.rint(np.log(np.abs(values)) / math.log(_BASE))
        bins = np.where(values == 0, _ZERO, powers.clip(_POWERS[0], _POWERS[-1]) - _POWERS[0])
        bins = np.nan_to_num(bins, nan=_MISSING).astype(np.intp) + _BINS * np.arange(columns)
        counts += np.bincount(bins.ravel(), minlength=len(counts)) / values.shape[1]
    return Bounded({"counts": counts.reshape(columns, _BINS)}, math.sqrt(columns))


@task
def points(learner: Learner, *, scale: Arrays) -> Bounded:
    """For each column, the sum of its values' points on the circle. A missing value has none."""
    columns = learner.schema.scales
    x, y = np.zeros(columns), np.zeros(columns)
    for values in _blocks(learner):
        scores = (values - scale["centres"]) / scale["spreads"]
        angles = scores.clip(-_WIDEST_ANGLE, _WIDEST_ANGLE).astype(np.float32)
        for total, part in ((x, np.cos(angles)), (y, np.sin(angles))):
            total += np.nansum(part, axis=(0, 1), dtype=np.float64) / values.shape[1]
    return Bounded({"x": x, "y": y}, math.sqrt(columns))


def _blocks(learner: Learner) -> Iterator[NDArray[Any]]:
    """Training records × values × columns. An image's values all belong to one column."""
    schema, values = learner.schema, learner.holding.train.values
    step = max(1, _BLOCK // math.prod(schema.shape))
    for start in range(0, len(values), step):
        block = values[start : start + step].astype(np.float64, copy=False)
        if len(schema.shape) > 1:
            yield block.reshape(len(block), -1, 1)
        else:
            yield block[:, None, : schema.scales]
