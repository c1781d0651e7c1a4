"""Lengths and angles of shared vectors."""

import math

import numpy as np

from secfl.protocols import beaver
from secfl.protocols.arithmetic import Axis, count_along, multiply, room_for_factor, total
from secfl.protocols.errors import RangeError
from secfl.protocols.ordering import maximum
from secfl.protocols.party import Party
from secfl.protocols.roots import INVERSE_SQRT, SQRT, power
from secfl.protocols.truncation import HEADROOM
from secfl.protocols.value import Operand, Value, as_value, rescale


def norm(party: Party, x: Value, axis: Axis = None, keepdims: bool = False) -> Value:
    """The Euclidean length. Squares are summed unrounded, so short vectors keep their digits."""
    squares = _squares(party, x, axis, keepdims)
    length = power(party, squares, SQRT, max(x.scale, party.codec.fraction_bits))
    return length._replace(error=length.error + math.sqrt(count_along(x, axis)) * x.error)


def normalize(party: Party, x: Operand, axis: Axis, min_norm: float) -> Value:
    """x / max(‖x‖, min_norm). Its `error` bounds the length of each vector's whole error."""
    if not 1e-20 < min_norm < 1e20:
        raise RangeError(f"min_norm must be positive, and from 1e-20 to 1e20, not {min_norm}")
    x = as_value(party, x)
    x = rescale(party, x, max(x.scale, party.codec.fraction_bits))
    squares = _squares(party, x, axis, keepdims=True)
    units = math.ceil(min_norm**2 / squares.unit)
    party.codec.check_room(0, units, squares.scale, "the square of min_norm")
    floor = as_value(party, np.asarray(units)).doubled(-squares.scale)
    least = math.sqrt(units * squares.unit)
    room = room_for_factor(party, x, 1 / least)
    floored = maximum(party, squares, floor)
    inverse = power(party, floored, INVERSE_SQRT, max(room, x.scale))
    result = multiply(party, x, inverse, x.scale)
    # Scaling a vector errs in proportion to its length, whereas roundings add up by element.
    shortest, longest = (math.sqrt(end * squares.unit) for end in (floored.low, floored.high))
    relative = (inverse.error - inverse.unit) * shortest + inverse.unit * longest
    root_d = math.sqrt(count_along(x, axis))
    error = relative + root_d * (x.unit + x.error / min_norm) + (least / min_norm - 1)
    most = 1 + relative + x.unit
    return result.within(-most, most)._replace(error=error)


def cosine_similarity(party: Party, x: Operand, y: Operand, axis: Axis, min_norm: float) -> Value:
    x, y = normalize(party, x, axis, min_norm), normalize(party, y, axis, min_norm)
    # The sum may wrap on the way, but not in the end: both vectors have length 1 at most.
    most = (1 + min(x.error, 1)) * (1 + min(y.error, 1))
    products = beaver.multiply(party, x.share, y.share).sum(axis, party.word)
    reach = math.ceil(most / (x.unit * y.unit))
    error = x.error + y.error + x.error * y.error
    cosine = Value(np.asarray(products), -reach, reach, x.scale + y.scale, error)
    return rescale(party, cosine, max(x.scale, y.scale), "this cosine")


def _squares(party: Party, x: Value, axis: Axis, keepdims: bool) -> Value:
    """The exact sum of the squares of x as it is held."""
    held = x._replace(error=0.0)
    most = count_along(x, axis) * x.reach**2
    # A root's operand needs room up to the next power of 4.
    party.codec.check_room(0, 4 * most, 2 * x.scale, "this squared length", HEADROOM)
    return total(party, multiply(party, held, held, 2 * x.scale), axis, keepdims)
