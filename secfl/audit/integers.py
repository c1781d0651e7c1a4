"""The referee's numbers: arrays of Python's integers, which neither round nor wrap."""

import math
from fractions import Fraction

import numpy as np

from secfl.protocols.ring import Array, Ring, Shape, word_for


def between(rng: np.random.Generator, low: int, high: int, shape: int | Shape) -> Array:
    """Random integers from low to high. A third are of every magnitude, and a third are edges."""
    size = math.prod(np.atleast_1d(shape).tolist())
    values = low + rng.integers(0, high - low, size, np.uint64, endpoint=True).astype(object)
    shifts = rng.integers(0, max(-low, high).bit_length() + 1, size).astype(object)
    edges = np.array([low, low + 1, -1, 0, 1, high - 1, high], object)
    kinds = [values, values >> shifts, rng.choice(edges, size)]
    return np.asarray(np.choose(rng.integers(0, 3, size), kinds).clip(low, high).reshape(shape))


def as_words(values: Array, bits: int) -> Ring:
    return np.asarray(np.asarray(values, object) % (1 << bits), word_for(bits))


def split(rng: np.random.Generator, words: Ring) -> tuple[Ring, Ring]:
    """Two shares of a test input. Unlike real ones, they follow from the seed."""
    first = rng.integers(0, np.iinfo(words.dtype).max, words.shape, words.dtype, endpoint=True)
    return first, np.asarray(words - first)


def fractions(floats: Array) -> Array:
    return np.asarray(np.frompyfunc(Fraction, 1, 1)(floats))


def signed(values: Array, bits: int) -> Array:
    """The integers in [-2^(bits-1), 2^(bits-1)) that equal these modulo 2^bits."""
    half = 1 << (bits - 1)
    return np.asarray((np.asarray(values).astype(object) + half) % (2 * half) - half, object)
