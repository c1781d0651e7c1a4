"""Heartbeats and goodbyes, which make every transport's deadlines mean "nothing is happening".

A server that makes progress tells its peers so now and then, and an idle peer waits on. In a
deadlock the heartbeats stop, and the deadlines end the job.
"""

import contextlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from secfl.parties.roster import SERVERS, Roster
from secfl.protocols.channel import Bytes, Channel
from secfl.protocols.errors import PeerError, ProtocolError

# Both are shorter than any encrypted message.
_HEARTBEAT, _GOODBYE = memoryview(b""), memoryview(b".")


class Wire(Channel, Protocol):
    """A channel whose waits have a deadline."""

    def has_message(self) -> bool: ...

    def flush(self) -> None:
        """Wait until all that was sent has left."""


class Network(Protocol):
    """What a transport gives a rank."""

    @property
    def wires(self) -> Mapping[int, Wire]: ...

    def wait(self, done: Callable[[], bool], timeout: float) -> bool:
        """Whether `done` came true in time."""


class Watch:
    """One rank's links, by the peer's rank."""

    def __init__(self, network: Network, rank: int, roster: Roster, timeout: float) -> None:
        self._network, self._roster, self._timeout = network, roster, timeout
        self._next_beat = time.monotonic() + timeout / 4 if rank in SERVERS else math.inf
        self._last_ready = 0
        self.links = {
            # Heartbeats are passed on to higher ranks only, or they would echo for ever.
            peer: _Link(self, wire, roster.title(peer), relays=peer < rank)
            for peer, wire in network.wires.items()
        }

    def note_progress(self) -> None:
        if time.monotonic() > self._next_beat:
            self._next_beat = time.monotonic() + self._timeout / 4
            for wire in self._network.wires.values():
                wire.send(_HEARTBEAT)

    def first_ready(self, hosts: Sequence[int]) -> int:
        """A rank of clients that has sent something. Ranks that are ready together take turns."""
        turns = sorted(hosts, key=lambda host: (host <= self._last_ready, host))

        def any_ready() -> bool:
            for host in turns:
                if self.links[host].has_message():
                    self._last_ready = host
                    return True
            if all(self.links[host].has_finished for host in hosts):
                raise PeerError("every client finished without sending what was expected of it")
            return False

        if not self._network.wait(any_ready, self._timeout):
            silent = "; ".join(map(self._roster.title, sorted(hosts)[:5]))
            more = f" and {len(hosts) - 5} more ranks" if len(hosts) > 5 else ""
            raise PeerError(f"{silent}{more} sent nothing for {self._timeout:g} s")
        return self._last_ready

    def finish(self, links: Mapping[int, Channel]) -> None:
        """Return once every peer has finished too, so that a stalled one is still noticed."""
        self._next_beat = math.inf
        for wire in self._network.wires.values():
            wire.send(_GOODBYE)
        for peer, link in links.items():
            with contextlib.suppress(_Finished):
                link.receive()  # also raises if this is the peer's report of a failure
                raise ProtocolError(
                    f"{self._roster.title(peer)} sent a message that was never read"
                )
            self._network.wires[peer].flush()


class _Finished(PeerError):
    pass


class _Link:
    def __init__(self, watch: Watch, wire: Wire, peer: str, relays: bool) -> None:
        self._watch, self._wire, self._peer, self._relays = watch, wire, peer, relays
        self._arrived: Bytes | None = None
        self.has_finished = False

    def send(self, message: memoryview) -> None:
        self._wire.send(message)

    def receive(self) -> Bytes:
        while self._arrived is None:
            if self.has_finished:
                raise _Finished(f"{self._peer} finished without sending what was expected of it")
            self._take()
        message, self._arrived = self._arrived, None
        self._watch.note_progress()
        return message

    def has_message(self) -> bool:
        while self._arrived is None and not self.has_finished and self._wire.has_message():
            self._take()
        return self._arrived is not None

    def _take(self) -> None:
        message = self._wire.receive()
        if len(message) > len(_GOODBYE):
            self._arrived = message
        elif len(message) == len(_GOODBYE):
            self.has_finished = True
        elif self._relays:
            self._watch.note_progress()
