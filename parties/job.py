"""Running a job: each rank opens its links, plays its role, and ends the job if it fails."""

import contextlib
import math
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from secfl.parties.client import Client
from secfl.parties.encryption import EncryptedChannel
from secfl.parties.mpi_transport import MpiNetwork
from secfl.parties.mpi_world import abort, leave_unless_first, load_mpi
from secfl.parties.own_transport import GuardedChannel, Links
from secfl.parties.roster import DEALER, SERVERS, Roster, patience
from secfl.parties.server import Server
from secfl.protocols.channel import Channel
from secfl.protocols.dealer import Dealer
from secfl.protocols.errors import InputRefused, PeerError, SecflError
from secfl.protocols.fixed_point import FixedPoint
from secfl.protocols.memory import keep_freed_memory
from secfl.protocols.ring import BLOCK
from secfl.protocols.session import DEFAULT_CODEC, Session
from secfl.protocols.simulation import TIMEOUT

T = TypeVar("T")
U = TypeVar("U")

_LAST_WORDS = 1.0  # seconds for a report of failure to get out
_LIBRARIES = (str(Path(__file__).parents[1]), *map(sysconfig.get_path, ["stdlib", "purelib"]))
_MESSAGES_AHEAD = 8  # of a server, for the dealer or a client on the application's channels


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
    if not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout}")
    keep_freed_memory()
    transport = _own_channels if isinstance(comm, Links) else _mpi_channels
    with transport(comm, clients, timeout) as (rank, roster, links):
        if rank == DEALER:
            Dealer().serve(links[0], links[1])
            return None
        if rank not in SERVERS:
            return client(Client(roster.hosted_by(rank), [links[0], links[1]], codec))
        mpc = Session(rank, links[1 - rank], links[DEALER], codec, block)
        result = server(Server(mpc, roster, links))
        mpc.close()
        return result


Place = tuple[int, Roster, Mapping[int, Channel]]


@contextlib.contextmanager
def _mpi_channels(comm: Any, clients: int, timeout: float) -> Iterator[Place]:
    try:
        world = load_mpi().COMM_WORLD
    except SecflError as error:
        raise SystemExit(f"secfl: {error}") from None
    comm = world if comm is None else comm
    try:
        roster = Roster(comm.size, clients)
    except SecflError as error:
        if comm.size < world.size:
            time.sleep(_LAST_WORDS * comm.rank)
            abort(f"secfl: {error}\n")
        leave_unless_first(comm.rank)
        raise SystemExit(f"secfl: {error}") from None
    try:
        network = MpiNetwork(comm, roster, timeout)
        yield comm.rank, roster, _shake_hands(_encrypted(network.channels, roster))
        network.close()
    except KeyboardInterrupt:
        abort("", 130)
    except BaseException as error:
        # Several ranks may meet one fault. The first to speak ends the job, and spares the echo.
        time.sleep(_LAST_WORDS * (isinstance(error, InputRefused) + (comm.rank > 0) / 2))
        abort(f"secfl: {roster.name(comm.rank)} (rank {comm.rank}) failed: {_describe(error)}\n")


@contextlib.contextmanager
def _own_channels(links: Links, clients: int, timeout: float) -> Iterator[Place]:
    rank, roster = links.rank, Roster(links.size, clients)
    if sorted(links.channels) != roster.peers_of(rank):
        raise ValueError(f"rank {rank} needs channels to ranks {roster.peers_of(rank)}")
    window = None if rank in SERVERS else _MESSAGES_AHEAD
    guarded = {
        peer: GuardedChannel(channel, roster.name(peer), patience(rank, peer, timeout), window)
        for peer, channel in links.channels.items()
    }
    encrypted = _encrypted(guarded, roster)
    try:
        yield rank, roster, _shake_hands(encrypted)
        for channel in guarded.values():
            channel.flush()
    except BaseException as error:
        for link in encrypted.values():
            with contextlib.suppress(PeerError):
                link.report(error)
        raise
    finally:
        for channel in guarded.values():
            channel.close(_LAST_WORDS / len(guarded))


def _encrypted(channels: Mapping[int, Channel], roster: Roster) -> dict[int, EncryptedChannel]:
    return {
        peer: EncryptedChannel(channel, roster.name(peer)) for peer, channel in channels.items()
    }


def _shake_hands(links: dict[int, EncryptedChannel]) -> dict[int, EncryptedChannel]:
    for link in links.values():
        link.handshake()
    return links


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
