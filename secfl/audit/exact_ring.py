"""The protocols on ring elements, against Python's integers."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from secfl.audit.harness import Bench
from secfl.audit.integers import as_words, between, signed, split
from secfl.audit.report import Check, Row
from secfl.audit.ring_jobs import ring_job, sum_of_shares
from secfl.protocols.ring import Array, Ring, Shape

NAME = "Ring protocols"
METHOD = (
    "Each protocol runs on shares, and Python's integers are the referee. In the 8-bit ring every"
    " pair of factors is multiplied, and every value is opened, truncated and compared under each"
    " of its 256 sharings. Wider rings get boundary and random values. A truncation must err by"
    " less than one unit, and all else must be exact."
)

_EXACT: dict[str, Callable[..., Array]] = {
    "open": lambda x: x,
    "product": lambda x, y: x * y,
    "masked product": lambda x, y: x * y,
    "matrix product": lambda x, y: x @ y,
    "Gram matrix": lambda x: 2 * x @ x.T,
    "truncation": lambda x, shift: x,  # the result is scaled up to meet it
    "sign": lambda x, bits: (x < 0).astype(object),
}
_COMPILED = 1 << 20  # elements, from which a kernel is compiled


class _Case(NamedTuple):
    protocol: str
    ring_bits: int
    inputs: str
    operands: list[Array]
    options: dict[str, int]
    #: How often the first axis is repeated, under other shares each time.
    copies: int = 1
    block: int = 1024


def check(bench: Bench) -> Check:
    rng = bench.rng(NAME)
    cases = [*_exhaustive()]
    for bits in (17, 32, 64):
        cases += _sampled(rng, bits, 3001 if bench.quick else 30_001)
    cases += [] if bench.quick else _large(rng)
    totals: dict[tuple[str, int, str], tuple[int, float]] = {}
    for case in cases:
        size, error = _measure(bench, rng, case)
        results, worst = totals.get(case[:3], (0, 0.0))
        totals[case[:3]] = results + size, max(worst, error)
    rows = [_row(*key, *total) for key, total in totals.items()]
    finding = f"{sum(size for size, _ in totals.values()):,} results, exhaustive in 8 bits"
    return Check(NAME, METHOD, finding, rows)


def _exhaustive() -> Iterator[_Case]:
    every = np.arange(-128, 128).astype(object)
    column, row = every[:, None], every[None, :]
    for protocol in ("product", "masked product", "matrix product"):
        yield _Case(protocol, 8, "all pairs", [column, row], {}, block=16384)
    yield _Case("Gram matrix", 8, "all pairs", [column], {})
    yield _Case("open", 8, "all sharings", [every], {}, 256, 16384)
    yield _Case("sign", 8, "all sharings", [every], {"bits": 8}, 256, 16384)
    for shift in range(1, 7):
        yield _Case("truncation", 8, "all sharings", [every[65:192]], {"shift": shift}, 256, 16384)


def _sampled(rng: np.random.Generator, bits: int, size: int) -> Iterator[_Case]:
    def case(protocol: str, *shapes: int | Shape, used: int = bits, **options: Any) -> _Case:
        most = (1 << (used - 1)) - 1
        least = -most if protocol == "truncation" else -most - 1
        operands = [between(rng, least, most, shape) for shape in shapes]
        return _Case(protocol, bits, "edges and random", operands, options)

    yield case("open", size)
    for length in (1, 77, size):  # from the pool, and in several blocks
        yield case("product", length, length)
    yield case("masked product", size, size)
    for m, k, n in ((1, size, 1), (23, 70, 19), (700, 9, 2), (2, 9, 700)):
        yield case("matrix product", (m, k), (k, n))
    yield case("Gram matrix", (11, 300))
    for shift in (1, bits // 2, bits - 2):
        yield case("truncation", size, used=bits - 1, shift=shift)
    for used in sorted({*range(2, bits, 7), bits}):
        yield case("sign", size // 3, used=used, bits=used)


def _large(rng: np.random.Generator) -> Iterator[_Case]:
    """Large arrays take other code. A prime period keeps a misplaced block from looking right."""
    inputs, period, block = "large: compiled kernels", 4099, 1 << 16
    copies = 2 * _COMPILED // period
    for bits in (32, 64):
        most = (1 << (bits - 2)) - 1
        x, y = between(rng, -most, most, (2, period))
        yield _Case("product", bits, inputs, [x, y], {}, copies, block)
        yield _Case("truncation", bits, inputs, [x], {"shift": 20}, copies, block)
        yield _Case("sign", bits, inputs, [x], {"bits": bits}, copies, block)
        matrices = [between(rng, -most, most, shape) for shape in ((13, 300), (300, 101))]
        yield _Case("matrix product", bits, inputs, matrices, {}, 97, block)


def _measure(bench: Bench, rng: np.random.Generator, case: _Case) -> tuple[int, float]:
    """The number of results, and their worst error in units."""
    bits, shift = case.ring_bits, case.options.get("shift", 0)

    def repeated(values: Array) -> Ring:
        return np.concatenate([as_words(values, bits)] * case.copies)

    def shares(position: int, values: Array) -> tuple[Ring, Ring]:
        is_right_matrix = position and case.protocol == "matrix product"
        words = as_words(values, bits) if is_right_matrix else repeated(values)
        if case.inputs != "all sharings":
            return split(rng, words)
        first = np.arange(256, dtype=np.uint8).repeat(len(values))
        return first, words - first

    operands = [shares(*numbered) for numbered in enumerate(case.operands)]
    run = ring_job(case.protocol, bits, operands, case.block, False, False, **case.options)
    found = sum_of_shares(bench.one(run))
    exact = _EXACT[case.protocol](*case.operands, **case.options)
    # Few distinct differences remain, so only those go through Python's integers.
    beyond_floor = found - repeated(exact >> shift)
    fractions = repeated(exact % (1 << shift))
    if np.any(beyond_floor & ((1 << bits) - 2)):
        return found.size, float(np.abs(signed(np.unique(beyond_floor), bits)).max())
    rounded_up = (beyond_floor & 1).astype(bool)
    worst = max(
        int(fractions[~rounded_up].max(initial=0)),
        (1 << shift) - int(fractions[rounded_up].min()) if rounded_up.any() else 0,
    )
    # Rounded down, so that an error just below one unit does not count as a whole one.
    return found.size, ((worst << 40) >> shift) / 2**40


def _row(protocol: str, bits: int, inputs: str, results: int, worst: float) -> Row:
    rounds = protocol == "truncation"
    return Row(
        {
            "Protocol": f"{protocol}, {bits} bits",
            "Inputs": inputs,
            "Results": results,
            "Worst error (units)": int(worst * 1e4) / 1e4,
            "Stated bound": "below 1" if rounds else "0",
        },
        ok=worst < 1 if rounds else worst == 0,
    )
