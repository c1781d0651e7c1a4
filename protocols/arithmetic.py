"""Sums and products of fixed-point values. Each checks its range before anything is sent."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from secfl.protocols import beaver
from secfl.protocols.correlations import BILINEAR, Bilinear
from secfl.protocols.fixed_point import quantise, scaled
from secfl.protocols.party import Party
from secfl.protocols.plain import extent
from secfl.protocols.ring import Array, Ring, Shape
from secfl.protocols.truncation import HEADROOM
from secfl.protocols.value import Operand, Value, align, enclose, rescale

Axis = int | tuple[int, ...] | None

#: The relative error allowed for work on public numbers in floating point.
FLOAT_ERROR = 2.0**-51


def add(party: Party, x: Operand, y: Operand) -> Value:
    x, y = align(party, [x, y])
    low, high = x.low + y.low, x.high + y.high
    party.codec.check_room(low, high, x.scale, "this sum")
    return Value(np.asarray(x.share + y.share), low, high, x.scale, x.error + y.error)


def subtract(party: Party, x: Operand, y: Operand) -> Value:
    x, y = align(party, [x, y])
    low, high = x.low - y.high, x.high - y.low
    party.codec.check_room(low, high, x.scale, "this difference")
    return Value(np.asarray(x.share - y.share), low, high, x.scale, x.error + y.error)


def negate(party: Party, x: Value) -> Value:
    party.codec.check_room(-x.high, -x.low, x.scale, "this negation")
    return Value(np.asarray(-x.share), -x.high, -x.low, x.scale, x.error)


def total(party: Party, x: Value, axis: Axis = None, keepdims: bool = False) -> Value:
    words: Any = x.share  # newer NumPy's types allow only a literal `keepdims`
    share = np.asarray(words.sum(axis, party.word, keepdims=keepdims))
    terms = count_along(x, axis)
    low, high = terms * x.low, terms * x.high
    party.codec.check_room(low, high, x.scale, f"this sum of {terms:,} terms")
    return Value(share, low, high, x.scale, terms * x.error)


def mean(party: Party, x: Value, axis: Axis = None, keepdims: bool = False) -> Value:
    if not (terms := count_along(x, axis)):
        raise ValueError("the mean of no elements is undefined")
    return multiply(party, total(party, x, axis, keepdims), np.asarray(1 / terms))


def axes_of(axis: Axis, ndim: int) -> tuple[int, ...]:
    """Counted from the end, so that they survive broadcasting."""
    return tuple(
        a - ndim for a in (range(ndim) if axis is None else normalize_axis_tuple(axis, ndim))
    )


def count_along(x: Value, axis: Axis) -> int:
    return math.prod(x.share.shape[a] for a in axes_of(axis, x.share.ndim))


def multiply(party: Party, x: Operand, y: Operand, scale: int | None = None) -> Value:
    """x * y, by default at the finer of the operands' scales."""
    return _product(party, "multiply", x, y, scale)


def matmul(party: Party, x: Operand, y: Operand) -> Value:
    """x @ y by NumPy's rules: a vector counts as a row on the left, and a column on the right."""
    left, right = _shape(x), _shape(y)
    if not left or not right or left[-1] != right[-min(2, len(right))]:
        raise ValueError(f"matmul: shapes {left} and {right} do not share an inner axis")
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    shape = batch + left[-2:-1] + (right[-1:] if len(right) > 1 else ())
    if len(left) == 1:
        x = _reshaped(x, (1, *left))
    elif len(left) > 2 >= len(right):  # one tall product is faster than a stack of small ones
        x = _reshaped(x, (math.prod(left[:-1]), left[-1]))
    if len(right) == 1:
        y = _reshaped(y, (*right, 1))
    result = _product(party, "matmul", x, y, None)
    return result.holding(result.share.reshape(shape))


def mask(party: Party, x: Value) -> Value:
    """Open x minus a mask now, so that no later product with x opens anything of it."""
    if x.masked or not x.share.ndim:
        return x
    return x._replace(masked=beaver.mask_once(party, x.share))


def room_for_factor(party: Party, x: Value, peak: float) -> int:
    """The most fraction bits that a factor of up to `peak` can have in a product with x.

    One bit is left for what rounding the factor adds.
    """
    return party.bits - 2 - HEADROOM - x.reach.bit_length() - math.frexp(peak)[1]


def _product(party: Party, operation: Bilinear, x: Operand, y: Operand, scale: int | None) -> Value:
    if not isinstance(y, Value):
        assert isinstance(x, Value)
        return _public_product(party, operation, x, y, "right")
    if not isinstance(x, Value):
        return _public_product(party, operation, y, x, "left")
    scale = max(x.scale, y.scale) if scale is None else scale
    terms, what = _terms(operation, x.share.shape[-1:])
    low, high = _corners(x.low, x.high, y.low, y.high)
    low, high = terms * (max(low, 0) if x is y and operation == "multiply" else low), terms * high
    _check_product(party, low, high, x.scale + y.scale, scale, what)
    error = terms * (x.reach * x.unit * y.error + y.reach * y.unit * x.error)
    exact = Value(_beaver(party, operation, x, y), low, high, x.scale + y.scale, error)
    return rescale(party, exact, scale, overwrite=True)


def _beaver(party: Party, operation: Bilinear, x: Value, y: Value) -> Ring:
    left, right = x.share.shape, y.share.shape
    if not ((x.masked or y.masked) and left and right):
        fresh = beaver.multiply if operation == "multiply" else beaver.matmul
        return fresh(party, x.share, y.share)
    if operation == "multiply":
        shape = np.broadcast_shapes(left, right)
    else:
        shape = (*np.broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1])
    first, second = (v.masked or beaver.mask_once(party, v.share) for v in (x, y))
    return beaver.masked_product(party, operation, first, second, shape)


def _public_product(
    party: Party, operation: Bilinear, x: Value, c: Array, side: Literal["left", "right"]
) -> Value:
    """x times a public c, which is encoded with as many bits as matter, room permitting."""
    inner_axis = -1 if side == "left" else -2
    terms, what = _terms(operation, c.shape[inner_axis:])
    least, most = extent(c, "a public operand")
    peak = max(-least, most)
    gain = peak  # the most by which the product can magnify x
    if operation == "matmul" and peak < 2.0**64:  # a larger one is refused below
        column_sums = np.abs(c, dtype=np.float64).sum(inner_axis)
        gain = column_sums.max(initial=0).item() * (1 + (terms + 1) * FLOAT_ERROR)

    scale, bits, spare = x.scale, 0, 0
    if c.dtype.kind == "f":
        scale = max(x.scale, party.codec.fraction_bits)
        bits, spare = _precision(party, x, c, peak, gain, terms)
    reach = -(-x.reach >> spare)
    rounding = 0 if _is_exact(c, bits) else terms
    limit = reach * (math.ceil(scaled(gain, bits)) + rounding)
    low, high = _corners(x.low >> spare, -(-x.high >> spare), *enclose(least, most, bits))
    low, high = max(terms * low, -limit), min(terms * high, limit)
    _check_product(party, low, high, x.scale - spare + bits, scale, what)

    x = rescale(party, x, x.scale - spare)
    words = quantise(c, bits, party.word) if reach else np.zeros(c.shape, party.word)
    times: Callable[[Ring, Ring], Ring] = BILINEAR[operation]
    share = np.asarray(times(words, x.share) if side == "left" else times(x.share, words))
    error = gain * x.error
    if c.dtype.kind == "f":
        error += reach * x.unit * (rounding * 2.0 ** -(bits + 1) + gain * FLOAT_ERROR)
    return rescale(party, Value(share, low, high, x.scale + bits, error), scale, overwrite=True)


def _precision(
    party: Party, x: Value, c: Array, peak: float, gain: float, terms: int
) -> tuple[int, int]:
    """Fraction bits for a public factor, and low bits of x to drop first to make room for them.

    The product must fit: (reach >> spare) * gain * 2^bits < 2^(l-2). Within that, c gets at least
    as many significant bits as the session has fraction bits.

    A small factor, such as the 1/n of a mean, would lose its digits beside a large x. It also
    makes as many of x's low bits irrelevant as it has leading zeros.
    """
    zeros = max(0, -math.frexp(peak)[1])
    all_bits = 53 + zeros  # with which c is as exact as a float64
    if c.size == 1:
        all_bits = float(c.item()).as_integer_ratio()[1].bit_length() - 1
    wanted = min(party.codec.fraction_bits + zeros, all_bits)
    room = room_for_factor(party, x, gain)
    spare = 0 if room >= wanted else min(zeros, x.reach.bit_length())
    # With these, rounding c moves the result by an eighth of a unit. More would only cost bytes.
    ample = (terms * x.reach).bit_length() + max(0, party.codec.fraction_bits - x.scale) + 2
    return max(wanted, min(room + spare, all_bits, ample)), spare


def _is_exact(c: Array, bits: int) -> bool:
    return c.dtype.kind != "f" or (c.size == 1 and scaled(float(c.item()), bits) % 1 == 0)


def _check_product(party: Party, low: int, high: int, scale: int, final: int, what: str) -> None:
    if final < scale:
        party.codec.check_room(low, high, scale, what, HEADROOM)
    else:
        party.codec.check_room(low << (final - scale), high << (final - scale), final, what)


def _terms(operation: Bilinear, inner: Shape) -> tuple[int, str]:
    if operation == "multiply":
        return 1, "this product"
    return inner[0], f"this dot product of {inner[0]:,} terms"


def _corners(a: int, b: int, c: int, d: int) -> tuple[int, int]:
    """The range of products of [a, b] and [c, d]."""
    corners = a * c, a * d, b * c, b * d
    return min(corners), max(corners)


def _shape(x: Operand) -> Shape:
    return x.share.shape if isinstance(x, Value) else x.shape


def _reshaped(x: Operand, shape: Shape) -> Operand:
    if not isinstance(x, Value):
        return x.reshape(shape)
    masked = x.masked.reshape(shape) if x.masked and not x.masked.mask.transposed else None
    return x._replace(share=x.share.reshape(shape), masked=masked)
