"""One rank's links from greeting to goodbye, with deadlines that mean "nothing is happening".

A server that makes progress tells its peers so now and then, and an idle peer waits on. In a
deadlock the heartbeats stop, and the deadlines end the job.
"""

import math
import time
from functools import partial

from secfl.parties.agreement import LONGEST_TERMS, compare_terms
from secfl.parties.link import Link
from secfl.parties.roster import FIRST_HOST, SERVERS, Roster, patience
from secfl.parties.wire import Network
from secfl.protocols.errors import PeerError, SecflError


class Watch:
    """The links by the peer's rank. Both ends of each must hold the same `terms`."""

    def __init__(
        self, network: Network, rank: int, roster: Roster, timeout: float, terms: bytes
    ) -> None:
        self.network, self.rank, self.roster, self.timeout = network, rank, roster, timeout
        self._next_beat = time.monotonic() + timeout / 4 if rank in SERVERS else math.inf
        self._terms = terms
        self.links = {
            peer: Link(
                network,
                wire,
                roster.title(peer),
                patience(rank, peer, timeout),
                terms,
                may_wait=rank not in SERVERS,
                on_message=self.note_progress,
                on_heartbeat=partial(self._hear_heartbeat, peer) if peer in SERVERS else None,
            )
            for peer, wire in network.wires.items()
        }

    def greet(self) -> None:
        """Every link is heard before any is judged, so that a refusal can be sent on each."""
        needed = [link for peer, link in self.links.items() if peer < FIRST_HOST]

        def is_settled() -> bool:
            heard = [link.has_news(LONGEST_TERMS) for link in self.links.values()]
            return all(heard) or any(link.failure for link in needed)

        self.network.wait(is_settled, self.timeout)
        for link in needed:
            compare_terms(self._terms, link.receive(), link.peer)
        for link in (link for peer, link in self.links.items() if peer >= FIRST_HOST):
            try:
                if (greeting := link.poll(LONGEST_TERMS)) is None:
                    raise PeerError(f"{link.peer} sent nothing for {self.timeout:g} s")
                compare_terms(self._terms, greeting, link.peer)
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

    def _hear_heartbeat(self, server: int) -> None:
        """Heartbeats are passed on to higher ranks only, or they would echo for ever."""
        if server < self.rank:
            self.note_progress()
