"""The textbook form of two-server 2-means, kept for comparison with `two_means`."""

import numpy as np

from secfl.protocols.arithmetic import multiply
from secfl.protocols.either import Matrix
from secfl.protocols.fixed_point import quantise
from secfl.protocols.generator import Generator
from secfl.protocols.gram import checked_rows
from secfl.protocols.party import Party
from secfl.protocols.ring import Array
from secfl.protocols.shared import Shared, apply, opened
from secfl.protocols.value import Value

_MOST_ITERATIONS = 100


def two_means_as_described(rows: Matrix) -> Array:
    """Labels from random unit centres that move until no label changes. Row 0 is labelled 0.

    Server 0 sees the scalar product of every centre with every row and with itself, and both
    servers see the labels of every iteration. An unlucky start can split a real group.
    """
    rows = checked_rows(rows)
    rows = rows.masked() if isinstance(rows, Shared) else rows
    centres, labels = _random_centres(rows), np.zeros(len(rows), np.int64)
    for _ in range(_MOST_ITERATIONS):
        previous, labels = labels, _assign(rows @ centres, (centres * centres).sum(0))
        if labels.min() == labels.max():  # one centre won every row
            centres = _random_centres(rows)
        elif np.array_equal(labels, previous):
            break
        else:
            members = np.stack([1 - labels, labels], 1)
            centres = rows.T @ (members / members.sum(0))
    return np.asarray(labels ^ labels[0])


def _random_centres(rows: Matrix) -> Matrix:
    """Two columns of length 1: server 1's, with server 0's random signs.

    They are independent of what server 0 drew, or the products that it sees would be projections
    of the rows on something that it knows.
    """
    directions = Generator().normal((rows.shape[1], 2))
    directions /= np.linalg.norm(directions, axis=0)
    if not isinstance(rows, Shared):
        return directions

    def signed(party: Party, _: Value) -> Value:
        scale, index = party.codec.fraction_bits, party.index
        signs = quantise(np.sign(directions) * (index == 0), 0, party.word)
        columns = quantise(directions * (index == 1), scale, party.word)
        return multiply(
            party, Value(signs, -1, 1, 0, 0), Value(columns, -1 << scale, 1 << scale, scale, 0)
        )

    return apply("random_centres", signed, rows)


def _assign(products: Matrix, squared_lengths: Matrix) -> Array:
    if not isinstance(products, Shared):
        return _nearer(products, squared_lengths)
    seen = [opened("scalar_products", x, to=0) for x in (products, squared_lengths)]

    def decided_by_server_0(party: Party, _: Value) -> Value:
        labels = _nearer(*seen) if party.index == 0 else np.zeros(len(products))
        return Value(labels.astype(party.word), 0, 1, 0, 0)

    return np.asarray(opened("iteration_labels", apply("assign", decided_by_server_0, products)))


def _nearer(products: Array, squared_lengths: Array) -> Array:
    lengths = np.sqrt(np.maximum(squared_lengths, 0))
    return np.asarray(products[:, 1] * lengths[0] > products[:, 0] * lengths[1], np.int64)
