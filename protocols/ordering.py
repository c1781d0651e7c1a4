"""Comparisons of fixed-point values, and what is built from them.

A comparison is exact on the numbers as they are held, so its bits carry no error.
"""

import math

import numpy as np

from secfl.protocols import beaver
from secfl.protocols.arithmetic import Axis, add, axes_of, count_along, multiply, negate, subtract
from secfl.protocols.comparison import is_negative
from secfl.protocols.party import Party
from secfl.protocols.plain import extent
from secfl.protocols.value import Operand, Value, align, as_value, drawn_from

_ZERO, _ONE = np.asarray(0), np.asarray(1)


def less(party: Party, x: Operand, y: Operand) -> Value:
    return _is_negative(party, _difference(party, x, y))


def greater(party: Party, x: Operand, y: Operand) -> Value:
    return less(party, y, x)


def less_equal(party: Party, x: Operand, y: Operand) -> Value:
    return logical_not(party, less(party, y, x))


def greater_equal(party: Party, x: Operand, y: Operand) -> Value:
    return logical_not(party, less(party, x, y))


def not_equal(party: Party, x: Operand, y: Operand) -> Value:
    both_ways = [_difference(party, x, y), _difference(party, y, x)]
    signs = _is_negative(party, drawn_from(both_ways, np.array([v.share for v in both_ways])))
    return signs.holding(signs.share.sum(0, party.word))


def equal(party: Party, x: Operand, y: Operand) -> Value:
    return logical_not(party, not_equal(party, x, y))


def logical_not(party: Party, x: Value) -> Value:
    return subtract(party, _ONE, _bits(party, x))


def logical_and(party: Party, x: Operand, y: Operand) -> Value:
    return multiply(party, _bits(party, x), _bits(party, y))


def logical_or(party: Party, x: Operand, y: Operand) -> Value:
    return subtract(party, add(party, x, y), logical_and(party, x, y)).within(0, 1)


def logical_xor(party: Party, x: Operand, y: Operand) -> Value:
    both = logical_and(party, x, y)
    return subtract(party, add(party, x, y), add(party, both, both)).within(0, 1)


def where(party: Party, condition: Operand, x: Operand, y: Operand) -> Value:
    """y + condition * (x - y). That is exact in the ring even where x - y wraps around."""
    x, y = align(party, [x, y])
    if not isinstance(condition, Value):
        return drawn_from([x, y], np.where(condition, x.share, y.share))
    _bits(party, condition)
    if condition.low == condition.high:  # the bounds alone decide it
        return where(party, np.full(condition.share.shape, condition.low == 1), x, y)
    share = beaver.multiply(party, condition.share, np.asarray(x.share - y.share))
    return drawn_from([x, y], share + y.share)


def maximum(party: Party, x: Operand, y: Operand) -> Value:
    x, y = align(party, [_pull_in(x, y, above=False), _pull_in(y, x, above=False)])
    return where(party, less(party, x, y), y, x)._replace(low=max(x.low, y.low))


def minimum(party: Party, x: Operand, y: Operand) -> Value:
    x, y = align(party, [_pull_in(x, y, below=False), _pull_in(y, x, below=False)])
    return where(party, less(party, x, y), x, y)._replace(high=min(x.high, y.high))


def relu(party: Party, x: Value) -> Value:
    return maximum(party, x, _ZERO)


def absolute(party: Party, x: Value) -> Value:
    opposite = negate(party, x)  # first, since it may refuse
    result = where(party, _is_negative(party, x), opposite, x)
    return result._replace(low=max(x.low, -x.high, 0))


def clip(party: Party, x: Operand, low: Operand, high: Operand) -> Value:
    """As in NumPy, the upper limit wins where the two cross."""
    if not _is_absent(low, -np.inf):
        x = maximum(party, x, low)
    if not _is_absent(high, np.inf):
        x = minimum(party, x, high)
    return as_value(party, x)


def extreme(
    party: Party, x: Value, axis: Axis, keepdims: bool, largest: bool, position: bool
) -> Value:
    """The largest or smallest element along some axes, or its first position, by a tournament."""
    axes = axes_of(axis, x.share.ndim)
    moved = np.moveaxis(x.share, axes, range(len(axes)))
    values = x.holding(moved.reshape(count_along(x, axis), *moved.shape[len(axes) :]))
    count, *rest = values.share.shape
    if not count:
        raise ValueError("there is no largest or smallest among no elements")
    tracked, loses_to = [values], less if largest else greater
    if position:
        places = np.arange(count).reshape(count, *[1] * len(rest))
        first = as_value(party, places)
        tracked.append(first.holding(np.broadcast_to(first.share, values.share.shape)))
    while count > 1:
        paired = count - count % 2
        earlier = np.array([v.share[0:paired:2] for v in tracked])
        later = np.array([v.share[1:paired:2] for v in tracked])
        later_wins = loses_to(party, x.holding(earlier[0]), x.holding(later[0]))
        winners = earlier + beaver.multiply(party, later_wins.share, later - earlier)
        tracked = [
            v.holding(np.concatenate([winner, v.share[paired:]]))
            for v, winner in zip(tracked, winners, strict=True)
        ]
        count -= count // 2
    share = tracked[-1].share[0, ...]
    return tracked[-1].holding(np.expand_dims(share, axes) if keepdims else share)


def _is_negative(party: Party, x: Value) -> Value:
    if x.low >= 0 or x.high < 0:
        known = as_value(party, np.asarray(x.high < 0))
        return known.holding(np.broadcast_to(known.share, x.share.shape))
    bits = 1 + max(-x.low - 1, x.high).bit_length()
    return Value(is_negative(party, x.share, bits), 0, 1, 0, 0.0)


def _difference(party: Party, x: Operand, y: Operand) -> Value:
    """Is negative where x < y."""
    return subtract(party, _threshold(x, y, np.floor), _threshold(y, x, np.ceil))


def _threshold(x: Operand, other: Operand, rounding: np.ufunc) -> Operand:
    """Against an exact value, a public one is rounded the way that keeps x < y as it is.

    Otherwise it is rounded as an input is, so that an input equals the number it was made from.
    """
    x = _pull_in(x, other)
    if isinstance(x, Value) or not isinstance(other, Value) or other.error or x.dtype.kind != "f":
        return x
    on_grid = np.asarray(rounding(x / other.unit) * other.unit)
    low, high = extent(on_grid, "a public operand")
    return on_grid if other.scale or max(-low, high) >= 2**63 else on_grid.astype(np.int64)


def _pull_in(x: Operand, other: Operand, below: bool = True, above: bool = True) -> Operand:
    """A public number far outside the other's interval, or infinite, acts like one just outside."""
    if isinstance(x, Value) or not isinstance(other, Value) or x.dtype == bool:
        return x
    margin = 1 + (other.reach >> 50)
    low = (other.low >> other.scale) - margin if below else -math.inf
    high = (other.high >> other.scale) + margin if above else math.inf
    if x.dtype.kind == "f":
        return np.asarray(np.clip(x, low, high, dtype=np.float64))
    kind = np.iinfo(x.dtype)
    low, high = (min(max(end, kind.min), kind.max) for end in (low, high))
    return np.asarray(np.clip(x, low, high))


def _is_absent(limit: Operand, infinity: float) -> bool:
    return not isinstance(limit, Value) and bool(np.all(limit == infinity))


def _bits(party: Party, x: Operand) -> Operand:
    value = as_value(party, x)
    if value.scale or value.low < 0 or value.high > 1:
        raise TypeError("expected bits: a comparison's result, or integers with bound=(0, 1)")
    return x
