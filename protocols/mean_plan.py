"""The public terms of a secure mean, and the rings and scales that follow from them."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import NamedTuple

from secfl.protocols.errors import QuorumError, RangeError
from secfl.protocols.generator import NORMAL_LIMIT
from secfl.protocols.ring import Word, word_for

INTEGER_BOUND = 2**31
_FLOAT_ERROR = 2.0**-50
# Noise is drawn as a float. On a much finer grid it would leave the sum's lowest bits as they were.
_NOISE_UNITS = 2.0**40


class Lane(NamedTuple):
    """A ring, and how many of its units stand for 1."""

    word: Word
    scale: float


@dataclass(frozen=True)
class MeanPlan:
    """Clients and servers must hold the same plan."""

    #: No real value is larger in magnitude. A client that has one raises `RangeError`.
    bound: float
    #: The most clients that take part.
    clients: int
    max_weight: float = 1.0
    #: The lowest average weight at which the mean must meet its resolution: by default 1, or
    #: `max_weight` if that is less. A good estimate may allow the narrower ring.
    mean_weight: float | None = None
    #: The largest error that rounding may put into the mean.
    resolution: float = 1e-6
    #: The standard deviation of the noise that each server adds to the weighted sum.
    noise: float = 0.0
    #: The fewest clients whose mean is opened. With two, each could work out the other's array.
    quorum: int = 3

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name == "mean_weight" and value is None:
                continue
            kind = int if name in ("clients", "quorum") else float
            is_usable = isinstance(value, Real) and 1e-100 < float(value) < 1e100
            if not (is_usable or (name, value) == ("noise", 0)) or kind(value) != value:
                whole = "whole " if kind is int else ""
                raise RangeError(f"{name} must be a positive, finite {whole}number, not {value}")
            object.__setattr__(self, name, kind(value))  # so that equal plans look equal
        if self.clients < self.quorum:
            raise QuorumError(
                f"a mean of {self.clients} clients is below the quorum of {self.quorum}, so it "
                "would say too much about each. Lower quorum if that is acceptable."
            )
        self.real_lane  # noqa: B018 - refuse an impossible plan now

    @cached_property
    def terms(self) -> dict[str, float]:
        return dataclasses.asdict(self)

    @cached_property
    def real_lane(self) -> Lane:
        weight = self.mean_weight or min(1.0, self.max_weight)
        for bits in (32, 64):
            lane = self._lane(bits, self.bound)
            if (error := self.error(lane, weight)) <= self.resolution:
                return lane
        raise RangeError(
            f"with this bound and these weights a mean may err by {error:.2g}, more than the "
            f"resolution of {self.resolution:g}. Tighten them, or ask for a coarser resolution."
        )

    @cached_property
    def integer_lane(self) -> Lane:
        return self._lane(64, INTEGER_BOUND)

    def error(self, lane: Lane, mean_weight: float) -> float:
        """Half a unit from each client, and floating point's part."""
        weight_error = 0.5 / (self.integer_lane.scale * INTEGER_BOUND * mean_weight)
        return 0.5 / (lane.scale * mean_weight) + self.bound * (weight_error + _FLOAT_ERROR)

    def _lane(self, bits: int, bound: float) -> Lane:
        room = 2.0 ** (bits - 1) * (1 - 2.0**-20) - self.clients - 2  # less what rounding adds
        reach = self.clients * self.max_weight * bound + 2 * NORMAL_LIMIT * self.noise
        scale = min(max(room, 1) / reach, _NOISE_UNITS / self.noise if self.noise else math.inf)
        # A whole scale encodes whole numbers exactly, so their sum carries no trace of roundings.
        return Lane(word_for(bits), float(math.floor(scale)) if scale >= 1 else scale)
