"""Every public operation on shared arrays, against exact fractions."""

from fractions import Fraction

import numpy as np

from secfl.audit.harness import Bench, Data, job, program
from secfl.audit.integers import as_words, between, fractions, signed, split
from secfl.audit.operations import COLUMNS, OPERATIONS
from secfl.audit.report import Check, Plot, Row, Series
from secfl.audit.ring_jobs import sum_of_shares
from secfl.protocols import FixedPoint, Session, reconstruct, share
from secfl.protocols.ring import Array, Ring

NAME = "Fixed-point operations"
METHOD = (
    "Every public operation runs on boundary and random values. The servers' shares of the result"
    " are added up in Python's integers, and compared with exact fractions. The error must be"
    " within what the result itself states, the result within its stated range, and what reveal"
    " gives both servers must be that result."
)

#: Each ring, and a bound at which products nearly fill it.
_RINGS = {FixedPoint(64, 20): 1024, FixedPoint(32, 8): 16}


def check(bench: Bench) -> Check:
    rng, shape = bench.rng(NAME), (24 if bench.quick else 160, COLUMNS)
    rows, series = [], []
    for codec, bound in _RINGS.items():
        found = _encoding(bench, rng, codec, bound, shape)
        found += [_operation(bench, rng, name, codec, bound, shape) for name in OPERATIONS]
        rows += [_row(codec, *outcome) for outcome in found]
        used = {name: float(worst / stated) for name, _, worst, stated, _ in found if stated}
        series.append(Series(f"{codec.ring_bits}-bit ring", [*used], [*used.values()], "points"))
    series.append(Series("stated bound", series[0].x, [1.0] * len(series[0].x), "limit"))
    caption = "The worst error of each operation that rounds, over the bound that it states."
    plot = Plot(caption, "", "worst error / stated bound", series)
    finding = f"{len(found)} operations in 2 rings, all within their stated error"
    return Check(NAME, METHOD, finding, rows, plots=[plot])


#: A name, the number of results, the worst error, the stated one, and whether all else held.
Outcome = tuple[str, int, Fraction, Fraction, bool]


@program
def _apply(mpc: Session, name: str, shares: list[Ring], bound: list[float], scale: int) -> Data:
    x, y = (mpc.from_share(share, bound=bound, fraction_bits=scale) for share in shares)
    result = OPERATIONS[name].run(x, y)
    stated = {"scale": result.fraction_bits, "error": result.error, "bound": result.bound}
    return {"share": result.share, "revealed": result.reveal(), **stated}


@program
def _input(mpc: Session, values: Array | None, bound: int) -> Data:
    x = mpc.input(values, owner=1, bound=bound)
    return {"share": x.share, "error": x.error, "revealed": x.reveal(to=0)}


def _operation(
    bench: Bench,
    rng: np.random.Generator,
    name: str,
    codec: FixedPoint,
    bound: int,
    shape: tuple[int, int],
) -> Outcome:
    operation, bits = OPERATIONS[name], codec.ring_bits
    scale = 0 if operation.integer else codec.fraction_bits
    low, high = interval = [end * bound for end in operation.domain]
    operands = between(rng, int(low * 2**scale), int(high * 2**scale), (2, *shape))
    operands[:, :2] = np.array([[int(high * 2**scale)], [int(low * 2**scale)]], object)
    first, second = ({"shares": [*pair]} for pair in split(rng, as_words(operands, bits)))
    public = {"name": name, "bound": interval, "scale": scale}
    views = bench.one(job(_apply, first, second, codec, 1024, False, **public))
    stated = views[0].result
    found = signed(sum_of_shares(views), bits) * Fraction(1, 2 ** stated["scale"])
    exact = (operation.exact or operation.run)(*operands * Fraction(1, 2**scale))
    exact, found = np.asarray(exact).astype(object), np.asarray(found)
    holds = (
        exact.shape == found.shape
        and stated["bound"][0] <= found.min() <= found.max() <= stated["bound"][1]
        and all(np.array_equal(view.result["revealed"], found.astype(float)) for view in views)
    )
    return name, found.size, np.max(np.abs(found - exact)), Fraction(stated["error"]), holds


def _encoding(
    bench: Bench, rng: np.random.Generator, codec: FixedPoint, bound: int, shape: tuple[int, int]
) -> list[Outcome]:
    """The ways in and out, on numbers that lie between the ring's."""
    bits, unit, fine = codec.ring_bits, Fraction(codec.unit), 2 ** (codec.fraction_bits + 8)
    values = (between(rng, -bound * fine, bound * fine, shape) / fine).astype(float)

    def outcome(name: str, words: Ring, stated: Fraction, decoded: Array) -> Outcome:
        found = signed(words, bits) * unit
        worst = np.abs(found - fractions(values)).max()
        return name, values.size, worst, stated, np.array_equal(decoded, found.astype(float))

    first, second = share(codec.encode(values))
    views = bench.one(job(_input, {"values": None}, {"values": values}, codec, bound=bound))
    told = views[0].result
    return [
        outcome(
            "encode and share", first + second, unit / 2, codec.decode(reconstruct(first, second))
        ),
        outcome(
            "input and reveal", sum_of_shares(views), Fraction(told["error"]), told["revealed"]
        ),
    ]


def _row(
    codec: FixedPoint, name: str, size: int, worst: Fraction, stated: Fraction, holds: bool
) -> Row:
    return Row(
        {
            "Operation": f"{name}, {codec.ring_bits} bits",
            "Results": size,
            "Worst error": float(worst),
            "Stated bound": float(stated),
            "Range and reveal": "right" if holds else "wrong",
        },
        ok=holds and worst <= stated,
    )
