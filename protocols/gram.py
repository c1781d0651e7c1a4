"""The Gram matrix of unit rows, which is all that clustering needs of them."""

from collections.abc import Callable

import numpy as np

from secfl.protocols.beaver import repeated_matmul, twice_gram
from secfl.protocols.comparison import is_negative
from secfl.protocols.either import Matrix, halved
from secfl.protocols.errors import RangeError
from secfl.protocols.party import Party
from secfl.protocols.plain import as_array, extent
from secfl.protocols.ring import Ring
from secfl.protocols.shared import Shared, apply
from secfl.protocols.truncation import HEADROOM
from secfl.protocols.value import Value, enclose, rescale

LONGEST = 1.1  # the squared length that a "unit" row may have
PRECISION = 29  # the most fraction bits at which differences of a few units fit in 32 bits
_NOT_UNIT = "two_means needs rows of length 1, and a row is longer. Normalize the rows first."


class Gram:
    """The rows' products, halved until a sum of n of them is no larger than one was."""

    def __init__(self, rows: Matrix, uses: int) -> None:
        """`uses` is how often `times` will be called, each time with the same shape."""
        self.halvings = halvings_for(len(rows))
        if isinstance(rows, Shared):
            whole = apply("gram", _shared_gram, rows, scale=PRECISION - self.halvings)
        elif (whole := rows @ rows.T).diagonal().max() > LONGEST:
            raise RangeError(_NOT_UNIT)
        self.entries = halved(whole, self.halvings)
        self._uses = uses
        self._multiply: Callable[[Ring], Ring] | None = None

    def times(self, members: Matrix) -> Matrix:
        """For each column of bits, every row's product with the sum of the rows that it marks.

        Once it has had shared bits, only the masked matrix is kept, and `entries` is gone.
        """
        columns = members.reshape(len(members), -1)
        if not isinstance(columns, Shared):
            return (self.entries @ columns).reshape(members.shape)
        if self._multiply is None:
            apply("masked", self._mask, self.entries, width=columns.shape[1])
            del self.entries
        return apply("matmul", self._times, columns).reshape(members.shape)

    def _mask(self, party: Party, entries: Value, width: int) -> Value:
        self._multiply = repeated_matmul(party, entries.share, width, self._uses)
        return entries

    def _times(self, party: Party, columns: Value) -> Value:
        assert self._multiply
        error = len(columns.share) * 2.0**-PRECISION
        low, high = enclose(-LONGEST - error, LONGEST + error, PRECISION)
        return Value(self._multiply(columns.share), low, high, PRECISION, error)


def halvings_for(n: int) -> int:
    return (n - 1).bit_length()


def checked_rows(rows: Matrix) -> Matrix:
    if not isinstance(rows, Shared):
        rows = as_array(rows).astype(np.float64)
        extent(rows, "the matrix")
    if rows.ndim != 2 or len(rows) < 2:
        raise ValueError(f"clustering needs a matrix of at least two rows, not shape {rows.shape}")
    return rows


def _shared_gram(party: Party, rows: Value, scale: int) -> Value:
    """The rows' lengths bound it more tightly than their elements do, so they are checked.

    That opens one bit, which is 0 for rows that have length 1 even as rounded.
    """
    if party.bits < 64:
        raise RangeError(
            "two_means needs ring_bits=64: it compares products of three small numbers"
        )
    exact, (n, d) = 2 * rows.scale + 1, rows.share.shape
    low, high = enclose(-LONGEST, LONGEST, exact)
    party.codec.check_room(0, 2 * d * rows.reach**2, exact, "a row's squared length")
    party.codec.check_room(low, high, exact, "the Gram matrix", HEADROOM)
    gram = twice_gram(party, rows.share)
    too_long = is_negative(party, party.one * party.word.type(high) - gram.diagonal(), party.bits)
    any_too_long = is_negative(party, -too_long.sum(keepdims=True), 1 + halvings_for(n))
    if party.open(any_too_long).item():
        coarse = d * rows.unit**2 > LONGEST - 1
        raise RangeError(_NOT_UNIT + coarse * " If they are, use more fraction bits.")
    return rescale(party, Value(gram, low, high, exact, 0.0), scale, overwrite=True)
