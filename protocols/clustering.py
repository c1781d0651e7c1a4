"""Splitting unit vectors in two by cosine distance.

The code reads as NumPy, and is: given a plain array in place of a shared one, it runs the same
steps in the clear. To save rounds, all its attempts run side by side: the axes
of an array are side, row, trial and start.
"""

from collections import Counter

import numpy as np

from secfl.protocols.comparison import is_negative_needs
from secfl.protocols.correlations import Correlation, Triple
from secfl.protocols.either import Matrix, bits, halved, public, rounded, unrounded, within
from secfl.protocols.gram import LONGEST, PRECISION, Gram, checked_rows, halvings_for
from secfl.protocols.party import Party
from secfl.protocols.ring import Array
from secfl.protocols.shallow import is_first_largest, square_roots
from secfl.protocols.shared import Shared, apply
from secfl.protocols.truncation import truncate_needs
from secfl.protocols.value import Value

_ROUNDED_UP = LONGEST + 0.05  # bounds a product with a centre, rounding included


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
    those of every iteration, which saves work if `min_size` is 1.

    1. Form the Gram matrix. A centre is a sum of rows, so nothing after this depends on d.
    2. A few outliers could take a side for themselves. So each of several trials sets aside the
       0, 1, 2, 4, … rows furthest from the mean, which join the nearer side without steering it.
    3. From several starts, move each row to the nearer centre, a fixed number of times.
    4. In each trial, keep the start whose clusters are tightest.
    5. Keep the first trial with `min_size` rows on each side, or else the last.
    """
    if min(min_size, starts, iterations) < 1:
        raise ValueError("min_size, starts and iterations must each be at least 1")
    rows = checked_rows(rows)
    n = len(rows)
    set_aside = _trials(n, min_size)
    if isinstance(rows, Shared):
        apply("order_ahead", _order_ahead, rows, work=(len(set_aside), starts, iterations))
    gram = Gram(rows, uses=iterations + 1)
    active = _all_but_the_furthest(gram, set_aside)
    anchors = np.resize(np.random.default_rng(0).permutation(n), starts)  # any rows would do
    # In many dimensions a row's own part in its centre holds it there, wherever it started. So
    # most starts leave that part out at first. The others keep it, or small groups would be lost.
    leaves_out = np.arange(starts) % 3 < (2 if n > 3 else 0)
    sides, is_held = _start(gram, active, anchors, leaves_out), False
    for iteration in range(iterations):
        sides = public("iteration_labels", sides) if open_labels else sides
        chosen = sides if is_held else sides & active
        # Holding the rows set aside on side 0 saves the round of that `&`, but must never show.
        is_held = not open_labels and iteration + 1 < iterations
        is_early = 2 * iteration + 1 < iterations
        sides = _nearer(gram, chosen, active, leaves_out & is_early, is_held)
    best = _first_large_enough(*_tightest(gram, sides, active), min_size)
    return np.asarray(public("labels", best ^ best[0]), np.int64)


def _trials(n: int, min_size: int) -> Array:
    """How many rows each sets aside. The last makes room for several groups of outliers."""
    most = max(0, min((min_size - 1) ** 2, n - 2 * min_size))
    powers = (1 << k for k in range(most.bit_length()))
    return np.array(sorted({0, *powers, min(min_size - 1, most), most}))


def _all_but_the_furthest(gram: Gram, set_aside: Array) -> Matrix:
    """A zero row cannot take a side, so it counts as near."""
    n = len(gram.entries)
    if not set_aside.any():
        return np.ones((n, 1, 1), bool)
    own = within(gram.entries[np.arange(n), np.arange(n)], 0, LONGEST)
    distance = n * own - gram.entries.sum(1)
    further_rows = (distance > distance[:, None]).sum(1)
    return further_rows[:, None, None] >= set_aside[:, None]


def _start(gram: Gram, active: Matrix, anchors: Array, leaves_out: Array) -> Matrix:
    """For each anchor row, the rows that are nearer to it than the average."""
    similarity, own = gram.entries[:, None, anchors], active[anchors, :, 0].T & leaves_out
    total = (similarity * active).sum(0) - halved(own, gram.halvings)
    return similarity * (active.sum(0) - own) > total


def _centres(gram: Gram, chosen: Matrix, active: Matrix) -> tuple[Matrix, Matrix]:
    """Each row's weight in each centre, and its product with that centre.

    A centre is its members' sum times a public power of 2, which keeps it shorter than 1.
    """
    sums = gram.times(np.concatenate([chosen, active], -1))
    weights = halved(np.stack([bits(active * 1 - chosen), chosen]), gram.halvings)
    second = sums[..., :-1]
    return weights, within(np.stack([sums[..., -1:] - second, second]), -_ROUNDED_UP, _ROUNDED_UP)


def _nearer(gram: Gram, chosen: Matrix, active: Matrix, leaves_out: Array, holds: bool) -> Matrix:
    """Whether p1 / ‖c1‖ > p0 / ‖c0‖, found from squares and signs: no root, and no division."""
    p, crossed = _crossed_squares(gram, chosen, active, leaves_out)
    p0, minus_p1 = (p[0] + 2 * ~active, 2 * ~active - p[1]) if holds else (p[0], -p[1])
    negative = np.stack([crossed[0] - crossed[1], minus_p1, p0]) < 0
    return np.where(negative[0], negative[1], negative[2])


def _crossed_squares(
    gram: Gram, chosen: Matrix, active: Matrix, leaves_out: Array
) -> tuple[Matrix, Matrix]:
    """Each row's product p with each centre, and p² times the other centre's ‖c‖²."""
    weights, products = _centres(gram, chosen, active)
    p, limit = products, _ROUNDED_UP * 2.0**-gram.halvings
    if leaves_out.any():
        p = within(products - weights * leaves_out, -_ROUNDED_UP, _ROUNDED_UP)
    # One product and one truncation serve both p² and ‖c‖², which travels as a last row.
    both = unrounded(np.stack([p, products]), np.stack([p, weights]))
    both = np.concatenate([both[0], within(both[1], -limit, limit).sum(1, keepdims=True)], 1)
    both = rounded(both, PRECISION + 1)
    return p, unrounded(both[:, :-1], both[::-1, -1:])


def _tightest(gram: Gram, sides: Matrix, active: Matrix) -> tuple[Matrix, Matrix]:
    """Each trial's best sides, and how many rows steer each.

    The rows' cosines to their centres add up to the lengths of the two sums.
    """
    chosen = sides & active
    best = np.concatenate([sides, chosen.sum(0, keepdims=True)])
    if sides.shape[-1] > 1:
        weights, products = _centres(gram, chosen, active)
        squared_lengths = rounded(unrounded(products, weights).sum(1), PRECISION)
        best = best * is_first_largest(within(square_roots(squared_lengths).sum(0), 0, 2))
    best = within(best.sum(-1), 0, len(sides))
    return bits(best[:-1]), np.stack([active.sum((0, 2)) - best[-1], best[-1]])


def _first_large_enough(sides: Matrix, sizes: Matrix, min_size: int) -> Matrix:
    best = sides[:, -1]
    if earlier := sides.shape[1] - 1:
        enough = sizes >= min_size
        both = enough[0] & enough[1]
        for trial in reversed(range(earlier)):
            best = np.where(both[trial], sides[:, trial], best)
    return best


def _order_ahead(party: Party, rows: Value, work: tuple[int, int, int]) -> Value:
    """Tell the dealer what all the steps will need, so that none of them waits for it.

    A wrong count costs only time. Large jobs order as they go, which takes less memory.
    """
    trials, starts, iterations = work
    n, attempts = len(rows.share), trials * starts
    cells, roots, counts = n * attempts, 2 * attempts * (starts > 1), 1 + n.bit_length()
    signs = [(n, 64), (1, counts), (cells, 32), *[(3 * cells, 64)] * iterations]
    if trials > 1:
        signs += [(n * n, 32), (n * trials, counts), (2 * trials, counts)]
    if starts > 1:
        signs += [(roots * (PRECISION + 1), 32), (attempts * starts, 32), (attempts, 8)]
    truncations = [
        (n * n, 2 * rows.scale + 1 - PRECISION + halvings_for(n)),
        (2 * (cells + attempts) * iterations + 8 * roots, PRECISION),
        (roots, halvings_for(n)),
        (roots, 32),
    ]
    products = cells * (7 * iterations + 7) + 10 * roots + (n + 1) * trials
    needs = Counter[Correlation]({Triple(party.bits): products})
    for size, shift in truncations:
        needs += truncate_needs(size, shift) if shift > 0 else Counter()
    for size, width in signs:
        needs += is_negative_needs(party, size, width)
    if max(needs.values()) <= 4 * party.block:
        party.source.order_ahead(needs)
    return rows
