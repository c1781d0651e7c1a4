"""Bit slicing: w values of w bits become w planes, so one word serves w values at once."""

import numpy as np

from secfl.protocols.ring import Ring


def to_planes(values: Ring) -> Ring:
    """Bit e of planes[i, j] is bit i of values[e, j], where values has one row for each bit.

    This transposes a square of bits by swapping ever smaller blocks (Hacker's Delight, 7-3).
    """
    planes = np.array(values, order="C")
    width, words = planes.shape
    half = width // 2
    while half:
        low_halves = ((1 << width) - 1) // ((1 << half) + 1)
        blocks = planes.reshape(-1, 2, half * words)
        upper, lower = blocks[:, 0], blocks[:, 1]
        swap = upper >> half
        swap ^= lower
        swap &= low_halves
        lower ^= swap
        swap <<= half
        upper ^= swap
        half //= 2
    return planes


def from_plane(plane: Ring) -> Ring:
    """One plane as bytes, whose lowest bits lie as the values that `to_planes` reads."""
    return np.asarray(plane >> np.arange(8 * plane.itemsize, dtype=plane.dtype)[:, None], np.uint8)
