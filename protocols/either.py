"""Steps that steer a shared array's precision and range. On a plain array they are just NumPy."""

from typing import Any

import numpy as np

from secfl.protocols.arithmetic import multiply
from secfl.protocols.shared import Shared, apply, opened

Matrix = Any  # shared or plain


def unrounded(x: Matrix, y: Matrix) -> Matrix:
    """x * y with all its digits, which saves the round of a truncation."""
    if not (isinstance(x, Shared) and isinstance(y, Shared)):
        return x * y
    return apply("multiply", multiply, x, y, scale=x.fraction_bits + y.fraction_bits)


def rounded(x: Matrix, fraction_bits: int) -> Matrix:
    return x.with_precision(fraction_bits) if isinstance(x, Shared) else x


def halved(x: Matrix, times: int) -> Matrix:
    """x / 2^times, which changes only a shared array's unit."""
    if not isinstance(x, Shared):
        return x * 2.0**-times
    return apply("halve", lambda _, value, times: value.doubled(-times), x, times=times)


def within(x: Matrix, low: float, high: float) -> Matrix:
    return x.assume_range(low, high) if isinstance(x, Shared) else x


def bits(x: Matrix) -> Matrix:
    """Integers that are known to be 0 or 1."""
    return x.assume_range(0, 1) if isinstance(x, Shared) else np.asarray(x, bool)


def public(name: str, x: Matrix) -> Matrix:
    return opened(name, x) if isinstance(x, Shared) else x
