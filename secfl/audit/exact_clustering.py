"""Both forms of two-means, against an exact search."""

import itertools
import math

import numpy as np

from secfl.audit.harness import Bench, Data, job, program
from secfl.audit.integers import signed, split
from secfl.audit.report import Check, Row
from secfl.protocols import Session, two_means, two_means_as_described
from secfl.protocols.ring import Array, Ring
from secfl.protocols.session import DEFAULT_CODEC

NAME = "Clustering"
METHOD = (
    "Rows are drawn around two directions. The referee tries every split in integers, and"
    " two_means must find the tightest. The textbook form may stop at any split from which no row"
    " would move, so the referee checks that none would, to within a cosine of 0.001."
)

_TIE = 1e-3
_FORMS = {
    "two_means": two_means,
    "two_means with open labels": lambda rows: two_means(rows, open_labels=True),
    "two_means_as_described": two_means_as_described,
}


def check(bench: Bench) -> Check:
    rng, rows = bench.rng(NAME), []
    shapes = [(5, 4, 200)] if bench.quick else [(5, 4, 200), (2, 2, 50), (3, 8, 5000), (6, 6, 64)]
    for *sizes, length in shapes:
        words = DEFAULT_CODEC.encode(planted(rng, sizes, length))
        gram = gram_of(words)
        first, second = ({"share": share} for share in split(rng, words))
        for form in _FORMS:
            views = bench.one(job(_cluster, first, second, recorded=False, form=form))
            labels, others = (view.result["labels"] for view in views)
            if form == "two_means_as_described":
                wrong = _would_move(gram, labels)
            else:
                wrong = int(np.sum(labels != tightest_split(gram)))
            name = f"{form}, {len(words)} × {length}"
            holds, found = not wrong and np.array_equal(labels, others), "".join(map(str, labels))
            rows.append(Row({"Case": name, "Labels": found, "Misplaced rows": wrong}, holds))
    return Check(NAME, METHOD, f"{len(rows)} splits, with no row misplaced", rows)


def planted(rng: np.random.Generator, sizes: list[int], length: int) -> Array:
    """Unit rows near two perpendicular directions. The first and last are in different groups."""
    directions = np.linalg.qr(rng.normal(size=(length, 2)))[0].T
    groups = np.repeat([0, 1], sizes)
    rng.shuffle(groups[1:-1])
    rows = directions[groups] + rng.normal(0, 0.3 / math.sqrt(length), (len(groups), length))
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def gram_of(words: Ring) -> Array:
    rows = signed(words, 64)
    return np.asarray(rows @ rows.T)


def tightest_split(gram: Array) -> Array:
    """The rows' cosines to their centres add up to the lengths of the two sides' sums."""
    splits = np.array([(0, *rest) for rest in itertools.product((0, 1), repeat=len(gram) - 1)])
    sides = np.array([splits, 1 - splits], object)
    lengths = np.frompyfunc(math.isqrt, 1, 1)((sides @ gram * sides).sum(-1))
    return np.asarray(splits[lengths.sum(0).argmax()])


def _would_move(gram: Array, labels: Array) -> int:
    sides = np.array([1 - labels, labels], object)
    products = sides @ gram
    lengths = [math.isqrt(square) for square in (products * sides).sum(1)]
    if not all(lengths):
        return len(labels)
    towards_1 = (products[1] / lengths[1] - products[0] / lengths[0]) * DEFAULT_CODEC.unit
    return int(np.sum(np.where(labels, -towards_1, towards_1) > _TIE))


@program
def _cluster(mpc: Session, share: Ring, form: str) -> Data:
    return {"labels": _FORMS[form](mpc.from_share(share, bound=1))}
