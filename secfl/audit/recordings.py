"""The sessions whose views are examined: each workload, on inputs that give one output."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from secfl.audit import wire
from secfl.audit.client_jobs import mean_job, quorum_job, rows_job
from secfl.audit.harness import Bench, Data, Job, Views, job, program
from secfl.audit.integers import split
from secfl.protocols import (
    FixedPoint,
    MeanPlan,
    Opening,
    Session,
    cosine_similarity,
    two_means,
)
from secfl.protocols.ring import BLOCK, Array, Ring
from secfl.protocols.session import DEFAULT_CODEC

_ROWS = 8


class _Program(NamedTuple):
    """A function of two shared matrices, of which the second is minus the first."""

    run: Callable[[Any, Any], object]
    codec: FixedPoint = DEFAULT_CODEC
    bound: float = 1.0
    #: How many times smaller than usual its input is, since it costs that much more.
    thrift: int = 1
    block: int = 4096


_PROGRAMS = {
    "products that fill the ring": _Program(lambda x, y: x * y, bound=2000),
    "products in 32 bits": _Program(lambda x, y: x * y, FixedPoint(32, 10), bound=30),
    "small products, from the pool": _Program(lambda x, y: [x[:, k] * y[:, k] for k in range(30)]),
    "matrix products": _Program(lambda x, y: (x @ y.T, x.reshape(-1, 4) @ y[:4, :2])),
    "products with a masked matrix": _Program(lambda x, y: ((m := x.masked()) * y, m @ m.T)),
    "comparisons": _Program(lambda x, y: x < y),
    "comparisons of 64 bits": _Program(lambda x, y: x < y, bound=2.0**41),
    "argmax": _Program(lambda x, y: x.argmax(0), thrift=2),
    "roots and quotients": _Program(lambda x, y: (x + 1.01).rsqrt() / (y + 1.01), thrift=32),
    "cosine similarity": _Program(cosine_similarity, thrift=4),
    "a revealed sum": _Program(lambda x, y: (x + y).reveal(), block=BLOCK),
    "a sum revealed to server 1": _Program(lambda x, y: (x + y).reveal(to=1), block=BLOCK),
    "two_means": _Program(lambda x, y: two_means(x), thrift=4),
}


class Recording(NamedTuple):
    name: str
    #: What the workload is meant to open.
    declared: list[Opening]
    #: How many of its last rounds carry its output.
    output_rounds: int
    #: For secrets that are zero, at their bound, random, and the same random ones again.
    sessions: list[Views]

    def masked_rounds(self, views: Views) -> list[wire.Round]:
        """Without their last words, in which there may be padding."""
        rounds = wire.rounds(views)
        masked = rounds[: len(rounds) - self.output_rounds]
        return [wire.Round(*(sent[:-8] for sent in pair)) for pair in masked if len(pair[0]) > 8]

    def traffic(self, views: Views) -> dict[str, list[Array]]:
        """By source, the messages that should be uniform whatever the secrets are."""
        found: dict[str, list[Array]] = {}
        for exchange in self.masked_rounds(views):
            parts = {"sent by server 0": exchange.first, "sent by server 1": exchange.second}
            parts |= exchange.readings() if len(exchange.first) == len(exchange.second) else {}
            for source, part in parts.items():
                found.setdefault(source, []).append(part)
        found["uploads"] = [part for view in views for part in wire.uploaded(view)]
        return {source: parts for source, parts in found.items() if any(map(len, parts))}


@functools.lru_cache(maxsize=1)
def recordings(bench: Bench) -> list[Recording]:
    rng, shape = bench.rng("views"), (_ROWS, 512 if bench.quick else 4096)
    random = rng.uniform(-1, 1, shape)
    secrets = np.zeros(shape), np.ones(shape), random, random
    return [
        Recording(name, declared, output_rounds, bench.run([make(x) for x in secrets]))
        for name, make, declared, output_rounds in _workloads(rng, shape)
    ]


def _workloads(
    rng: np.random.Generator, shape: tuple[int, int]
) -> Iterator[tuple[str, Callable[[Array], Job], list[Opening], int]]:
    outputs = {
        "a revealed sum": [Opening("reveal", shape)],
        "a sum revealed to server 1": [Opening("reveal", shape, to=1)],
        "two_means": [Opening("gram", (1,)), Opening("labels", (_ROWS,))],
    }
    for name in _PROGRAMS:
        make = functools.partial(_shared_job, rng, name)
        yield name, make, outputs.get(name, []), int(name in outputs)
    yield "inputs of the servers' own", lambda x: job(_inputs, {"x": x}, {"x": -x}), [], 0
    yield "clients' rows", rows_job, [], 0
    size = math.prod(shape)
    for bits, resolution in ((32, 1e-6), (64, 1e-12)):
        make = functools.partial(_mean_job, MeanPlan(1, 3, resolution=resolution))
        yield f"a mean in {bits} bits", make, [Opening("mean", (size,)), Opening("mean", (1,))], 2
    means = [Opening("mean", (size,)), Opening("mean", (_ROWS + 1,))]
    yield "a mean with a row quorum", _quorum_job, [Opening("reveal", (_ROWS,)), *means], 3


def _shared_job(rng: np.random.Generator, name: str, x: Array) -> Job:
    workload = _PROGRAMS[name]
    x = x[:, : x.shape[1] // workload.thrift] * workload.bound
    if name == "two_means":  # two groups that point opposite ways, whatever x is
        x = x + 2 * np.sqrt(x.shape[1]) * np.eye(1, x.shape[1])
        x = x / np.linalg.norm(x, axis=1, keepdims=True) * np.resize([1, -1], (_ROWS, 1))
    shares = split(rng, workload.codec.encode(np.array([x, -x])))
    first, second = ({"shares": [*pair]} for pair in shares)
    return job(_run, first, second, workload.codec, workload.block, name=name)


def _mean_job(plan: MeanPlan, x: Array) -> Job:
    return mean_job(plan, [x.ravel(), -x.ravel(), np.linspace(-1, 1, x.size)])


def _quorum_job(x: Array) -> Job:
    """Odd rows have one holder or two, as x has it. Neither their number nor their sum may show."""
    is_even = np.arange(_ROWS) % 2 == 0
    holds = np.array([np.ones(_ROWS, bool), is_even | (x[:, 0] > 0.5), is_even])
    return quorum_job(np.array([x, np.where(is_even[:, None], -x, x), np.ones_like(x)]), holds, 3)


@program
def _run(mpc: Session, name: str, shares: list[Ring]) -> Data:
    workload = _PROGRAMS[name]
    workload.run(*(mpc.from_share(share, bound=workload.bound) for share in shares))
    return {"openings": list(mpc.openings.items())}


@program
def _inputs(mpc: Session, x: Array) -> Data:
    first, second = (mpc.input(x.ravel(), owner=owner, bound=1) for owner in (0, 1))
    first * second
    return {"openings": list(mpc.openings.items())}
