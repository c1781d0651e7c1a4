"""Jobs that run one protocol on shares of ring elements."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from secfl.audit.harness import Data, Job, Views, job, program
from secfl.protocols import FixedPoint, Session, beaver, comparison, truncation
from secfl.protocols.party import Party
from secfl.protocols.ring import BLOCK, Ring


def _masked_product(party: Party, x: Ring, y: Ring) -> Ring:
    first, second = beaver.mask_once(party, x), beaver.mask_once(party, y)
    shape = np.broadcast_shapes(x.shape, y.shape)
    return beaver.masked_product(party, "multiply", first, second, shape)


def _repeated_matmul(party: Party, x: Ring, y: Ring) -> Ring:
    """x @ y, a column at a time."""
    times = beaver.repeated_matmul(party, x, 1, y.shape[1])
    return np.hstack([times(column[:, None]) for column in y.T])


_PROTOCOLS: dict[str, Callable[..., Ring]] = {
    "open": lambda party, x: party.open(x) * party.one,
    "product": beaver.multiply,
    "masked product": _masked_product,
    "matrix product": beaver.matmul,
    "repeated matrix product": _repeated_matmul,
    "Gram matrix": beaver.twice_gram,
    "truncation": truncation.truncate,
    "sign": comparison.is_negative,
}


@program
def _ring_protocol(mpc: Session, name: str, shares: list[Ring], options: Data, each: bool) -> Data:
    mpc.core.begin(name)
    calls = zip(*shares, strict=True) if each else [shares]
    results = [_PROTOCOLS[name](mpc.core, *operands, **options) for operands in calls]
    return {"share": np.stack(results) if each else results[0]}


def ring_job(
    name: str,
    ring_bits: int,
    operands: Sequence[tuple[Ring, Ring]],
    block: int = BLOCK,
    recorded: bool = True,
    each: bool = False,
    **options: Any,
) -> Job:
    """With `each`, the protocol runs once for each row of the operands."""
    first, second = ({"shares": [pair[server] for pair in operands]} for server in (0, 1))
    return job(
        _ring_protocol, first, second, FixedPoint(ring_bits, 0), block, recorded,
        name=name, options=options, each=each,
    )  # fmt: skip


def sum_of_shares(views: Views) -> Ring:
    first, second = (view.result["share"] for view in views)
    return np.asarray(np.add(first, second))
