"""Splitting unit vectors in two by cosine distance.

The code reads as NumPy, and is: given a plain array in place of a shared one, it runs the same
steps in the clear.
"""

from typing import Any

import numpy as np

from secfl.protocols.arithmetic import multiply
from secfl.protocols.beaver import twice_gram
from secfl.protocols.comparison import is_negative
from secfl.protocols.errors import RangeError
from secfl.protocols.party import Party
from secfl.protocols.plain import as_array, extent
from secfl.protocols.ring import Array
from secfl.protocols.shared import Shared, apply, opened
from secfl.protocols.truncation import HEADROOM
from secfl.protocols.value import Value, enclose, rescale

Matrix = Any  # shared or plain

_LONGEST = 1.1  # the squared length that a "unit" row may have
_PRECISION = 29  # the most fraction bits at which two numbers near 1 can be multiplied
_NOT_UNIT = "two_means needs rows of length 1, and a row is longer. Normalize the rows first."


def two_means(
    rows: Matrix,
    *,
    min_size: int = 2,
    starts: int = 12,
    iterations: int = 6,
    open_labels: bool = False,
) -> Array:
    """Public labels, 0 or 1, for the rows of a matrix. Rows have length 1, or are zero.

    Only the final labels are opened, with row 0 always labelled 0; `open_labels` also opens
    those of every iteration, which is faster.

    1. Form the Gram matrix. A centre is a sum of rows, so nothing after this depends on d.
    2. From several starts at once, move each row to the nearer centre, a fixed number of times.
    3. Keep the start whose clusters are tightest.
    4. A side smaller than `min_size` is a few outliers. Set them aside and begin again, so that
       they join the nearer side without steering it. A side may still end up too small.
    """
    if min(min_size, starts, iterations) < 1:
        raise ValueError("min_size, starts and iterations must each be at least 1")
    gram = _gram(checked_rows(rows))
    n = len(gram)
    anchors = np.resize(np.random.default_rng(0).permutation(n), starts)  # any rows would do
    # In many dimensions a row's own part in its centre holds it there, wherever it started. So
    # most starts leave that part out at first. The others keep it, or outliers could not be found.
    leaves_out = np.arange(starts) % 3 < (2 if n > 3 else 0)
    active = np.ones((n, 1), bool)
    for passes_left in reversed(range(max(1, min(min_size, n - 2 * min_size + 1)))):
        sides = _start(gram, active, anchors, leaves_out)
        for iteration in range(iterations):
            sides = _opened("iteration_labels", sides) if open_labels else sides
            is_early = 2 * iteration + 1 < iterations
            sides = _nearer(gram, _members(sides, active), leaves_out & is_early)
        best = _tightest(gram, sides, active)
        if passes_left:
            members = _members(best, active)
            active = _bits((members * (members.sum(0) >= min_size)).sum(1))
    return np.asarray(_opened("labels", (best ^ best[0]).ravel()), np.int64)


def _start(gram: Matrix, active: Matrix, anchors: Array, leaves_out: Array) -> Matrix:
    """For each anchor row, the rows that are nearer to it than the average."""
    similarity, own = gram[:, anchors], active[anchors].T & leaves_out
    return similarity * (active.sum() - own) > (similarity * active).sum(0) - own


def _members(sides: Matrix, active: Matrix) -> Matrix:
    """Bits by row, side and start."""
    chosen = sides & active
    return np.stack([_bits(active * 1 - chosen), chosen], 1)


def _centres(gram: Matrix, members: Matrix) -> tuple[Matrix, Matrix, float]:
    """Each row's product with each centre, and the centres' squared lengths.

    A centre is its members' sum times a public power of 2, which keeps it shorter than 1.
    """
    weight = 2.0 ** -(len(gram) - 1).bit_length()
    sums = gram @ members.reshape(len(gram), -1)
    products = _within(sums.reshape(members.shape) * weight, _LONGEST)
    return products, _within((products * members).sum(0) * weight, _LONGEST), weight


def _nearer(gram: Matrix, members: Matrix, leaves_out: Array) -> Matrix:
    """Whether p1 / ‖c1‖ > p0 / ‖c0‖, found from squares and signs: no root, and no division."""
    products, squared_lengths, weight = _centres(gram, members)
    if leaves_out.any():
        products = _within(products - (members & leaves_out) * weight, _LONGEST)
    squares = _unrounded(products * squared_lengths[::-1], products)
    negative = np.stack([squares[:, 0] - squares[:, 1], -products[:, 1], products[:, 0]]) < 0
    return np.where(negative[0], negative[1], negative[2])


def _tightest(gram: Matrix, sides: Matrix, active: Matrix) -> Matrix:
    """The rows' cosines to their centres add up to the lengths of the two sums."""
    starts = sides.shape[1]
    if starts == 1:
        return sides
    _, squared_lengths, _ = _centres(gram, _members(sides, active))
    winner = np.sqrt(np.maximum(squared_lengths, 0)).sum(0).argmax()
    return _bits((sides & (winner == np.arange(starts))).sum(1, keepdims=True))


def checked_rows(rows: Matrix) -> Matrix:
    if not isinstance(rows, Shared):
        rows = as_array(rows).astype(np.float64)
        extent(rows, "the matrix")
    if rows.ndim != 2 or len(rows) < 2:
        raise ValueError(f"clustering needs a matrix of at least two rows, not shape {rows.shape}")
    return rows


def _gram(rows: Matrix) -> Matrix:
    if isinstance(rows, Shared):
        return apply("gram", _shared_gram, rows).masked()
    gram = rows @ rows.T
    if gram.diagonal().max() > _LONGEST:
        raise RangeError(_NOT_UNIT)
    return gram


def _shared_gram(party: Party, rows: Value) -> Value:
    """The rows' lengths bound it more tightly than their elements do, so they are checked.

    That opens one bit, which is 0 for any valid input.
    """
    if party.bits < 64:
        raise RangeError(
            "two_means needs ring_bits=64: it compares products of three small numbers"
        )
    scale, d = 2 * rows.scale + 1, rows.share.shape[1]
    low, high = enclose(-_LONGEST, _LONGEST, scale)
    party.codec.check_room(0, 2 * d * rows.reach**2, scale, "a row's squared length")
    party.codec.check_room(low, high, scale, "the Gram matrix", HEADROOM)
    gram = twice_gram(party, rows.share)
    too_long = is_negative(party, party.one * party.word.type(high) - gram.diagonal(), party.bits)
    any_too_long = is_negative(party, -too_long.sum(keepdims=True), 32)
    if party.open(any_too_long).item():
        raise RangeError(_NOT_UNIT)
    return rescale(party, Value(gram, low, high, scale, 0.0), _PRECISION, overwrite=True)


def _unrounded(x: Matrix, y: Matrix) -> Matrix:
    """x * y with all its digits, which weak similarities need."""
    if not isinstance(x, Shared):
        return x * y
    return apply("multiply", multiply, x, y, scale=2 * _PRECISION)


def _opened(name: str, x: Matrix) -> Matrix:
    return opened(name, x) if isinstance(x, Shared) else x


def _within(x: Matrix, bound: float) -> Matrix:
    return x.assume_range(-bound, bound) if isinstance(x, Shared) else x


def _bits(x: Matrix) -> Matrix:
    """Integers that are known to be 0 or 1."""
    return x.assume_range(0, 1) if isinstance(x, Shared) else x.astype(bool)
