"""Channels over MPI that wait without taking a core from the ranks that work.

MPI's blocking calls spin. Here a wait spins only briefly, then sleeps for ever longer. It never
sleeps during a transfer, which may need both ends to keep copying.
"""

import math
import os
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from secfl.parties.mpi_world import load_mpi
from secfl.parties.roster import SERVERS, Roster, patience
from secfl.protocols.channel import Bytes
from secfl.protocols.errors import PeerError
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
_WINDOW = 4 << 20  # bytes by which the dealer or a client may run ahead of a server

_WHOLE, _HEADER, _PAYLOAD = range(3)  # tags


class _Outgoing(NamedTuple):
    requests: list[Any]
    size: int
    header: Any = None  # completes when the receiver starts on the payload


class MpiNetwork:
    """One rank's channels, on a private copy of the communicator."""

    def __init__(self, comm: Any, roster: Roster, timeout: float) -> None:
        self.mpi, self.rank = load_mpi(), int(comm.rank)
        self.wires: dict[int, MpiChannel] = {}
        #: The channels whose large messages may not all have been taken yet.
        self.loaded: set[MpiChannel] = set()
        self._longest_sleep = _CROWDED_SLEEP if roster.ranks >= _CROWD else _LONGEST_SLEEP
        self.comm, joined = comm.Idup()
        if not self.wait(joined.Test, timeout):
            raise PeerError(f"not every rank joined within {timeout:g} s")
        for peer in roster.peers_of(self.rank):
            name = roster.title(peer)
            self.wires[peer] = MpiChannel(self, peer, name, patience(self.rank, peer, timeout))

    def wait(self, done: Callable[[], bool], timeout: float, spin: float = _SPIN) -> bool:
        """Whether `done` came true in time. It does not sleep for the first `spin` seconds."""
        start = time.monotonic()
        while not done():
            waited = time.monotonic() - start
            if waited > timeout:
                return False
            if waited < spin or self._is_sending():
                os.sched_yield()
            else:
                time.sleep(min(max(waited / 8, _SHORTEST_SLEEP), self._longest_sleep))
                # MPICH takes in one waiting message a poll, and other peers' may be ahead of ours.
                for _ in range(_POLLS_A_PEER * len(self.wires)):
                    if done():
                        return True
        return True

    def _is_sending(self) -> bool:
        return any(channel.is_sending() for channel in list(self.loaded))


class MpiChannel:
    def __init__(self, network: MpiNetwork, peer: int, name: str, timeout: float) -> None:
        self._network, self._peer, self._name, self._timeout = network, peer, name, timeout
        self._comm, self._mpi = network.comm, network.mpi
        self._inbox, self._status = memoryview(bytearray(_SMALL)), self._mpi.Status()
        self._outgoing: deque[_Outgoing] = deque()
        self._unsent, self._spin = 0, _SPIN
        # Servers send to each other at the same time, so they must never wait in `send`.
        self._window = math.inf if network.rank in SERVERS else _WINDOW

    def send(self, message: memoryview) -> None:
        size, comm = len(message), self._comm
        if self._peer in SERVERS and self._network.rank in SERVERS:
            self._spin = min(_SPIN + size * _SPIN_PER_BYTE, _LONGEST_SLEEP)
        if size <= _SMALL:
            self._post(_Outgoing([comm.Isend(message, self._peer, _WHOLE)], size))
            return
        if self._unsent > self._window:
            self._drain_to(self._window)
        header = comm.Issend(size.to_bytes(8), self._peer, _HEADER)
        pieces = [comm.Isend(message[span], self._peer, _PAYLOAD) for span in spans(size, _PIECE)]
        self._post(_Outgoing([header, *pieces], size, header))
        self._network.loaded.add(self)

    def receive(self) -> Bytes:
        request = self._comm.Irecv(self._inbox, self._peer, self._mpi.ANY_TAG)
        self._await(partial(request.Test, self._status), "sent nothing", self._spin)
        if self._status.Get_tag() == _WHOLE:
            return bytearray(self._inbox[: self._status.Get_count()])
        message = allocate(int.from_bytes(self._inbox[:8])).data
        for span in spans(len(message), _PIECE):
            request = self._comm.Irecv(message[span], self._peer, _PAYLOAD)
            self._await(request.Test, "stalled in mid-message", spin=math.inf)
        return message

    def has_message(self) -> bool:
        return bool(self._comm.Iprobe(self._peer, self._mpi.ANY_TAG))

    def flush(self) -> None:
        self._drain_to(-1)

    def is_sending(self) -> bool:
        """Whether the peer is taking a large message right now."""
        self._reap()
        if not self._outgoing:
            self._network.loaded.discard(self)
            return False
        header = self._outgoing[0].header
        return header is not None and bool(header.Test())

    def _post(self, message: _Outgoing) -> None:
        self._outgoing.append(message)
        self._unsent += message.size
        self._reap()

    def _reap(self) -> None:
        while self._outgoing and self._mpi.Request.Testall(self._outgoing[0].requests):
            self._unsent -= self._outgoing.popleft().size

    def _drain_to(self, size: float) -> None:
        def drained() -> bool:
            self._reap()
            return self._unsent <= size or not self._outgoing

        self._await(drained, "read nothing")

    def _await(self, done: Callable[[], bool], failure: str, spin: float = _SPIN) -> None:
        if not self._network.wait(done, self._timeout, spin):
            raise PeerError(
                f"{self._name} {failure} for {self._timeout:g} s. "
                "If it is only slow, raise the timeout."
            )
