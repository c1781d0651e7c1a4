"""Reciprocals, square roots and quotients, accurate over the whole declared range.

1. Compare x with the powers of 4 in its interval, to find in shares the j with
   4^(j-1) <= x < 4^j.
2. Multiply x by a shared power of 4, which gives u = x / 4^j in [1/4, 1).
3. Newton's iteration gives y = 1 / sqrt(u). Then sqrt(u) = u * y, and 1 / u = y * y.
4. Multiply by the shared power of 2 that undoes step 2.
"""

import math
from collections.abc import Sequence

import numpy as np

from secfl.protocols import beaver
from secfl.protocols.arithmetic import multiply, negate, room_for_factor, subtract
from secfl.protocols.errors import RangeError
from secfl.protocols.ordering import less
from secfl.protocols.party import Party
from secfl.protocols.ring import Ring, spans
from secfl.protocols.truncation import HEADROOM
from secfl.protocols.value import Operand, Value, as_value, enclose, rescale

RECIPROCAL, INVERSE_SQRT, SQRT = -1.0, -0.5, 0.5
_NAMES = {RECIPROCAL: "reciprocal", INVERSE_SQRT: "inverse square root", SQRT: "square root"}

#: This line is within 9% of 1 / sqrt(u) on [1/4, 1].
_INTERCEPT, _SLOPE_IN_64THS, _FIRST_ERROR = 2.13, 78, 0.09
_INTEGER_BITS = 3  # Newton's intermediate values stay below 8
_GUARD_BITS = 3  # a result may count as zero once its power of 2 is this far below one unit
_FEWEST_BITS = 8


def power(party: Party, x: Value, exponent: float, scale: int | None = None) -> Value:
    """x ** exponent, for the exponents -1, -1/2 and 1/2."""
    scale = max(x.scale, party.codec.fraction_bits) if scale is None else scale
    if exponent == RECIPROCAL and x.high < 0:
        return negate(party, power(party, negate(party, x), exponent, scale))
    _check_domain(x, exponent)
    x, digits = _in_base_4(party, x)
    what = f"this {_NAMES[exponent]}"
    least, most = sorted((end * x.unit) ** exponent for end in (x.low, x.high))
    party.codec.check_room(*enclose(least, 2 * most, scale), scale, what, HEADROOM)

    # In units of the result, x ** exponent is u ** exponent times 2 to these powers.
    powers = {j: round(exponent * (2 * j - x.scale)) + scale for j in digits if j} or {0: 0}
    guard = min(_GUARD_BITS, -min(powers.values()))
    factors = [int(2 ** (powers[j] + guard)) if j else 0 for j in digits]
    working = _working_bits(party)
    final = min(working, _room(party) - max(factors).bit_length())
    if final < _FEWEST_BITS:
        raise RangeError(
            f"{what} spans too many magnitudes for a ring of {party.bits} bits. "
            "Declare tighter bounds, or use fewer fraction bits or a wider ring."
        )

    flat, out = x.share.ravel(), np.empty(x.share.size, party.word)
    for span in spans(flat.size, party.block):
        u, factor = _normalize(party, x.holding(flat[span]), digits, factors, working)
        y = _inverse_sqrt(party, u)
        if exponent != INVERSE_SQRT:
            y = multiply(party, y, u if exponent == SQRT else y)
        undo = Value(factor, 0, max(factors), scale + guard, 0.0)
        out[span] = multiply(party, rescale(party, y, final), undo, scale).share

    relative, unit = relative_error(working, final), 2.0**-scale
    low, high = enclose(least * (1 - relative), most * (1 + relative), scale)
    error = unit + relative * most + _sensitivity(x, exponent)
    return Value(out.reshape(x.share.shape), max(low - 1, 0), high + 1, scale, error)


def relative_error(working: int, final: int) -> float:
    """Newton's rounding and remainder, and the cut to `final` bits of a number above 1/2."""
    return 2.0 ** (4 - working) + 2.0 ** (1 - final)


def raised(party: Party, x: Value, exponent: float) -> Value:
    """x ** exponent, for whole exponents and ±1/2."""
    if exponent in _NAMES:
        return power(party, x, exponent)
    if exponent < 0:
        return raised(party, power(party, x, RECIPROCAL), -exponent)
    if exponent <= 1:
        return (
            x if exponent else rescale(party, as_value(party, np.ones(x.share.shape, int)), x.scale)
        )
    half = raised(party, x, exponent // 2)
    square = multiply(party, half, half)
    return multiply(party, square, x) if exponent % 2 else square


def divide(party: Party, x: Operand, y: Operand) -> Value:
    if not isinstance(y, Value):
        if not np.all(y):
            raise RangeError("division by zero")
        with np.errstate(over="ignore"):  # the product refuses an infinite factor
            return multiply(party, x, np.asarray(np.divide(1, y, dtype=np.float64)))
    x = as_value(party, x, y.scale)
    scale = max(x.scale, y.scale, party.codec.fraction_bits)
    _check_domain(y, RECIPROCAL)
    # The reciprocal gets enough bits that x magnifies its rounding to under one unit, room
    # permitting, and never fewer than the result has.
    peak = 1 / (min(abs(y.low), abs(y.high)) * y.unit)
    room = room_for_factor(party, x, peak)
    wanted = scale + x.reach.bit_length() - x.scale
    fine = max(scale, min(room, wanted))
    reach = x.reach * math.ceil(peak * 2**fine)
    party.codec.check_room(-reach, reach, x.scale + fine, "this quotient", HEADROOM)
    bits = _balanced_bits(party, y, room + x.scale - scale, fine)
    if bits and wanted > fine + _GUARD_BITS:
        return _balanced_quotient(party, x, y, scale, bits)
    return multiply(party, x, power(party, y, RECIPROCAL, fine), scale)


def _balanced_bits(party: Party, y: Value, room: int, fine: int) -> int:
    """The fraction bits of 1 / u in `_balanced_quotient`, or 0 where that is no better.

    A factor of the largest quotient has `room` bits, and 1 / y itself would have `fine`.
    """
    least, most = sorted(abs(end) * y.unit for end in (y.low, y.high))
    bits = min(room - 1, _working_bits(party))
    fits = bits >= _FEWEST_BITS and math.sqrt(most / least) <= 2.0**room
    # Relative to the quotient, 1 / y errs by up to most / 2^fine, and 1 / u by 4 / 2^bits.
    return bits if fits and most / 2.0**fine > 4 / 2.0**bits else 0


def _balanced_quotient(party: Party, x: Value, y: Value, scale: int, bits: int) -> Value:
    """(x / 4^j) / u, where y = 4^j * u as in steps 1 and 2. A large y's reciprocal has few digits.

    It takes two more products. It errs by 13 units, and by about 2^-bits of the result.
    """
    if y.high < 0:
        x, y = negate(party, x), negate(party, y)
    (y, digits), shape = _in_base_4(party, y), y.share.shape
    factors, working = [2 ** (digits[-1] - j) for j in digits], _working_bits(party)
    flat, (u, factor) = y.share.ravel(), np.empty((2, y.share.size), party.word)
    for span in spans(flat.size, party.block):
        part, factor[span] = _normalize(party, y.holding(flat[span]), digits, factors, working)
        u[span] = part.share
    # The least j is public. The rest of 4^-j goes in two halves, for each of which there is room.
    half = Value(factor.reshape(shape), 1, factors[0], len(digits) - 1, 0.0)
    small = rescale(party, x.doubled(y.scale - 2 * digits[0]), scale)
    small = multiply(party, multiply(party, small, half, scale), half, scale)
    mantissa = Value(u.reshape(shape), 1 << working - 2, 1 << working, working, 2.0**-working)
    inverse = power(party, mantissa, RECIPROCAL, bits)
    result = multiply(party, small, inverse, scale)
    ends = [a * x.unit / (b * y.unit) for a in (x.low, x.high) for b in (y.low, y.high)]
    error = result.error + x.reach * x.unit * _sensitivity(y, RECIPROCAL)
    return result.within(min(ends) - result.error, max(ends) + result.error)._replace(error=error)


def _in_base_4(party: Party, x: Value) -> tuple[Value, range]:
    """x at a scale at which a power of 4 has a whole root, and how many digits it may have."""
    x = rescale(party, x, x.scale + x.scale % 2)
    party.codec.check_room(0, 4 ** _digits(x.high) - 1, x.scale, "this operand", HEADROOM)
    return x, range(_digits(x.low), _digits(x.high) + 1)


def _room(party: Party) -> int:
    """Fraction bits for the two factors of a product in Newton's iteration."""
    return party.bits - 1 - HEADROOM - _INTEGER_BITS


def _working_bits(party: Party) -> int:
    return _room(party) // 2


def _normalize(
    party: Party, x: Value, digits: range, factors: Sequence[int], working: int
) -> tuple[Value, Ring]:
    """u, and shares of the factor listed for x's number of digits. Zero is treated as 1/4."""
    top = max(digits[-1], 1)
    thresholds = np.array([4**j for j in digits[:-1]], np.int64)[:, None]
    below = less(party, x.doubled(x.scale), thresholds).share

    def look_up(table: Sequence[int]) -> Ring:
        entries = np.array(table, party.word)
        steps = entries[:-1] - entries[1:]
        return np.asarray(np.einsum("j,jn->n", steps, below) + party.one * entries[-1])

    u = beaver.multiply(party, x.share, look_up([4 ** (top - j) if j else 0 for j in digits]))
    u += look_up([0 if j else 4 ** (top - 1) for j in digits])
    exact = Value(u, 4 ** (top - 1), 4**top - 1, 2 * top, 0.0)
    return rescale(party, exact, working), look_up(factors)


def _inverse_sqrt(party: Party, u: Value) -> Value:
    """y ← y * (3 - u * y * y) / 2, which squares the relative error."""
    slope = rescale(party, multiply(party, u, np.asarray(_SLOPE_IN_64THS)).doubled(-6), u.scale)
    intercept = as_value(party, np.asarray(round(_INTERCEPT / u.unit))).doubled(-u.scale)
    y = subtract(party, intercept, slope)
    remainder = _FIRST_ERROR
    while remainder > u.unit:
        y = y.within(0, 2.2)
        three_less = subtract(party, np.asarray(3), multiply(party, multiply(party, u, y), y))
        y = multiply(party, y, three_less.doubled(-1), u.scale)
        remainder = 1.5 * remainder**2 + 0.5 * remainder**3
    return y.within(0, 2.2)


def _digits(units: int) -> int:
    """In base 4."""
    return (units.bit_length() + 1) // 2


def _check_domain(x: Value, exponent: float) -> None:
    if x.low > 0 or (exponent == SQRT and x.low == 0) or (exponent == RECIPROCAL and x.high < 0):
        return
    trouble = "zero" if exponent == RECIPROCAL or x.low == 0 else "negative"
    raise RangeError(
        f"the {_NAMES[exponent]} of a value in [{x.low * x.unit:.6g}, {x.high * x.unit:.6g}] is "
        f"undefined: it may be {trouble}. Declare a bound=(low, high) with low of at least "
        f"{0 if exponent == SQRT else x.unit:.3g}, or apply clip or assume_range first."
    )


def _sensitivity(x: Value, exponent: float) -> float:
    """The most that x's own error can change the result: its slope is steepest at the low end."""
    steepest = abs(exponent) * (x.low * x.unit) ** (exponent - 1) if x.low else math.inf
    linear = steepest * x.error if x.error else 0.0
    return min(linear, math.sqrt(x.error)) if exponent == SQRT else linear
