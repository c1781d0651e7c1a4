"""Plaintext as it enters: conversion to NumPy, and the check against a declared bound."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from secfl.protocols.errors import RangeError
from secfl.protocols.ring import Array, spans

#: `1.0` is short for `(-1.0, 1.0)`.
Bound = float | Sequence[float]


def as_array(values: Any) -> Array:
    """Real numbers from a scalar, a list, a NumPy array or a torch tensor."""
    if hasattr(values, "detach"):  # a tensor, recognised without loading torch
        values = values.detach().cpu()
        if str(values.dtype) == "torch.bfloat16":  # NumPy has no such type
            values = values.float()
        values = values.numpy()
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise TypeError("this array has masked entries: fill or drop them first")
    array = np.asarray(values)
    if array.dtype == object and all(isinstance(item, Real) for item in array.flat):
        # Fractions, or integers of over 64 bits. Those beyond floats become infinite.
        array = np.vectorize(
            lambda n: n if -1e308 < n < 1e308 else (n > 0 or -1) * math.inf, [np.float64]
        )(array)
    if array.dtype.kind not in "biuf":
        found = array.dtype if isinstance(values, np.ndarray) else type(values).__name__
        raise TypeError(f"expected real numbers, not {found}")
    return array.astype(np.float64) if array.itemsize > 8 else array


def as_interval(bound: Bound) -> tuple[float, float]:
    ends = as_array(bound)
    if ends.shape not in ((), (2,)):
        raise RangeError("a bound is one number, or a pair (low, high)")
    low, high = ends.tolist() if ends.ndim else (-ends.item(), ends.item())
    if not -math.inf < low < high < math.inf:
        raise RangeError(f"a bound must be finite, and positive or a rising pair, not {bound}")
    return low, high


def extent(values: Array, what: str) -> tuple[float, float]:
    """The smallest and largest of some finite values, as exact Python numbers."""
    if values.size <= 1:
        ends = [values.item() if values.size else 0]
    else:
        flat = values.ravel("K")
        blocks = (flat[span] for span in spans(flat.size, 1 << 17))
        ends = [end.item() for block in blocks for end in (block.min(), block.max())]
    if not all(map(math.isfinite, ends)):
        raise RangeError(f"{what} holds NaN or infinity")
    return min(ends), max(ends)


def check_within(values: Array, low: float, high: float, what: str) -> None:
    smallest, largest = extent(values, what)
    if values.size and not low <= smallest <= largest <= high:
        raise RangeError(
            f"{what} has a value outside its declared bound [{low:.10g}, {high:.10g}]. "
            "Declare a wider bound, or clip the values first."
        )
