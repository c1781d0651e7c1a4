"""A share together with what is public about it, and the steps that only move shares around."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from secfl.protocols.beaver import Masked
from secfl.protocols.errors import RangeError
from secfl.protocols.fixed_point import quantise, scaled
from secfl.protocols.party import Party
from secfl.protocols.plain import extent
from secfl.protocols.ring import Array, Ring
from secfl.protocols.truncation import HEADROOM, truncate


class Value(NamedTuple):
    """One server's share of an array of numbers, each held as a count of units of 2^-scale.

    The interval [low, high] is in units. It holds every element as computed, and also as exact
    arithmetic on the inputs would give it. Those two differ by at most `error`, a real number.
    """

    share: Ring
    low: int
    high: int
    scale: int
    error: float
    masked: Masked | None = None

    @property
    def unit(self) -> float:
        return 2.0**-self.scale

    @property
    def reach(self) -> int:
        """The largest magnitude, in units."""
        return max(-self.low, self.high)

    def holding(self, share: Ring) -> "Value":
        """Other elements with the same interval and error."""
        return Value(np.asarray(share), self.low, self.high, self.scale, self.error)

    def doubled(self, times: int) -> "Value":
        """The value times 2^times, which changes only its unit."""
        return Value(self.share, self.low, self.high, self.scale - times, self.error * 2.0**times)

    def within(self, low: float, high: float) -> "Value":
        """Narrow the interval to what the caller knows."""
        first, last = enclose(low, high, self.scale)
        first, last = max(first, self.low), min(last, self.high)
        if first > last:
            raise RangeError(
                f"the assumed range [{low:.6g}, {high:.6g}] lies outside the value's own, "
                f"[{self.low * self.unit:.6g}, {self.high * self.unit:.6g}]"
            )
        error = min(self.error, (last - first) * self.unit)
        return Value(self.share, first, last, self.scale, error, self.masked)


#: A shared array, or a public one that both servers hold.
Operand = Value | Array


def enclose(low: float, high: float, scale: int) -> tuple[int, int]:
    """The smallest interval of whole units around a real one."""
    return math.floor(scaled(low, scale)), math.ceil(scaled(high, scale))


def as_value(party: Party, x: Operand, scale: int = 0) -> Value:
    """A public array becomes the trivial sharing (x, 0), with at least this scale if it is real."""
    if isinstance(x, Value):
        return x
    real = x.dtype.kind == "f"
    scale = max(scale, party.codec.fraction_bits) if real else 0
    low, high = enclose(*extent(x, "a public operand"), scale)
    party.codec.check_room(low, high, scale, "a public operand")
    share = quantise(x, scale, party.word) if party.index == 0 else _zeros(party, x)
    return Value(share, low, high, scale, 2.0 ** -(scale + 1) if real and low < high else 0.0)


def rescale(
    party: Party, x: Value, scale: int, what: str = "this value", overwrite: bool = False
) -> Value:
    """The same numbers in another unit. A finer one is exact; a coarser one errs by one unit."""
    shift = x.scale - scale
    if shift == 0:
        return x
    if shift < 0:
        low, high = x.low << -shift, x.high << -shift
        party.codec.check_room(low, high, scale, what)
        return Value(np.asarray(x.share << min(-shift, party.bits)), low, high, scale, x.error)
    party.codec.check_room(x.low, x.high, x.scale, what, HEADROOM)
    low, high, error = x.low >> shift, -(-x.high >> shift), x.error + 2.0**-scale
    if shift >= party.bits - HEADROOM:  # the result lies within one unit of zero, so zero will do
        return Value(_zeros(party, x.share), min(low, 0), max(high, 0), scale, error)
    return Value(truncate(party, x.share, shift, overwrite), low, high, scale, error)


def align(party: Party, operands: Sequence[Operand]) -> list[Value]:
    """The operands as values of one scale, the finest among them."""
    shared_scale = max([x.scale for x in operands if isinstance(x, Value)], default=0)
    values = [as_value(party, x, shared_scale) for x in operands]
    scale = max([x.scale for x in values])
    return [rescale(party, x, scale) for x in values]


def drawn_from(values: Sequence[Value], share: Ring) -> Value:
    """A value whose every element is an element of one of these aligned values."""
    low, high = min([x.low for x in values]), max([x.high for x in values])
    return Value(np.asarray(share), low, high, values[0].scale, max([x.error for x in values]))


def join(party: Party, *operands: Operand, how: Callable[..., Ring], axis: int | None) -> Value:
    """`np.concatenate` or `np.stack`."""
    values = align(party, operands)
    return drawn_from(values, how([x.share for x in values], axis))


def _zeros(party: Party, like: Array) -> Ring:
    return np.broadcast_to(party.word.type(0), like.shape)
