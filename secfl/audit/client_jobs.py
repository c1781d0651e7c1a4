"""Jobs with clients. What a real `Client` sends is kept, and then read by a real `Server`."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from secfl.audit.harness import Data, Job, job, program
from secfl.parties import Client, RowQuorum, Server
from secfl.parties.roster import FIRST_HOST, Roster
from secfl.protocols import MeanPlan, Session
from secfl.protocols.channel import Bytes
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
    return job(_mean, *uploads, clients=len(updates), terms=plan.terms, rows=rows)


def quorum_job(values: Array, holds: Array, fewest: int) -> Job:
    """A mean of the rows that at least `fewest` clients hold. Both arrays are by client and row."""
    updates = [
        {"values": rows * held[:, None], "holders": held.astype(np.int64)}
        for rows, held in zip(values, holds, strict=True)
    ]
    return mean_job(MeanPlan(1, len(updates)), updates, rows=RowQuorum("holders", fewest))


def rows_job(rows: Array) -> Job:
    uploads = _uploads(len(rows), lambda client: client.share_row(rows[client.number]))
    return job(_gather, *uploads, clients=len(rows))


@program
def _mean(mpc: Session, uploads: list[Array], clients: int, terms: Data, rows: Any) -> Data:
    mean = _server(mpc, uploads, clients).mean(MeanPlan(**terms), rows=rows and RowQuorum(*rows))
    return {"mean": mean.value, "error": mean.error, "openings": list(mpc.openings.items())}


@program
def _gather(mpc: Session, uploads: list[Array], clients: int) -> Data:
    rows = _server(mpc, uploads, clients).gather()
    return {"share": rows.share, "openings": list(mpc.openings.items())}


def _uploads(clients: int, upload: Callable[[Client], None]) -> tuple[Data, Data]:
    first, second = _Frames(), _Frames()
    for client in Client(range(clients), (first, second), DEFAULT_CODEC):
        upload(client)
    return {"uploads": list(first.frames)}, {"uploads": list(second.frames)}


def _server(mpc: Session, uploads: list[Array], clients: int) -> Server:
    links = {FIRST_HOST: _Frames(uploads)}
    return Server(mpc, Roster(FIRST_HOST + 1, clients), links, lambda hosts: hosts[0])


class _Frames:
    def __init__(self, frames: Sequence[Array] = ()) -> None:
        self.frames = deque(frames)

    def send(self, message: memoryview) -> None:
        self.frames.append(np.frombuffer(message, np.uint8))

    def receive(self) -> Bytes:
        return self.frames.popleft().data
