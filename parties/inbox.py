"""What a server has from its clients, and what they still owe it.

A payload stays with its sender until it is wanted, and only a few are fetched at a time. So memory
does not grow with the number of clients.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from secfl.parties.link import BURST
from secfl.parties.liveness import Watch
from secfl.parties.message import LONGEST_ENVELOPE, Envelope
from secfl.parties.roster import FIRST_HOST
from secfl.protocols.channel import Bytes
from secfl.protocols.errors import PeerError, ProtocolError, SecflError

LARGEST_UPLOAD = 1 << 30
_AT_A_TIME = 4  # payloads that are fetched at once, not counting those that have stalled
_CROWDED = 1 << 28  # bytes under way, up to which slow payloads are not counted either
_STALL = 0.5  # seconds
_GRACE = 5.0  # seconds for a late client to finish, once the servers have


class Inbox:
    """A host is a rank of clients. Methods that read from one raise if its link has ended."""

    def __init__(self, watch: Watch) -> None:
        self.watch, self.roster = watch, watch.roster
        self.links = {peer: link for peer, link in watch.links.items() if peer >= FIRST_HOST}
        self.largest_upload = LARGEST_UPLOAD
        self.uploaded = 0
        #: For each host, the last round that each of its clients has yet to answer.
        self.owed: dict[int, dict[int, int]] = {}
        #: For each host whose link has ended, why.
        self.lost: dict[int, SecflError] = {
            host: PeerError(f"{self.roster.title(host)} never connected")
            for host in range(FIRST_HOST, self.roster.ranks)
            if host not in self.links
        }
        self.lost |= {host: link.failure for host, link in self.links.items() if link.failure}
        #: Those that the servers have given so far.
        self.deadlines: set[float] = set()
        self._heads: dict[int, Envelope] = {}
        self._fetching: dict[int, float] = {}

    def head(self, host: int) -> Envelope | None:
        """The envelope of a host's next message, if it has come."""
        if host not in self._heads:
            if (frame := self._poll(host, LONGEST_ENVELOPE)) is None:
                return None
            try:
                self._heads[host] = self._open(host, frame)
            except ProtocolError as error:
                self.links[host].refuse(error)
                self._lose(host, error)
                raise
        return self._heads[host]

    def take(self, host: int) -> Bytes | None:
        """The payload under `head`, if it is whole by now. The host's next message moves up."""
        envelope = self._heads[host]
        payload: Bytes | None = b""
        if envelope.size:
            if host not in self._fetching:
                if not self._has_room(envelope.size):
                    return None
                self._fetching[host] = time.monotonic()
            if (payload := self._poll(host, envelope.size)) is None:
                return None
            del self._fetching[host]
        del self._heads[host]
        owed = self.owed.get(host, {})
        if envelope.round >= owed.get(envelope.client, math.inf):
            del owed[envelope.client]
        return payload

    def is_stale(self, host: int, envelope: Envelope) -> bool:
        return envelope.round <= self.owed.get(host, {}).get(envelope.client, -math.inf)

    def drop(self, host: int, unwanted: Callable[[int, Envelope], bool]) -> None:
        """Drop the unwanted messages that have come, and notice if the link has ended."""
        with suppress(SecflError):
            for _ in range(BURST):
                envelope = self.head(host)
                if not envelope or not unwanted(host, envelope) or self.take(host) is None:
                    return

    def await_goodbyes(self) -> set[int]:
        """The hosts that do not finish. Where there were deadlines, they get one more to do so."""
        watch = self.watch
        if not self.deadlines and not watch.network.outlives_clients:
            for host, link in self.links.items():
                if host in self._heads:
                    raise ProtocolError(f"{link.peer} sent a message that was never read")
                link.await_goodbye()
            return set()

        longest = max(self.deadlines - {math.inf}, default=watch.timeout)
        grace = {host: _GRACE if self.owed.get(host) else longest for host in self.links}
        start, busy = time.monotonic(), set(self.links)

        def is_over() -> bool:
            for host in list(busy):
                self.drop(host, lambda *_: True)
                link = self.links[host]
                if link.failure or (host in self.lost and link.wire.is_flushed()):
                    busy.remove(host)
            return all(time.monotonic() - start > max(grace[host], _GRACE) for host in busy)

        watch.network.wait(is_over, watch.timeout)
        return busy | {host for host, link in self.links.items() if link.failure}

    def _open(self, host: int, frame: Bytes) -> Envelope:
        sender = self.links[host].peer
        envelope = Envelope.decode(frame, sender)
        if envelope.client not in self.roster.range_of(host):
            raise ProtocolError(f"{sender} posed as client {envelope.client}")
        if envelope.size > self.largest_upload:
            raise ProtocolError(
                f"{sender} announced {envelope.size:,} bytes, "
                f"but the server takes {self.largest_upload:,} at most"
            )
        return envelope

    def _poll(self, host: int, limit: int) -> Bytes | None:
        if host in self.lost:
            raise self.lost[host].with_traceback(None)
        try:
            frame = self.links[host].poll(limit)
        except SecflError as error:
            self._lose(host, error)
            raise
        self.uploaded += 0 if frame is None else len(frame)
        return frame

    def _lose(self, host: int, error: SecflError) -> None:
        self.lost[host] = error
        for table in (self.owed, self._heads, self._fetching):
            table.pop(host, None)

    def _has_room(self, size: int) -> bool:
        """A few clients on thin links must not make all the others miss the deadline."""
        recent, starts = time.monotonic() - _STALL, self._fetching
        moving = [h for h in starts if max(starts[h], self.links[h].wire.heard) > recent]
        if size + sum(self._heads[host].size for host in moving) <= _CROWDED:
            moving = [host for host in moving if starts[host] > recent]
        return len(moving) < _AT_A_TIME
