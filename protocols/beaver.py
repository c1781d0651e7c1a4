"""Products of shared ring elements (Beaver, CRYPTO 1991).

With masks a and b, and c = a * b, all in shares: open e = x - a and f = y - b, both uniform.
Then x * y = e * y + a * f + c, which each server computes on its own shares of y, a and c.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from secfl.protocols.channel import Slot
from secfl.protocols.correlations import BILINEAR, Bilinear, Mask, Triple
from secfl.protocols.cost import Cost
from secfl.protocols.jit import each, fused
from secfl.protocols.matrix import kernel_ready, ring_matmul
from secfl.protocols.party import Party
from secfl.protocols.ring import Ring, Shape, count_spans, spans

_FULL_SPEED = 256  # the inner length from which the matrix kernel runs at full speed
_MOST_AHEAD = 8  # products of `repeated_matmul` that are ordered at once


def multiply(party: Party, x: Ring, y: Ring) -> Ring:
    """Shares of x * y, with broadcasting."""
    if x.shape != y.shape:
        shape = np.broadcast_shapes(x.shape, y.shape)
        x, y = np.broadcast_to(x, shape), np.broadcast_to(y, shape)
    out = np.empty(x.shape, x.dtype)
    x, y, flat = x.ravel(), y.ravel(), out.ravel()
    for span, (a, b, c) in party.source.deal(Triple(party.bits), x.size, party.block):
        e, f = party.open_masked((x[span], a), (y[span], b))
        _combine(flat[span], e, y[span], a, f, c)
    return out


@fused
def _combine(out: Ring, e: Ring, y: Ring, a: Ring, f: Ring, c: Ring) -> None:
    for i in each(len(out)):
        out[i] = e[i] * y[i] + a[i] * f[i] + c[i]


def multiply_cost(party: Party, size: int) -> Cost:
    array = size * party.word.itemsize
    return Cost(count_spans(size, party.block), 2 * array, 2 * array, array)


class Masked(NamedTuple):
    """A value whose e = x - a has been opened. Using it again opens nothing more."""

    share: Ring
    mask: Mask
    mask_share: Ring
    opened: Ring

    def transpose(self) -> "Masked":
        return Masked(self.share.mT, self.mask.transpose(), self.mask_share.mT, self.opened.mT)

    def reshape(self, shape: Shape) -> "Masked":
        """For a mask that is not transposed, whose stream is the same in any shape."""
        share, a, e = (array.reshape(shape) for array in (self.share, self.mask_share, self.opened))
        return Masked(share, self.mask._replace(shape=shape), a, e)


def mask_once(party: Party, x: Ring, mask: Mask | None = None) -> Masked:
    mask = mask or party.source.new_mask(x.shape)
    a = party.source.share_of(mask)
    return Masked(x, mask, a, party.open_masked_large(x, a))


def masked_product(party: Party, operation: Bilinear, x: Masked, y: Masked, shape: Shape) -> Ring:
    """Shares of x * y or x @ y, with no round between the servers."""
    c = party.source.product(operation, [(x.mask, y.mask)], shape)
    return np.asarray(_cross_terms(BILINEAR[operation], x, y) + c())


def matmul(party: Party, x: Ring, y: Ring) -> Ring:
    """Shares of x @ y, for matrices or stacks of them. Each element is masked once."""
    (m, k), n = x.shape[-2:], y.shape[-1]
    if _is_tall(party, x.shape, y.shape):
        return _matmul_by_rows(party, x, y)
    if _is_tall(party, y.mT.shape, x.mT.shape):
        return _matmul_by_rows(party, y.mT, x.mT).mT
    # Both operands are cut along the inner axis. The dealer sums the slices' triples into one.
    slices = [(x[..., span], y.mT[..., span]) for span in spans(k, _width(party, x.shape, y.shape))]
    masks = [(party.source.new_mask(p.shape), party.source.new_mask(q.shape)) for p, q in slices]
    shape = (*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), m, n)
    c = party.source.product("matmul", [(a, b.transpose()) for a, b in masks], shape)
    out = np.zeros(shape, x.dtype)
    for (rows, columns), (left, right) in zip(slices, masks, strict=True):
        a, b = party.source.share_of(left), party.source.share_of(right)
        columns = kernel_ready(columns)
        e, f = party.open_masked((rows, a), (columns, b))
        x_slice, y_slice = Masked(rows, left, a, e), Masked(columns, right, b, f)
        out += _cross_terms(ring_matmul, x_slice, y_slice.transpose())
    out += c()
    return out


def repeated_matmul(party: Party, x: Ring, columns: int, times: int) -> Callable[[Ring], Ring]:
    """Gives shares of x @ y for `times` matrices y, each in one round.

    x is masked once, and one wait for the dealer serves several products.
    """
    _, x_mask, a, e = mask_once(party, x)  # x's own share is not needed again
    m, k = x.shape

    def triples() -> Iterator[tuple[Ring, Ring]]:
        """Transposed, so that each product has whole rows of b and c to itself."""
        for span in spans(times, _MOST_AHEAD):
            count = span.stop - span.start
            mask = party.source.new_mask((count * columns, k))
            c = party.source.product("matmul", [(mask, x_mask.transpose())], (count * columns, m))
            b = party.source.share_of(mask)
            yield from zip(np.split(b, count), np.split(c(), count), strict=True)

    unused = triples()

    def product(y: Ring) -> Ring:
        b, c = next(unused)
        (f,) = party.open_masked((y.T, b))
        return np.asarray(ring_matmul(e, y) + ring_matmul(a, f.T) + c.T)

    return product


def matmul_cost(party: Party, m: int, k: int, n: int) -> Cost:
    if _is_tall(party, (m, k), (k, n)) or _is_tall(party, (n, k), (k, m)):
        blocks = count_spans(max(m, n), _height(party, k))
        rounds = party.open_cost(Slot((min(m, n), k), party.word)).rounds + blocks
    else:
        rounds = count_spans(k, _width(party, (m, k), (k, n)))
    sent = (m + n) * k * party.word.itemsize
    return Cost(rounds, sent, sent, m * n * party.word.itemsize)


def twice_gram(party: Party, x: Ring) -> Ring:
    """Shares of 2 * x @ x.T, for which x is masked once and multiplied once.

    With M = e @ (x + a).T, that is M + M.T + 2 * a @ a.T.
    """
    n, d = x.shape
    slices = [x[:, span] for span in spans(d, _width(party, x.shape, x.T.shape))]
    masks = [party.source.new_mask(columns.shape) for columns in slices]
    c = party.source.product("matmul", [(a, a.transpose()) for a in masks], (n, n))
    half = np.zeros((n, n), x.dtype)
    for columns, mask in zip(slices, masks, strict=True):
        a = party.source.share_of(mask)
        (e,) = party.open_masked((columns, a))
        half += ring_matmul(e, (columns + a).T)
    half += c()
    return np.asarray(half + half.T)


def twice_gram_cost(party: Party, n: int, d: int) -> Cost:
    sent, dealt = n * d * party.word.itemsize, n * n * party.word.itemsize
    return Cost(count_spans(d, _width(party, (n, d), (d, n))), sent, sent, dealt)


def _cross_terms(times: Callable[[Ring, Ring], Ring], x: Masked, y: Masked) -> Ring:
    out = times(x.opened, y.share)
    out += times(x.mask_share, y.opened)
    return out


def _matmul_by_rows(party: Party, x: Ring, y: Ring) -> Ring:
    """A tall x passes, a block of rows at a time, by a y that is masked once."""
    (m, k), n = x.shape, y.shape[1]
    right = mask_once(party, kernel_ready(y.T)).transpose()
    blocks = list(spans(m, _height(party, k)))
    masks = [party.source.new_mask(x[rows].shape) for rows in blocks]
    orders = [party.source.product("matmul", [(a, right.mask)], (a.shape[0], n)) for a in masks]
    out = np.empty((m, n), x.dtype)
    for rows, mask, c in zip(blocks, masks, orders, strict=True):
        left = mask_once(party, x[rows], mask)
        np.add(_cross_terms(ring_matmul, left, right), c(), out=out[rows])
    return out


def _is_tall(party: Party, x: Shape, y: Shape) -> bool:
    if len(x) + len(y) > 4:
        return False
    (m, k), n = x, y[1]
    return m >= n and m > 2 * k and 0 < k <= party.block and m > _height(party, k)


def _height(party: Party, k: int) -> int:
    return 2 * party.block // k


def _width(party: Party, x: Shape, y: Shape) -> int:
    """How much of the inner axis one round covers."""
    lines = math.prod(x[:-1]) + math.prod(y[:-2]) * y[-1]
    width = max(3 * party.block // max(lines, 1), min(x[-2], y[-1], _FULL_SPEED))
    return 16 * count_spans(max(width, 1), 16)  # whole cache lines
