"""Matrix products of ring elements, for which there is no BLAS."""

import numpy as np

from secfl.protocols.jit import Demand, compiled
from secfl.protocols.memory import CACHE_LINE, allocate
from secfl.protocols.ring import Ring

_MULTIPLICATIONS = Demand(smallest=1 << 14, enough=1 << 24)
_ROWS_IN_CACHE = 64
_LONG_ROW = 32  # elements, from which vector instructions pay
_REUSED = 8  # times that a row must be read for an aligned copy of it to pay


def ring_matmul(a: Ring, b: Ring) -> Ring:
    """a @ b for matrices, or stacks of them. Fastest when b is a transposed view."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    if m < n and m < 4:  # the kernel's tile is tall
        return ring_matmul(b.mT, a.mT).mT
    by_rows = a.strides[-1] == a.itemsize and k >= _LONG_ROW
    if m < 4 or (n == 1 and not by_rows) or not _MULTIPLICATIONS.justifies(m * k * n):
        return np.asarray(np.einsum("...ik,...kj->...ij", a, b))
    rows, columns = kernel_ready(a, n >= _REUSED), kernel_ready(b.mT, m >= _REUSED)
    if a.ndim == b.ndim == 2:
        out = np.empty((m, n), a.dtype)
        _inner_products(out, rows, columns)
        return out
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = np.broadcast_to(rows, (*batch, m, k)), np.broadcast_to(columns, (*batch, n, k))
    out = np.empty((*batch, m, n), a.dtype)
    for index in np.ndindex(batch):
        _inner_products(out[index], rows[index], columns[index])
    return out


def kernel_ready(a: Ring, align: bool = True) -> Ring:
    """Contiguous rows. The kernel is a third faster where they also start on cache lines."""
    can_align = align and a.shape[-1] * a.itemsize % CACHE_LINE == 0
    if a.flags.c_contiguous and not (can_align and a.ctypes.data % CACHE_LINE):
        return a
    copy = allocate(a.nbytes).view(a.dtype).reshape(a.shape)
    copy[...] = a
    return copy


@compiled
def _inner_products(out: Ring, rows: Ring, columns: Ring) -> None:
    """Each 4 × 2 tile of the result is summed in registers. At an edge, a row is done twice."""
    m, n = out.shape
    for first in range(0, n, _ROWS_IN_CACHE):
        for i0 in range(0, m, 4):
            i1, i2, i3 = min(i0 + 1, m - 1), min(i0 + 2, m - 1), min(i0 + 3, m - 1)
            a0, a1, a2, a3 = rows[i0], rows[i1], rows[i2], rows[i3]
            for j0 in range(first, min(first + _ROWS_IN_CACHE, n), 2):
                j1 = min(j0 + 1, n - 1)
                b0, b1 = columns[j0], columns[j1]
                s00 = s01 = s10 = s11 = s20 = s21 = s30 = s31 = out.dtype.type(0)
                for t in range(len(b0)):
                    s00, s01 = s00 + a0[t] * b0[t], s01 + a0[t] * b1[t]
                    s10, s11 = s10 + a1[t] * b0[t], s11 + a1[t] * b1[t]
                    s20, s21 = s20 + a2[t] * b0[t], s21 + a2[t] * b1[t]
                    s30, s31 = s30 + a3[t] * b0[t], s31 + a3[t] * b1[t]
                out[i0, j0], out[i1, j0], out[i2, j0], out[i3, j0] = s00, s10, s20, s30
                out[i0, j1], out[i1, j1], out[i2, j1], out[i3, j1] = s01, s11, s21, s31
