"""Wires over MPI that wait without taking a core from the ranks that work.

MPI's blocking calls spin. Here a wait spins only briefly, then sleeps for ever longer. It does
not sleep during a transfer, which may need both ends to keep copying, unless that has stalled.
"""

import os
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from secfl.parties.mpi_world import load_mpi, unlink_shared_memory
from secfl.parties.roster import FIRST_HOST, SERVERS, Roster
from secfl.parties.wire import check_size
from secfl.protocols.channel import Bytes
from secfl.protocols.errors import PeerError, ProtocolError
from secfl.protocols.memory import allocate
from secfl.protocols.ring import spans

_SPIN, _SHORTEST_SLEEP, _LONGEST_SLEEP, _CROWDED_SLEEP = 200e-6, 50e-6, 5e-3, 20e-3
_CROWD = 64  # ranks
_POLLS_A_PEER = 4
# In mid-protocol the other server answers within the time it takes to prepare a like message.
# Sleeping then costs a third of the speed, since the kernel puts both servers on one core.
_SPIN_PER_BYTE = 10e-9

_SMALL = 8000  # bytes that travel without a header
_PIECE = 1 << 30  # Open MPI refuses messages of over 2 GiB
_CLIENT_PIECE = 4 << 20  # so that a server can tell a long upload from a stalled one
_WINDOW = 4 << 20  # bytes by which the dealer or a client may run ahead of a server
_LINGER = 0.1  # seconds that a client waits for a server to start on its upload
_STALL, _STALL_PER_BYTE = 2.0, 50e-9  # seconds after which a transfer is not worth spinning for

_WHOLE, _HEADER, _PAYLOAD, _UNUSED, ENDING = range(5)  # tags
_SIZES = struct.Struct("!QQ")  # a header: the bytes of the frame, and of each piece


@dataclass(slots=True)
class _Outgoing:
    #: Of a large frame, the first is its header, which completes when the receiver starts on it.
    requests: list[Any]
    size: int
    #: Pieces that are each sent once the last has left.
    paced: Iterator[memoryview] | None = None
    hot_until: float | None = None


class MpiNetwork:
    """One rank's wires, on a private copy of the communicator."""

    is_secure = outlives_clients = False

    def __init__(self, comm: Any, roster: Roster, timeout: float) -> None:
        self.mpi, self.rank = load_mpi(), int(comm.rank)
        self.wires: dict[int, MpiWire] = {}
        #: The wires that may have a large frame on its way.
        self.loaded: set[MpiWire] = set()
        self._longest_sleep = _CROWDED_SLEEP if roster.ranks >= _CROWD else _LONGEST_SLEEP
        is_open_mpi = self.mpi.get_vendor()[0] == "Open MPI"
        self.pace = _pace(is_open_mpi)
        # MPICH takes in one waiting message a poll, and other peers' may be ahead of ours.
        self._polls_a_peer = 0 if is_open_mpi else _POLLS_A_PEER
        self.comm, joined = comm.Idup()
        if not self.wait(joined.Test, timeout):
            raise PeerError(f"not every rank joined within {timeout:g} s")
        if comm.size == self.mpi.COMM_WORLD.size:  # all are in, and a kill would leave no time
            unlink_shared_memory()
        # A rank of several clients is faster if it goes straight on to the next.
        lingers = self.rank >= FIRST_HOST and len(roster.range_of(self.rank)) == 1
        for peer in roster.peers_of(self.rank):
            self.wires[peer] = MpiWire(self, peer, roster.title(peer), lingers)

    def wait(
        self, done: Callable[[], bool], timeout: float, spin: float = 0.0, usual: float = 0.0
    ) -> bool:
        start, spin = time.monotonic(), max(spin, _SPIN)
        while not done():
            waited = time.monotonic() - start
            if waited > timeout:
                return False
            copying = [wire for wire in list(self.loaded) if wire.keep_copying()]
            if copying or max(waited, usual / 8) < spin:
                os.sched_yield()
            else:
                time.sleep(min(max(waited / 8, usual / 8, _SHORTEST_SLEEP), self._longest_sleep))
                for _ in range(self._polls_a_peer * len(self.wires)):
                    self.comm.Iprobe(self.rank, _UNUSED)
        return True


class MpiWire:
    def __init__(self, network: MpiNetwork, peer: int, name: str, lingers: bool) -> None:
        self._network, self._peer, self._name, self._lingers = network, peer, name, lingers
        self._comm, self._mpi = network.comm, network.mpi
        self.heard, self.spin = time.monotonic(), 0.0
        self._outgoing: deque[_Outgoing] = deque()
        self._unsent = 0
        self._inbox, self._status = memoryview(bytearray(_SMALL)), self._mpi.Status()
        self._request: Any = None
        self._frame: memoryview | None = None  # a large one, while it comes
        self._pieces: Iterator[slice] = iter(())
        self._hot_until = self._patience = 0.0
        self._pace = network.pace if peer >= FIRST_HOST else None
        self._piece = self._pace or (_PIECE if network.rank < FIRST_HOST else _CLIENT_PIECE)

    def post(self, frame: memoryview) -> None:
        size, comm, peer, rank = len(frame), self._comm, self._peer, self._network.rank
        if peer in SERVERS and rank in SERVERS:
            self.spin = min(_SPIN + size * _SPIN_PER_BYTE, _LONGEST_SLEEP)
        if size <= _SMALL:
            # A heartbeat counts as unsent until it is read. Unread ones would fill MPI's buffers.
            send = comm.Isend if size or peer < FIRST_HOST else comm.Issend
            outgoing = _Outgoing([send(frame, peer, _WHOLE)], size)
        else:
            outgoing = _Outgoing([comm.Issend(_SIZES.pack(size, self._piece), peer, _HEADER)], size)
            pieces = (frame[span] for span in spans(size, self._piece))
            if self._pace:
                outgoing.paced = pieces
            else:
                outgoing.requests += [comm.Isend(piece, peer, _PAYLOAD) for piece in pieces]
            self._network.loaded.add(self)
            self._patience = time.monotonic() + _LINGER
        self._outgoing.append(outgoing)
        self._unsent += size
        self._reap()

    def poll(self, limit: float) -> Bytes | None:
        if self._request is None:
            self._request = self._comm.Irecv(self._inbox, self._peer, self._mpi.ANY_TAG)
        while self._request.Test(self._status):
            self.heard, self._request = time.monotonic(), None
            if self._frame is None:
                if self._status.Get_tag() == _WHOLE:
                    return bytearray(self._inbox[: self._status.Get_count()])
                size, piece = _SIZES.unpack_from(self._inbox)
                check_size(size, limit, self._name)
                if not piece:
                    raise ProtocolError(f"{self._name} sent a frame with a damaged header")
                self._frame, self._pieces = allocate(size).data, spans(size, piece)
            if (span := next(self._pieces, None)) is None:
                frame, self._frame = self._frame, None
                return frame
            self._request = self._comm.Irecv(self._frame[span], self._peer, _PAYLOAD)
            self._hot_until = _stalled_by(span.stop - span.start)
            self._network.loaded.add(self)
        return None

    def is_flushed(self) -> bool:
        self._reap()
        return not self._outgoing

    def is_full(self) -> bool:
        if self._lingers and self._unsent > _SMALL and self._is_being_taken():
            return True
        if self._unsent > _WINDOW:
            self._reap()
        return bool(self._outgoing) and self._unsent - self._outgoing[-1].size > _WINDOW

    def close(self) -> None:
        """MPI cannot cancel a send."""

    def keep_copying(self) -> bool:
        """Send what can be sent. Whether a large frame is under way, in either direction."""
        if self._frame is not None and time.monotonic() < self._hot_until:
            return True
        if self.is_flushed():
            self._network.loaded.discard(self)
            return False
        first = self._outgoing[0]
        if first.hot_until is None and first.size > _SMALL and first.requests[0].Test():
            first.hot_until = _stalled_by(first.size)
        return time.monotonic() < (first.hot_until or 0.0)

    def _is_being_taken(self) -> bool:
        """Without single-copy transfer, a frame moves only while its sender is inside MPI."""
        return self.keep_copying() or (bool(self._outgoing) and time.monotonic() < self._patience)

    def _reap(self) -> None:
        while self._outgoing and self._mpi.Request.Testall(self._outgoing[0].requests):
            first = self._outgoing[0]
            if first.paced and (piece := next(first.paced, None)):
                first.requests = [self._comm.Isend(piece, self._peer, _PAYLOAD)]
                first.hot_until = _stalled_by(len(piece))
            else:
                self._unsent -= self._outgoing.popleft().size


def _pace(is_open_mpi: bool) -> int | None:
    """How many bytes a server may have under way to one client, if there is a limit.

    Without single-copy transfer, a sender has one pool of buffers for all its peers: 1 MB in MPICH,
    and 16 MB in Open MPI. A client that stalled in mid-download must not hold them all.
    """
    if is_open_mpi:  # which decides on single-copy transfer without telling
        return 1 << 20
    return 1 << 17 if os.environ.get("MPIR_CVAR_CH4_CMA_ENABLE") == "0" else None


def _stalled_by(size: int) -> float:
    return time.monotonic() + _STALL + size * _STALL_PER_BYTE
