"""The secure mean, from the clients' uploads to the opened result, against exact fractions."""

from fractions import Fraction

import numpy as np

from secfl.audit.client_jobs import mean_job, quorum_job, rows_job
from secfl.audit.federation import federate
from secfl.audit.harness import Bench
from secfl.audit.integers import between, fractions, signed
from secfl.audit.report import Check, Row
from secfl.audit.ring_jobs import sum_of_shares
from secfl.parties import Client, Server
from secfl.protocols import Mean, MeanPlan
from secfl.protocols.ring import Array
from secfl.protocols.session import DEFAULT_CODEC

NAME = "Aggregation"
METHOD = (
    "Clients upload boundary and random values, at some of which every client is at the bound."
    " The mean that each server opens must be within its stated error of the exact weighted mean,"
    " and integer entries within a half. Rows with too few holders must open as zeros, and rows"
    " that stay in shares must be within half a unit."
)

_FINE = 2**40  # inputs are multiples of the bound over this, so integers hold them exactly
_CASES = {
    "equal weights": (MeanPlan(1, 10), [1] * 10),
    "weights of 1 and 10,000,000": (MeanPlan(4, 3, max_weight=10**7), [1, 10**7, 1]),
    "large values and weights": (MeanPlan(1024, 10, max_weight=60_000), [60_000] * 10),
    "fewer clients than planned": (MeanPlan(2**-7, 100, max_weight=8), [8, 1, 3, 5]),
}


def check(bench: Bench) -> Check:
    rng, size = bench.rng(NAME), 500 if bench.quick else 10_000
    rows = [_mean(bench, rng, size, name, *case) for name, case in _CASES.items()]
    rows += [_withheld(bench, rng), _federated(rng, size)]
    units = between(rng, -_FINE, _FINE, (4, size))
    found = signed(sum_of_shares(bench.one(rows_job((units / _FINE).astype(float)))), 64)
    worst = Fraction(np.abs(found * int(_FINE * DEFAULT_CODEC.unit) - units).max(), _FINE)
    rows.append(_row("rows kept in shares", 64, worst, DEFAULT_CODEC.unit / 2, holds=True))
    return Check(NAME, METHOD, f"{len(rows)} kinds of upload, all within their stated error", rows)


def _mean(
    bench: Bench, rng: np.random.Generator, size: int, name: str, plan: MeanPlan, weights: list[int]
) -> Row:
    units = between(rng, -_FINE, _FINE, (len(weights), size))
    units[:, :2] = _FINE, -_FINE
    counters = between(rng, -(2**31), 2**31, (len(weights), 8))
    updates = [
        {"reals": (reals * plan.bound / _FINE).astype(float), "counters": whole.astype(np.int64)}
        for reals, whole in zip(units, counters, strict=True)
    ]
    first, second = (view.result for view in bench.one(mean_job(plan, updates, weights)))

    def worst(entry: str, integers: Array, unit: Fraction) -> Fraction:
        totals = np.array(weights, object) @ integers
        pairs = zip(first["mean"][entry].tolist(), totals, strict=True)
        return max(Fraction(abs(Fraction(x) - total * unit / sum(weights))) for x, total in pairs)

    holds = (
        first["error"] <= plan.resolution
        and worst("counters", counters, Fraction(1)) <= 0.501  # a tie may go either way
        and all(np.array_equal(first["mean"][entry], second["mean"][entry]) for entry in updates[0])
    )
    error = worst("reals", units, Fraction(plan.bound) / _FINE)
    return _row(name, 8 * plan.real_lane.word.itemsize, error, first["error"], holds)


def _withheld(bench: Bench, rng: np.random.Generator) -> Row:
    """There is a row for every set of five clients that could hold it."""
    holds = np.arange(32) >> np.arange(5)[:, None] & 1
    units, enough = between(rng, -_FINE, _FINE, (5, 32, 8)), holds.sum(0) >= 3
    found = bench.one(quorum_job((units / _FINE).astype(float), holds, 3))[0].result
    exact = (units * (holds * enough)[..., None]).sum(0) * Fraction(1, 5 * _FINE)
    values, opened = found["mean"]["values"], found["mean"]["holders"]
    worst = np.abs(fractions(values) - exact).max()
    is_withheld = np.array_equal(opened, enough) and not values[~enough].any()
    return _row("rows with a quorum of holders", 32, worst, found["error"], is_withheld)


def _federated(rng: np.random.Generator, size: int) -> Row:
    """With the servers' own roll call, in which one of five clients abstains."""
    plan, units = MeanPlan(1, 5), between(rng, -(2**20), 2**20, (5, size))
    values = (units / 2**20).astype(float)

    def upload(client: Client) -> None:
        client.abstain() if client.number == 2 else client.share(values[client.number], plan)

    def serve(server: Server) -> tuple[Mean, Array]:
        return server.mean(plan), server.gather(round=1).reveal()

    (mean, rows), (other, _) = federate(
        serve, [upload, lambda client: client.share_row(values[client.number], round=1)], 5
    )
    exact = units[[0, 1, 3, 4]].sum(0) * Fraction(1, 4 * 2**20)
    holds = np.array_equal(rows, values) and np.array_equal(mean.value, other.value)
    worst = np.abs(fractions(mean.value) - exact).max()
    return _row("a whole federation, in one process", 32, worst, mean.error, holds)


def _row(name: str, bits: int, worst: Fraction, stated: float, holds: bool) -> Row:
    cells = {"Ring bits": bits, "Worst error": float(worst), "Stated bound": stated}
    return Row({"Case": name, **cells}, ok=holds and worst <= stated)
