"""Jobs with clients. What a real `Client` sends is kept, and the servers then work on it.

The servers' roll call is left out. It only settles who took part, in an order that timing decides.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from secfl.audit import wire
from secfl.audit.harness import Data, Job, job, program
from secfl.parties import Client, RowQuorum, message
from secfl.parties.withholding import withhold
from secfl.protocols import Generator, MeanPlan, Session
from secfl.protocols.aggregation import RunningSum
from secfl.protocols.channel import Bytes, unpack
from secfl.protocols.ring import Array
from secfl.protocols.session import DEFAULT_CODEC


def mean_job(
    plan: MeanPlan,
    updates: Sequence[Any],
    weights: Sequence[float] = (),
    rows: RowQuorum | None = None,
) -> Job:
    def upload(client: Client) -> None:
        client.share(updates[client.number], plan, weights[client.number] if weights else 1.0)

    uploads = _uploads(len(updates), upload)
    return job(_mean, *uploads, terms=plan.terms, rows=rows)


def quorum_job(values: Array, holds: Array, fewest: int) -> Job:
    """A mean of the rows that at least `fewest` clients hold. Both arrays are by client and row."""
    updates = [
        {"values": rows * held[:, None], "holders": held.astype(np.int64)}
        for rows, held in zip(values, holds, strict=True)
    ]
    return mean_job(MeanPlan(1, len(updates)), updates, rows=RowQuorum("holders", fewest))


def rows_job(rows: Array) -> Job:
    uploads = _uploads(len(rows), lambda client: client.share_row(rows[client.number]))
    return job(_gather, *uploads)


@program
def _mean(mpc: Session, uploads: list[Array], terms: Data, rows: Any) -> Data:
    envelopes, payloads = wire.opened_uploads(uploads)
    total = RunningSum(message.read_contents(envelopes[0].text).layout, MeanPlan(**terms))
    for payload in payloads:
        total.add_masked(payload) if mpc.party else total.add_seed(payload.tobytes())
    if rows:
        withhold(mpc, total, RowQuorum(*rows))
    mpc.core.begin("mean")
    mean = total.open(mpc.core)
    return {"mean": mean.value, "error": mean.error, "openings": list(mpc.openings.items())}


@program
def _gather(mpc: Session, uploads: list[Array]) -> Data:
    envelopes, payloads = wire.opened_uploads(uploads)
    (slot,) = message.slots(message.read_contents(envelopes[0].text).layout)
    rows = [
        unpack(payload, [slot])[0] if mpc.party else Generator(payload.tobytes()).words(*slot)
        for payload in payloads
    ]
    return {"share": np.array(rows), "openings": list(mpc.openings.items())}


def _uploads(clients: int, upload: Callable[[Client], None]) -> tuple[Data, Data]:
    first, second = _Frames(), _Frames()
    for client in Client(range(clients), (first, second), DEFAULT_CODEC):
        upload(client)
    return {"uploads": first.sent}, {"uploads": second.sent}


class _Frames:
    def __init__(self) -> None:
        self.sent: list[Array] = []

    def send(self, message: memoryview) -> None:
        self.sent.append(np.frombuffer(message, np.uint8))

    def receive(self) -> Bytes:
        raise AssertionError("an upload awaits no answer")
