"""No server can work a secret bit out of its whole view by a linear formula."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from secfl.audit import wire
from secfl.audit.client_jobs import mean_job, rows_job
from secfl.audit.harness import Bench, Data, Job, Views, job, program
from secfl.audit.integers import split
from secfl.audit.report import Check, Row
from secfl.audit.ring_jobs import ring_job
from secfl.protocols import MeanPlan, Session
from secfl.protocols.generator import SEED_BYTES
from secfl.protocols.ring import Array, Shape, word_for
from secfl.protocols.session import DEFAULT_CODEC

NAME = "Nothing to unmask with"
METHOD = (
    "A message can be uniform and still give a secret away, to a server that knows its mask. So"
    " each protocol runs in hundreds of sessions on random secrets, and all that a server holds"
    " goes into one matrix: its shares, what it sends and receives, and its seeds' expansions."
    " Gaussian elimination then finds any exclusive or of those bits that equals one of secret"
    " bits. That covers every way of adding and subtracting words, since their lowest bits add"
    " by exclusive or. The quick audit takes each byte's highest and lowest bit, the full one all."
)

#: Sessions beyond the rank. Each halves the chance that a formula fits by luck.
_SPARE = 48
_BATCH = 64
_PLAN = MeanPlan(bound=1, clients=3)


class _Case(NamedTuple):
    name: str
    #: Makes a job from uniform secret bytes.
    make: Callable[[Array], Job]
    secrets: int
    hidden_from: tuple[int, ...] = (0, 1)
    #: The bits of a secret byte that the job uses.
    used: int = 0xFF


def check(bench: Bench) -> Check:
    rng = bench.rng(NAME)
    rows = [row for case in _cases(rng, bench.quick) for row in _search(bench, rng, case)]
    finding = f"no formula gives a secret bit, in {len(rows)} views"
    return Check(NAME, METHOD, finding, rows, len(rows) * 2.0**-_SPARE)


def _cases(rng: np.random.Generator, quick: bool) -> Iterator[_Case]:
    def ring(protocol: str, width: int, *shapes: Shape, used: int = 0xFF, **how: Any) -> _Case:
        def make(secret: Array) -> Job:
            words = secret.astype(word_for(width)).reshape(len(shapes), -1)
            operands = [split(rng, x.reshape(s)) for x, s in zip(words, shapes, strict=True)]
            return ring_job(protocol, width, operands, **how)

        return _Case(f"{protocol}, {width} bits", make, sum(map(math.prod, shapes)), used=used)

    yield ring("product", 8, (3, 1), (3, 1), each=True)._replace(name="three products, 8 bits")
    yield ring("matrix product", 8, (1, 2), (2, 1))
    yield ring("truncation", 8, (8,), used=0x3F, shift=3)
    yield ring("sign", 8, (8,), bits=8)
    yield _Case("mean", _mean_job, 2)
    yield _Case("clients' rows", lambda x: rows_job(x.reshape(2, 1) * DEFAULT_CODEC.unit), 2)
    yield _Case("input", lambda x: job(_input, {"x": x}, {"x": None}), 2, hidden_from=(1,))
    if not quick:
        yield ring("product", 64, (1,), (1,))
        yield ring("masked product", 8, (2,), (2,))
        yield ring("repeated matrix product", 8, (2, 2), (2, 2))
        yield ring("Gram matrix", 8, (2, 2))


def _mean_job(secret: Array) -> Job:
    """The third client cancels the other two, so the mean says nothing of them."""
    first, second = secret.reshape(2, 1).repeat(4, 1) / _PLAN.real_lane.scale
    return mean_job(_PLAN, [first, second, -first - second])


@program
def _input(mpc: Session, x: Array | None) -> Data:
    return {"share": mpc.input(x, owner=0, bound=256, integer=True).share}


def _search(bench: Bench, rng: np.random.Generator, case: _Case) -> Iterator[Row]:
    """A session is a row of bits: the view, then the secret.

    If no formula exists, then rows whose views cancel leave secrets that span all their bits.
    """
    width, secret_bits = 8 * case.secrets, case.used.bit_count() * case.secrets
    read = partial(_bits, kept=0x81 if bench.quick else 0xFF)
    pivots: dict[int, dict[int, int]] = {server: {} for server in case.hidden_from}
    sessions, ranks = 0, dict.fromkeys(pivots, 0)
    while sessions < max(ranks.values()) + secret_bits + _SPARE:
        secrets = rng.integers(0, 256, (_BATCH, case.secrets), np.uint8) & case.used
        for secret, views in zip(secrets, bench.run([*map(case.make, secrets)]), strict=True):
            for server, basis in pivots.items():
                _eliminate(basis, read(views, server) << width | int.from_bytes(secret.tobytes()))
        sessions += _BATCH
        ranks = {server: sum(top > width for top in basis) for server, basis in pivots.items()}
    for server, basis in pivots.items():
        leaked = secret_bits - (len(basis) - ranks[server])
        cells = {"Sessions": sessions, "Rank": ranks[server], "Secret bits": secret_bits}
        yield Row({"View": f"{case.name}: server {server}", **cells, "Found": leaked}, not leaked)


def _bits(views: Views, server: int, kept: int) -> int:
    """The view as one number. It starts with a 1, so that formulas may have a constant.

    Seeds are left out, since their expansions stand for them.
    """
    view = views[server]
    own = [*view.given.get("shares", ()), view.result.get("share", 0)]
    parts = [
        *(np.ravel(share).view(np.uint8) for share in own),
        *(sent for exchange in wire.rounds(views) for sent in exchange),
        *view.from_dealer[1:],
        *view.own_streams,
        *view.common_streams,
        *(part for part in wire.uploaded(view) if len(part) != SEED_BYTES),
        *wire.expansions(views, server),
    ]
    return int.from_bytes(b"\1" + (np.concatenate(parts) & kept).tobytes())


def _eliminate(basis: dict[int, int], row: int) -> None:
    """`basis` holds rows by their highest bit."""
    while row:
        if (top := row.bit_length()) not in basis:
            basis[top] = row
            return
        row ^= basis[top]
