"""Additive secret sharing between two parties."""

import numpy as np

from secfl.protocols.generator import Generator
from secfl.protocols.ring import Ring


def share(words: Ring) -> tuple[Ring, Ring]:
    """Split ring elements into two shares, each of them uniform on its own."""
    words = _ring_elements(words)
    first = Generator().words(words.shape, words.dtype)
    return first, np.asarray(words - first)


def reconstruct(first: Ring, second: Ring) -> Ring:
    first, second = _ring_elements(first), _ring_elements(second)
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        raise ValueError(
            f"these are not two shares of one array: {first.dtype} of shape {first.shape}, "
            f"and {second.dtype} of shape {second.shape}"
        )
    return np.asarray(first + second)


def _ring_elements(words: Ring) -> Ring:
    words = np.asarray(words)
    if words.dtype.kind != "u":
        raise TypeError(f"expected unsigned words from FixedPoint.encode, not {words.dtype}")
    return words.astype(words.dtype.newbyteorder("="), copy=False)
