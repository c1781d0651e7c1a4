"""The same jobs on three MPI ranks, over the encrypted links that `run_mpi` uses.

Rank 0 is the auditor as well as server 0. It sends the jobs, and the other two follow.
"""

import importlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from secfl.audit.harness import Job, Runner, View, Views, play, session_for
from secfl.parties.liveness import Watch
from secfl.parties.mpi_transport import MpiNetwork
from secfl.parties.mpi_world import abort, load_mpi
from secfl.parties.roster import DEALER, Roster
from secfl.protocols import Channel, FixedPoint, SecflError
from secfl.protocols.dealer import Dealer
from secfl.protocols.ring import Array
from secfl.protocols.simulation import TIMEOUT


@contextmanager
def joined() -> Iterator[Runner | None]:
    """On rank 0, a runner that uses all three. The others serve it to the end, then get None."""
    comm = load_mpi().COMM_WORLD
    roster = Roster(comm.size)
    try:
        watch = Watch(MpiNetwork(comm, roster, TIMEOUT), comm.rank, roster, TIMEOUT, b"secfl audit")
        watch.greet()
        links = watch.links
        if comm.rank == 0:
            yield lambda jobs: _lead(links, jobs)
            _lead(links, [])
        else:
            _follow(comm.rank, links)
            yield None
        watch.finish(list(links))
    except KeyboardInterrupt:
        abort("", 130)
    except SecflError as error:
        abort(f"secfl: {error}\n")
    except Exception as error:
        _fail(roster.title(comm.rank), error)


def _follow(rank: int, links: Mapping[int, Channel]) -> None:
    if rank != DEALER:
        importlib.import_module("secfl.audit.suite")  # which defines the programs
    while work := _receive(links[0]):
        if rank == DEALER:
            for _ in range(work):
                Dealer().serve(links[0], links[1])
        else:
            _send(links[0], [_serve(rank, links, _job(*fields))[1:] for fields in work])


def _lead(links: Mapping[int, Channel], jobs: Sequence[Job]) -> list[Views]:
    """No jobs means that the audit is over."""
    _send(links[1], [job._replace(given=({}, job.given[1])) for job in jobs])
    _send(links[DEALER], len(jobs))
    try:
        first = [_serve(0, links, job) for job in jobs]
        second = _receive(links[1]) if jobs else []
    except Exception as error:  # the ranks are out of step, so no later check could run
        _fail("server 0", error)
    return [
        (own, View(job.given[1], *other))
        for job, own, other in zip(jobs, first, second, strict=True)
    ]


def _serve(party: int, links: Mapping[int, Channel], job: Job) -> View:
    mpc = session_for(job)(party, links[1 - party], links[DEALER], job.codec, job.block)
    view = play(mpc, job)
    mpc.close()
    return view


def _fail(who: str, error: Exception) -> NoReturn:
    abort(f"secfl: The audit failed on {who}: {type(error).__name__}: {error}\n")


def _job(program: str, given: Any, codec: list[int], block: int, recorded: bool) -> Job:
    return Job(program, given, FixedPoint(*codec), block, recorded)


def _send(link: Channel, data: object) -> None:
    """JSON, in which each array is a place in a second message."""
    content = bytearray()

    def place(item: Array | FixedPoint) -> object:
        if isinstance(item, FixedPoint):
            return item.ring_bits, item.fraction_bits
        start = len(content)
        content.extend(item.tobytes() + bytes(-item.nbytes % 8))
        return {"array": (item.shape, item.dtype.str, start)}

    link.send(memoryview(json.dumps(data, default=place).encode()))
    link.send(memoryview(content))


def _receive(link: Channel) -> Any:
    text, content = bytes(link.receive()), link.receive()

    def fetch(item: dict[str, Any]) -> object:
        if list(item) != ["array"]:
            return item
        shape, dtype, start = item["array"]
        return np.ndarray(shape, dtype, content, start)

    return json.loads(text, object_hook=fetch)
