"""Running a job: each rank opens its links, plays its role, and ends the job if it fails."""

import json
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from secfl.parties.agreement import write_terms
from secfl.parties.client import Client
from secfl.parties.inbox import Inbox
from secfl.parties.link import Link
from secfl.parties.liveness import Watch
from secfl.parties.mpi_ending import settle
from secfl.parties.mpi_transport import MpiNetwork
from secfl.parties.mpi_world import abort, leave_unless_first, load_mpi
from secfl.parties.own_transport import Links, OwnNetwork
from secfl.parties.roster import DEALER, FIRST_HOST, SERVERS, Roster
from secfl.parties.server import Server
from secfl.parties.tls_links import TlsLinks, connect
from secfl.parties.tls_transport import TlsNetwork
from secfl.parties.wire import Network
from secfl.protocols.dealer import Dealer
from secfl.protocols.errors import InputRefused, SecflError
from secfl.protocols.fixed_point import FixedPoint
from secfl.protocols.memory import keep_freed_memory
from secfl.protocols.ring import BLOCK
from secfl.protocols.session import DEFAULT_CODEC, Session
from secfl.protocols.simulation import TIMEOUT, check_timeout

T = TypeVar("T")
U = TypeVar("U")

_LAST_WORDS = 1.0  # seconds for a report of failure to get out
_LIBRARIES = (str(Path(__file__).parents[1]), *map(sysconfig.get_path, ["stdlib", "purelib"]))


def run_mpi(
    program: Callable[[Session], T],
    comm: Any = None,
    *,
    codec: FixedPoint = DEFAULT_CODEC,
    block: int = BLOCK,
    timeout: float = TIMEOUT,
) -> T | None:
    """Run a program on the three ranks of `comm`, by default the whole job.

    Each server gets its own result, and the dealer None. An error on any rank is printed there
    and aborts the MPI job.
    """
    return run_federation(
        lambda server: program(server.mpc), lambda _: None,
        clients=0, comm=comm, codec=codec, block=block, timeout=timeout,
    )  # fmt: skip


def run_over(
    program: Callable[[Session], T],
    links: Links | TlsLinks,
    *,
    codec: FixedPoint = DEFAULT_CODEC,
    block: int = BLOCK,
    timeout: float = TIMEOUT,
) -> T | None:
    """`run_mpi` over TLS, or over the application's own channels, which it encrypts.

    An error is raised where it happened, and as a `PeerError` at the other parties.
    """
    if not isinstance(links, Links | TlsLinks):
        raise TypeError("run_over takes Links(rank, channels) or TlsLinks(role, roster, key)")
    return run_mpi(program, links, codec=codec, block=block, timeout=timeout)


def run_federation(
    server: Callable[[Server], T],
    client: Callable[[Client], U],
    *,
    clients: int,
    comm: Any = None,
    codec: FixedPoint = DEFAULT_CODEC,
    block: int = BLOCK,
    timeout: float = TIMEOUT,
    agreement: str = "",
) -> T | U | None:
    """Run `server` on ranks 0 and 1, the dealer on rank 2, and `client` on the others.

    `comm` is an MPI communicator, by default the whole job, or `TlsLinks` or `Links`. All
    parties must give the same `agreement`, such as their settings with one on a line.
    """
    check_timeout(timeout)
    keep_freed_memory()
    is_mpi = not isinstance(comm, Links | TlsLinks)
    with (_over_mpi if is_mpi else _over_links)(comm, clients, timeout, agreement) as place:
        rank, roster = place.rank, place.roster
        watch = Watch(place.network, rank, roster, timeout, place.terms)
        links = watch.links
        result: T | U | None = None
        with nullcontext() if is_mpi else _telling_of_failure(links.values()):
            watch.greet()
            if rank in SERVERS:
                mpc, inbox = (
                    Session(rank, links[1 - rank], links[DEALER], codec, block),
                    Inbox(watch),
                )
                result = server(Server(mpc, inbox))
                mpc.close()
                place.stragglers = _dismiss_clients(watch, inbox)
            elif rank == DEALER:
                Dealer().serve(links[0], links[1])
            else:
                result = client(Client(roster.hosted_by(rank), [links[0], links[1]], codec))
            watch.finish([peer for peer in links if peer < FIRST_HOST])
    return result


def _dismiss_clients(watch: Watch, inbox: Inbox) -> set[int]:
    """The ranks of clients that either server gave up on."""
    watch.say_goodbye(list(inbox.links))
    stragglers, other = inbox.await_goodbyes(), watch.links[1 - watch.rank]
    other.send(memoryview(json.dumps(sorted(stragglers)).encode()))
    return stragglers.union(json.loads(bytes(other.receive())))


@dataclass
class _Place:
    rank: int
    roster: Roster
    network: Network
    terms: bytes
    stragglers: Collection[int] = ()


@contextmanager
def _over_mpi(comm: Any, clients: int, timeout: float, agreement: str) -> Iterator[_Place]:
    try:
        mpi = load_mpi()
    except SecflError as error:
        raise SystemExit(f"secfl: {error}") from None
    comm = mpi.COMM_WORLD if comm is None else comm
    if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise TypeError("comm must be links, or an MPI communicator that this rank belongs to")
    try:
        roster = Roster(comm.size, clients)
    except SecflError as error:
        if comm.size < mpi.COMM_WORLD.size:
            time.sleep(_LAST_WORDS * comm.rank)
            abort(f"secfl: {error}\n")
        leave_unless_first(comm.rank)
        raise SystemExit(f"secfl: {error}") from None
    try:
        network = MpiNetwork(comm, roster, timeout)
        yield (place := _Place(comm.rank, roster, network, write_terms(roster, agreement)))
        settle(network, place.stragglers, timeout)
    except KeyboardInterrupt:
        abort("", 130)
    except BaseException as error:
        # Several ranks may meet one fault. The first to speak ends the job, and spares the echo.
        time.sleep(_LAST_WORDS * (isinstance(error, InputRefused) + (comm.rank > 0) / 2))
        abort(f"secfl: {roster.title(comm.rank)} failed: {describe_error(error)}\n")


@contextmanager
def _over_links(
    links: Links | TlsLinks, clients: int, timeout: float, agreement: str
) -> Iterator[_Place]:
    roster = Roster(links.size, clients)
    network: Network = OwnNetwork(links, roster) if isinstance(links, Links) else TlsNetwork()
    try:
        if isinstance(links, TlsLinks) and isinstance(network, TlsNetwork):
            connect(links, network, roster, write_terms(roster, links.pins + agreement))
            links.has_started = True
        yield _Place(links.rank, roster, network, write_terms(roster, agreement))
    finally:
        wires = network.wires.values()
        network.wait(lambda: all(wire.is_flushed() for wire in wires), _LAST_WORDS)
        for wire in wires:
            wire.close()


@contextmanager
def _telling_of_failure(links: Iterable[Link]) -> Iterator[None]:
    """Without MPI there is no abort, and peers would wait out their deadlines."""
    try:
        yield
    except BaseException as error:
        for link in links:
            link.report(error)
        raise


def describe_error(error: BaseException) -> str:
    """One message. Under `python -X dev`, the whole traceback."""
    if sys.flags.dev_mode:
        return "".join(traceback.format_exception(error)).rstrip()
    expected = isinstance(error, SecflError)
    frames = traceback.extract_tb(error.__traceback__)
    in_program = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    places = in_program or ([] if expected else frames)
    where = f" (at {places[-1].filename}:{places[-1].lineno})" if places else ""
    return f"{error}{where}" if expected else f"{type(error).__name__}: {error}{where}"
