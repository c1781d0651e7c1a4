"""The protocols on ring elements, against Python's integers."""

import random

import numpy as np
import pytest

from secfl.protocols import beaver
from secfl.protocols.comparison import is_negative
from secfl.protocols.truncation import truncate

WIDTHS = [8, 17, 32, 64]


def integers(shape, bits):
    """The extremes of a signed width, then random values."""
    limit, source = 2 ** (bits - 1), random.Random(bits + int(np.sum(shape)))
    values = [-limit, limit - 1, 0, -1][: np.prod(shape)]
    values += [source.randrange(-limit, limit) for _ in range(np.prod(shape) - len(values))]
    return np.array(values, object).reshape(shape)


def wrapped(values, bits):
    return (values + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.parametrize("size", [1, 77, 20_001])  # from the pool, and in several blocks
def test_products_wrap_like_integers(in_ring, bits, size):
    x, y = integers(size, bits), integers(size, bits)[::-1]
    assert np.array_equal(in_ring(beaver.multiply, bits, x, y, block=8192), wrapped(x * y, bits))


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 3000), (3000, 1)),
        ((3, 5), (5, 7)),
        ((67, 45), (45, 43)),
        ((2000, 40), (40, 1)),
        ((2, 9), (9, 1500)),
        ((3, 41, 40), (1, 40, 41)),
    ],
)
def test_matrix_products_wrap_like_integers(in_ring, bits, left, right):
    x, y = integers(left, bits), integers(right, bits)
    expected = wrapped(x @ y, bits)
    for block in (256, 65536):
        assert np.array_equal(in_ring(beaver.matmul, bits, x, y, block=block), expected)


@pytest.mark.parametrize("bits", WIDTHS)
def test_the_gram_matrix_wraps_like_integers(in_ring, bits):
    x = integers((21, 700), bits)
    assert np.array_equal(
        in_ring(beaver.twice_gram, bits, x, block=2048), wrapped(2 * x @ x.T, bits)
    )


@pytest.mark.parametrize("bits", WIDTHS)
def test_truncation_errs_by_less_than_one_unit_at_the_range_limits(in_ring, bits):
    limit = 2 ** (bits - 2) - 1
    x = np.concatenate(
        [[limit, -limit, 0, 1, -1] * 40, np.maximum(integers(5000, bits - 1), -limit)]
    )
    for shift in {1, 3, bits // 2 - 1, bits // 2, bits - 2}:
        result = in_ring(
            lambda party, z, shift=shift: truncate(party, z, shift), bits, x, block=512
        )
        assert np.abs((result << shift) - x).max() < 2**shift


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.parametrize("size", [1, 65, 9001])
def test_signs_are_exact_at_every_width(in_ring, bits, size):
    for used in {used for used in (1, 2, 8, 9, 16, 17, 23, 33, 47, 57, bits) if used <= bits}:
        x = integers(size, used)
        signs = in_ring(lambda p, z, used=used: is_negative(p, z, used), bits, x, block=2048)
        assert np.array_equal(signs, x < 0)
