"""Functions of a few numbers, shared or plain, that spend bytes to save rounds."""

import numpy as np

from secfl.protocols.either import Matrix, halved, within
from secfl.protocols.gram import PRECISION

# The polynomial in t that meets sqrt(1.5 + t / 2) at Chebyshev's nodes. On [-1, 1] it errs by 1e-8.
_NODES = np.cos(np.pi * (np.arange(9) + 0.5) / 9)
_ROOT = np.linalg.solve(np.vander(_NODES, increasing=True), np.sqrt(1.5 + _NODES / 2))


def square_roots(x: Matrix) -> Matrix:
    """Of numbers below 2, in 16 rounds. One below 2^-29 counts as zero.

    With x = 2^-k * u and 1 <= u < 2, the root is 2^(-k/2) times a polynomial in u.
    """
    k = np.arange(PRECISION + 1)
    reaches = x[..., None] >= 2.0**-k
    # Each table's entry at the first power of 2 that x reaches, or 0 if there is none.
    doublings, factor = (
        reaches @ -np.diff(np.rint(table).astype(int), append=0)
        for table in (2.0**k, 2 ** (PRECISION - k / 2))
    )
    t = 2 * (x * doublings - reaches[..., -1]) - 1  # 2u - 3, or -1 for zero
    powers = within(t, -1, 1)[..., None]
    while powers.shape[-1] < len(_ROOT) - 1:
        powers = np.concatenate([powers, powers * powers[..., -1:]], -1)
    return (powers @ _ROOT[1:] + _ROOT[0]) * within(halved(factor, PRECISION), 0, 1)


def is_first_largest(scores: Matrix) -> Matrix:
    """In each row of a matrix, by comparing all pairs at once."""
    below = scores[:, :, None] < scores[:, None, :]
    earlier = np.tri(scores.shape[1], k=-1, dtype=bool)
    return np.where(earlier, ~below.transpose(0, 2, 1), below).sum(-1) < 1
