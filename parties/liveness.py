"""One rank's links from greeting to goodbye, with deadlines that mean "nothing is happening".

A server that makes progress tells its peers so now and then, and an idle peer waits on. In a
deadlock the heartbeats stop, and the deadlines end the job.
"""

import math
import time
from itertools import zip_longest

from secfl.parties.link import Link
from secfl.parties.roster import FIRST_HOST, SERVERS, Roster, patience
from secfl.parties.wire import Network
from secfl.protocols.channel import Bytes
from secfl.protocols.errors import PeerError, ProtocolError, SecflError

_LONGEST_GREETING = 1 << 20
_VERSION = "link format = 2"


class Watch:
    """The links by the peer's rank. Both ends of each must hold the same `agreement`."""

    def __init__(
        self, network: Network, rank: int, roster: Roster, timeout: float, agreement: str = ""
    ) -> None:
        self.network, self.rank, self.roster, self.timeout = network, rank, roster, timeout
        self._next_beat = time.monotonic() + timeout / 4 if rank in SERVERS else math.inf
        sizes = [f"clients = {roster.clients}", f"parties = {roster.ranks}"]
        self._terms = [_VERSION, *agreement.splitlines(), *sizes]
        greeting = "\n".join(self._terms).encode()
        if len(greeting) > _LONGEST_GREETING:
            raise ValueError(f"an agreement may have up to {_LONGEST_GREETING:,} bytes")
        self.links = {
            peer: Link(
                network,
                wire,
                roster.title(peer),
                patience(rank, peer, timeout),
                greeting,
                may_wait=rank not in SERVERS,
                on_message=self.note_progress,
                # Heartbeats are passed on to higher ranks only, or they would echo for ever.
                on_heartbeat=self.note_progress if peer < rank else lambda: None,
            )
            for peer, wire in network.wires.items()
        }

    def greet(self) -> None:
        """Every link is heard before any is judged, so that a refusal can be sent on each."""
        needed = [link for peer, link in self.links.items() if peer < FIRST_HOST]

        def is_settled() -> bool:
            heard = [link.has_news(_LONGEST_GREETING) for link in self.links.values()]
            return all(heard) or any(link.failure for link in needed)

        self.network.wait(is_settled, self.timeout)
        for link in needed:
            self._compare(link, link.receive())
        for link in (link for peer, link in self.links.items() if peer >= FIRST_HOST):
            try:
                if (greeting := link.poll(_LONGEST_GREETING)) is None:
                    raise PeerError(f"{link.peer} sent nothing for {self.timeout:g} s")
                self._compare(link, greeting)
            except SecflError as error:
                if not self.network.outlives_clients:
                    raise
                link.refuse(error)

    def note_progress(self) -> None:
        if time.monotonic() > self._next_beat:
            self._next_beat = time.monotonic() + self.timeout / 4
            for link in self.links.values():
                link.beat()

    def say_goodbye(self, peers: list[int]) -> None:
        self._next_beat = math.inf
        for peer in peers:
            self.links[peer].say_goodbye()

    def finish(self, peers: list[int]) -> None:
        """Return once these peers have finished too, so that a stalled one is still noticed."""
        self.say_goodbye(peers)
        for peer in peers:
            self.links[peer].await_goodbye()

    def _compare(self, link: Link, greeting: Bytes) -> None:
        terms = str(greeting, "utf-8", "replace").split("\n")
        for ours, theirs in zip_longest(self._terms, terms, fillvalue=""):
            if ours != theirs:
                raise ProtocolError(
                    f"the parties' settings differ: {link.peer} has {theirs[:200]!r}, "
                    f"where {self.roster.title(self.rank)} has {ours[:200]!r}"
                )
