"""The ring Z_2^l, whose elements are held in the narrowest unsigned word with l bits.

Arithmetic wraps at the word's width, a multiple of the modulus, so it is right in the low l bits.
Bits above those carry no meaning: whatever reads a value as a number drops them first.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ring = NDArray[Any]  # unsigned words
Shape = tuple[int, ...]
Word = np.dtype[Any]

#: Elements handled at a time, so that a step's temporaries stay in the processor's cache.
BLOCK = 1 << 16


def word_for(bits: int) -> Word:
    """The narrowest unsigned type with at least this many bits."""
    return np.min_scalar_type((1 << bits) - 1)


def to_signed(words: Ring, bits: int) -> Array:
    """Read ring elements as integers in [-2^(bits-1), 2^(bits-1))."""
    spare = 8 * words.itemsize - bits
    signed = f"i{words.itemsize}"
    if not spare:
        return words.view(signed)
    return np.asarray(np.asarray(words << spare).view(signed) >> spare)


def spans(size: int, block: int = BLOCK) -> Iterator[slice]:
    """Cut range(size) into consecutive slices of at most `block` elements."""
    for start in range(0, size, block):
        yield slice(start, min(start + block, size))


def count_spans(size: int, block: int) -> int:
    return -(-size // block)
