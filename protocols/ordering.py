"""Comparisons of fixed-point values, and what is built from them.

A comparison is exact on the numbers as they are held, so its bits carry no error.
"""

import numpy as np

from secfl.protocols import beaver
from secfl.protocols.arithmetic import add, multiply, negate, subtract
from secfl.protocols.comparison import is_negative
from secfl.protocols.party import Party
from secfl.protocols.ring import Array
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
    difference = _difference(party, x, y)
    both_ways = [difference, negate(party, difference)]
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
    x, y = align(party, [x, y])
    return where(party, less(party, x, y), y, x)._replace(low=max(x.low, y.low))


def minimum(party: Party, x: Operand, y: Operand) -> Value:
    x, y = align(party, [x, y])
    return where(party, less(party, x, y), x, y)._replace(high=min(x.high, y.high))


def relu(party: Party, x: Value) -> Value:
    return maximum(party, x, _ZERO)


def absolute(party: Party, x: Value) -> Value:
    result = where(party, _is_negative(party, x), negate(party, x), x)
    return result._replace(low=max(x.low, -x.high, 0))


def clip(party: Party, x: Value, low: Operand, high: Operand) -> Value:
    """As in NumPy, the upper limit wins where the two cross."""
    if not _is_absent(low, -np.inf):
        x = maximum(party, x, low)
    if not _is_absent(high, np.inf):
        x = minimum(party, x, high)
    return x


def extreme(
    party: Party, x: Value, axis: int | None, keepdims: bool, largest: bool, position: bool
) -> Value:
    """The largest or smallest element along an axis, or its first position, by a tournament."""
    values = x.holding(x.share.reshape(-1) if axis is None else np.moveaxis(x.share, axis, 0))
    count, *rest = values.share.shape
    if not count:
        raise ValueError("there is no largest or smallest among no elements")
    tracked = [values]
    if position:
        places = np.arange(count).reshape(count, *[1] * len(rest))
        first = as_value(party, places)
        tracked.append(first.holding(np.broadcast_to(first.share, values.share.shape)))
    while count > 1:
        paired = count - count % 2
        earlier = np.array([v.share[0:paired:2] for v in tracked])
        later = np.array([v.share[1:paired:2] for v in tracked])
        later_wins = (less if largest else greater)(
            party, x.holding(earlier[0]), x.holding(later[0])
        )
        winners = earlier + beaver.multiply(party, later_wins.share, later - earlier)
        tracked = [
            v.holding(np.concatenate([winner, v.share[paired:]]))
            for v, winner in zip(tracked, winners, strict=True)
        ]
        count -= count // 2
    share = tracked[-1].share[0, ...]
    if keepdims:
        share = np.expand_dims(share, tuple(range(x.share.ndim)) if axis is None else axis)
    return tracked[-1].holding(share)


def _is_negative(party: Party, x: Value) -> Value:
    if x.low >= 0 or x.high < 0:
        return as_value(party, np.full(x.share.shape, x.high < 0))._replace(
            low=int(x.high < 0), high=int(x.high < 0)
        )
    bits = 1 + max(-x.low - 1, x.high).bit_length()
    return Value(is_negative(party, x.share, bits), 0, 1, 0, 0.0)


def _difference(party: Party, x: Operand, y: Operand) -> Value:
    """Has the sign of x - y."""
    if isinstance(x, Value) and not isinstance(y, Value):
        y = _pull_in(y, x)
    elif isinstance(y, Value) and not isinstance(x, Value):
        x = _pull_in(x, y)
    return subtract(party, x, y)


def _pull_in(public: Array, x: Value) -> Array:
    """A threshold far outside x's interval, infinity included, acts like one just outside it."""
    margin = 1 + (x.reach >> 50)
    low, high = (x.low >> x.scale) - margin, (x.high >> x.scale) + margin
    if public.dtype.kind != "f":
        return public if public.dtype == bool else np.asarray(np.clip(public, low, high))
    return np.asarray(np.clip(public, low, high, dtype=np.float64))


def _is_absent(limit: Operand, infinity: float) -> bool:
    return not isinstance(limit, Value) and bool(np.all(limit == infinity))


def _bits(party: Party, x: Operand) -> Operand:
    value = as_value(party, x)
    if value.scale or value.low < 0 or value.high > 1:
        raise TypeError("expected bits: a comparison's result, or integers with bound=(0, 1)")
    return x
