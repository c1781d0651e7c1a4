"""Running a job: each rank opens its links, plays its role, and ends the job if it fails."""

import sys
import sysconfig
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from secfl.parties.client import Client
from secfl.parties.encryption import EncryptedChannel
from secfl.parties.liveness import Network, Watch
from secfl.parties.mpi_transport import MpiNetwork
from secfl.parties.mpi_world import abort, leave_unless_first, load_mpi
from secfl.parties.own_transport import Links, OwnNetwork
from secfl.parties.roster import DEALER, SERVERS, Roster
from secfl.parties.server import Server
from secfl.protocols.dealer import Dealer
from secfl.protocols.errors import InputRefused, PeerError, SecflError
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
    links: Links,
    *,
    codec: FixedPoint = DEFAULT_CODEC,
    block: int = BLOCK,
    timeout: float = TIMEOUT,
) -> T | None:
    """`run_mpi` over the application's own channels, which it encrypts.

    An error is raised where it happened, and as a `PeerError` at the other parties.
    """
    if not isinstance(links, Links):
        raise TypeError("run_over takes Links(rank, channels)")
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
) -> T | U | None:
    """Run `server` on ranks 0 and 1, the dealer on rank 2, and `client` on the others.

    `comm` is an MPI communicator, by default the whole job, or `Links`.
    """
    check_timeout(timeout)
    keep_freed_memory()
    transport = _over_own_channels if isinstance(comm, Links) else _over_mpi
    with transport(comm, clients, timeout) as (rank, roster, network):
        watch = Watch(network, rank, roster, timeout)
        links = {p: EncryptedChannel(link, roster.title(p)) for p, link in watch.links.items()}
        result: T | U | None = None
        with _telling_of_failure(links.values()) if isinstance(comm, Links) else nullcontext():
            for link in links.values():
                link.handshake()
            if rank in SERVERS:
                mpc = Session(rank, links[1 - rank], links[DEALER], codec, block)
                result = server(Server(mpc, roster, links, watch.first_ready))
                mpc.close()
            elif rank == DEALER:
                Dealer().serve(links[0], links[1])
            else:
                result = client(Client(roster.hosted_by(rank), [links[0], links[1]], codec))
            watch.finish(links)
    return result


Place = tuple[int, Roster, Network]


@contextmanager
def _over_mpi(comm: Any, clients: int, timeout: float) -> Iterator[Place]:
    try:
        mpi = load_mpi()
    except SecflError as error:
        raise SystemExit(f"secfl: {error}") from None
    comm = mpi.COMM_WORLD if comm is None else comm
    if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise TypeError("comm must be Links, or an MPI communicator that this rank belongs to")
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
        yield comm.rank, roster, network
        network.comm.Free()
    except KeyboardInterrupt:
        abort("", 130)
    except BaseException as error:
        # Several ranks may meet one fault. The first to speak ends the job, and spares the echo.
        time.sleep(_LAST_WORDS * (isinstance(error, InputRefused) + (comm.rank > 0) / 2))
        abort(f"secfl: {roster.title(comm.rank)} failed: {_describe(error)}\n")


@contextmanager
def _over_own_channels(links: Links, clients: int, timeout: float) -> Iterator[Place]:
    roster = Roster(links.size, clients)
    network = OwnNetwork(links, roster, timeout)
    try:
        yield links.rank, roster, network
    finally:
        for wire in network.wires.values():
            wire.close(_LAST_WORDS / len(network.wires))


@contextmanager
def _telling_of_failure(links: Iterable[EncryptedChannel]) -> Iterator[None]:
    """Without MPI there is no abort, and peers would wait out their deadlines."""
    try:
        yield
    except BaseException as error:
        for link in links:
            with suppress(PeerError):
                link.report(error)
        raise


def _describe(error: BaseException) -> str:
    """One message. Under `python -X dev`, the whole traceback."""
    if sys.flags.dev_mode:
        return "".join(traceback.format_exception(error)).rstrip()
    expected = isinstance(error, SecflError)
    frames = traceback.extract_tb(error.__traceback__)
    in_program = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    places = in_program or ([] if expected else frames)
    where = f" (at {places[-1].filename}:{places[-1].lineno})" if places else ""
    return f"{error}{where}" if expected else f"{type(error).__name__}: {error}{where}"
