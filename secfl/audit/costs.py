"""The rounds and bytes on the wire, against each protocol's formula."""

from collections.abc import Callable
from dataclasses import astuple
from typing import Any, NamedTuple

import numpy as np

from secfl.audit import wire
from secfl.audit.client_jobs import mean_job
from secfl.audit.harness import Bench, Data, Job, job, program
from secfl.audit.report import Check, Row
from secfl.audit.ring_jobs import ring_job
from secfl.protocols import Cost, FixedPoint, MeanPlan, Session, aggregation, beaver
from secfl.protocols.channel import Slot
from secfl.protocols.comparison import is_negative_cost
from secfl.protocols.layout import Entry
from secfl.protocols.party import Party
from secfl.protocols.ring import Shape, word_for
from secfl.protocols.truncation import truncate_cost

NAME = "Costs"
METHOD = (
    "The messages on each link are counted, without their tags, and must match the formula that"
    " stands beside the protocol's code. Rounds are the longest chain of messages that each waited"
    " for the one before. The dealer may add up to 7 bytes of padding to a message."
    " Each cell has the measured figure, and then the formula's."
)

_BLOCK, _N = 1024, 9024
_PLAN = MeanPlan(bound=1, clients=3)


class _Case(NamedTuple):
    protocol: str
    shapes: list[Shape]
    formula: Callable[[Party], Cost]
    options: dict[str, Any] = {}  # noqa: RUF012 - never changed


def _matmul(m: int, k: int, n: int) -> _Case:
    return _Case("matrix product", [(m, k), (k, n)], lambda p: beaver.matmul_cost(p, m, k, n))


_CASES = {
    "open 9,024": _Case("open", [(_N,)], lambda p: p.open_cost(Slot((_N,), p.word))),
    "open 60,000": _Case("open", [(60_000,)], lambda p: p.open_cost(Slot((60_000,), p.word))),
    "6 products": _Case("product", [(6,)] * 2, lambda p: beaver.multiply_cost(p, 6)),
    "9,024 products": _Case("product", [(_N,)] * 2, lambda p: beaver.multiply_cost(p, _N)),
    "dot product of 9,024": _matmul(1, _N, 1),
    "40 × 90 by 90 × 30": _matmul(40, 90, 30),
    "900 × 8 by 8 × 2": _matmul(900, 8, 2),
    "2 × 8 by 8 × 900": _matmul(2, 8, 900),
    "Gram matrix of 10 × 900": _Case(
        "Gram matrix", [(10, 900)], lambda p: beaver.twice_gram_cost(p, 10, 900)
    ),
    "9,024 truncations": _Case(
        "truncation", [(_N,)], lambda p: truncate_cost(p, _N, 12), {"shift": 12}
    ),
    "9,024 signs": _Case("sign", [(_N,)], lambda p: is_negative_cost(p, _N, 23), {"bits": 23}),
}


def check(bench: Bench) -> Check:
    rows = []
    for bits in (32, 64):
        declared = bench.one(job(_formulas, {}, {}, FixedPoint(bits, 0), _BLOCK))[0].result
        for name, case in _CASES.items():
            operands = [(zeros := np.zeros(shape, word_for(bits)), zeros) for shape in case.shapes]
            run = ring_job(case.protocol, bits, operands, _BLOCK, **case.options)
            rows.append(_row(bench, f"{name}, {bits} bits", run, declared[name]))
    run = mean_job(_PLAN, [np.zeros(_N)] * _PLAN.clients)._replace(block=_BLOCK)
    rows.append(_row(bench, "mean of 9,024", run, declared["mean"]))
    return Check(NAME, METHOD, f"rounds and bytes match the formulas in {len(rows)} cases", rows)


@program
def _formulas(mpc: Session) -> Data:
    costs = {name: case.formula(mpc.core) for name, case in _CASES.items()}
    costs["mean"] = aggregation.open_cost(mpc.core, (Entry(None, (_N,), "float64"),), _PLAN)
    return {name: astuple(cost) for name, cost in costs.items()}


def _row(bench: Bench, name: str, run: Job, declared: list[int]) -> Row:
    views = bench.one(run)
    rounds = wire.rounds(views)
    sent = [sum(len(exchange[server]) for exchange in rounds) for server in (0, 1)]
    corrections = [len(correction) for view in views for correction in view.from_dealer[1:]]
    measured = [wire.waits(views), *sent, sum(corrections)]
    padding = measured[3] - declared[3]
    holds = measured[:3] == list(declared[:3]) and 0 <= padding <= 7 * len(corrections)
    titles = "Rounds", "Bytes from server 0", "From server 1", "From the dealer"
    cells = {t: f"{m:,} / {d:,}" for t, m, d in zip(titles, measured, declared, strict=True)}
    return Row({"Protocol": name, **cells}, holds)
