"""One server's wait for some clients' answers to one round, taken in the order that they come."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from secfl.parties.inbox import Inbox
from secfl.parties.link import BURST
from secfl.parties.message import Envelope
from secfl.protocols.channel import Bytes
from secfl.protocols.errors import PeerError, ProtocolError, SecflError


class Answer(NamedTuple):
    client: int
    #: None if the client will have no answer that can be used.
    text: bytes | None = None
    payload: Bytes = b""
    serial: int = 0


class RollCall:
    """With no deadline it is strict: whatever would leave a client out is raised as an error.

    `check` raises `ProtocolError` for an envelope that does not fit. A `round` of None fits any.
    """

    def __init__(
        self,
        inbox: Inbox,
        clients: Sequence[int],
        round: int | None,
        deadline: float | None,
        check: Callable[[Envelope], None],
    ) -> None:
        if deadline is not None and not deadline >= 0:
            raise ValueError(f"a deadline is a number of seconds from now, not {deadline}")
        self.clients, self.round, self.is_strict = clients, round, deadline is None
        #: Whether a client's payload may be fetched yet.
        self.is_due: Callable[[int], bool] = lambda _: True
        self.has_expired = False
        self._inbox, self._check, self._watch = inbox, check, inbox.watch
        self._checked: dict[int, int] = {}
        self._deadline = math.inf if deadline is None else deadline
        self.start_clock()
        #: For each host, its clients that are still waited for, in the order that they answer.
        self.waiting: dict[int, dict[int, None]] = {}
        for client in clients:
            self.waiting.setdefault(inbox.roster.host_of(client), {})[client] = None
        if deadline is not None:
            assert round is not None
            inbox.deadlines.add(deadline)
            self._note_debts(round)
        self._hosts = deque({*self.waiting, *(host for host, owed in inbox.owed.items() if owed)})

    def __iter__(self) -> Iterator[Answer]:
        while self.waiting and not self.has_expired:
            if (answer := self.next()) and answer.text is not None:
                yield answer

    def start_clock(self) -> None:
        self._start = self._news = time.monotonic()
        self._answers = 0
        self._end = self._news + self._deadline

    def next(self, interrupt: Callable[[], bool] = lambda: False) -> Answer | None:
        """None if `interrupt` came true first, or time ran out."""
        watch, answer = self._watch, None

        def is_ready() -> bool:
            nonlocal answer
            return (answer := self._poll()) is not None or interrupt()

        # Each early look would take the processor from a client that is still working.
        usual = (self._news - self._start) / max(self._answers, 1) if self.waiting else 0.0
        wait = partial(watch.network.wait, usual=usual)
        # This wait is bounded, so it counts as progress to the parties that wait for this one.
        while not wait(is_ready, min(self._time_left(), watch.timeout / 8, 1.0)):
            watch.links[1 - watch.rank].check()
            if self._time_left() <= 0:
                self._expire()
                return None
            watch.note_progress()
        self._news, self._answers = time.monotonic(), self._answers + (answer is not None)
        return answer

    def excuse(self, client: int) -> Answer:
        """Wait no longer for this client."""
        host = self._inbox.roster.host_of(client)
        self.waiting.get(host, {}).pop(client, None)
        if not self.waiting.get(host, True):
            del self.waiting[host]
        return Answer(client)

    def reject(self, error: ProtocolError) -> None:
        if self.is_strict:
            raise error
        logging.getLogger("secfl").warning("An upload is left out: %.500r", str(error))

    def _note_debts(self, round: int) -> None:
        """Every client is late until it answers, so the caller may stop at any point."""
        owed = self._inbox.owed
        for host, clients in self.waiting.items():
            if any(owed.get(host, {}).get(client, -math.inf) >= round for client in clients):
                raise ValueError(
                    f"round {round} is not new, so a late answer could be taken for a timely one. "
                    "Give each call with a deadline a higher round than the last."
                )
        for host in self.waiting.keys() - self._inbox.lost.keys():
            owed.setdefault(host, {}).update(dict.fromkeys(self.waiting[host], round))

    def _poll(self) -> Answer | None:
        inbox = self._inbox
        for _ in range(len(self._hosts)):
            host = self._hosts[0]
            self._hosts.rotate(-1)
            if host in self.waiting:
                client = next(iter(self.waiting[host]))
                try:
                    answer = self._read(host, client)
                except SecflError:
                    if self.is_strict:
                        raise
                    answer = Answer(client)
                if answer:
                    self.excuse(client)
                    return answer
            elif inbox.owed.get(host):
                inbox.drop(host, inbox.is_stale)
        return None

    def _read(self, host: int, client: int) -> Answer | None:
        inbox = self._inbox
        for _ in range(BURST):
            if (envelope := inbox.head(host)) is None:
                return None
            if not self._is_stray(host, envelope):
                break
            if inbox.take(host) is None:
                return None
        else:
            return None
        try:
            if self._checked.get(host) != client:
                self._check_turn(client, envelope)
                self._check(envelope)
                self._checked[host] = client
            if not self.is_due(client):
                return None
            if (payload := inbox.take(host)) is None:
                self._news = max(self._news, inbox.links[host].wire.heard)
                return None
            expect(client, "length", envelope.size, len(payload))
        except ProtocolError as error:
            self.reject(error)
            return Answer(client)
        return Answer(client, envelope.text, payload, envelope.serial)

    def _is_stray(self, host: int, envelope: Envelope) -> bool:
        if self.is_strict or self.round is None:
            return self._inbox.is_stale(host, envelope)
        is_unasked = envelope.round == self.round and envelope.client not in self.waiting[host]
        return envelope.round < self.round or is_unasked

    def _check_turn(self, client: int, envelope: Envelope) -> None:
        """A link keeps its order, so if a later answer is next, this client's will never come."""
        if envelope.client != client:
            raise ProtocolError(
                f"client {envelope.client} spoke in client {client}'s turn. "
                "Clients that share a rank must answer each call in ascending order."
            )
        if self.round is not None:
            expect(client, "round", self.round, envelope.round)

    def _time_left(self) -> float:
        end = self._end if self._end < math.inf else self._news + self._watch.timeout
        return end - time.monotonic()

    def _expire(self) -> None:
        self.has_expired = True
        if self.is_strict:
            # If every host has spoken, it is the other server's word that is missing.
            hosts = [host for host in self.waiting if not self._is_held(host)]
            hosts = sorted(hosts) or [1 - self._watch.rank]
            silent = "; ".join(map(self._inbox.roster.title, hosts[:5]))
            more = f" and {len(hosts) - 5} more ranks" if len(hosts) > 5 else ""
            raise PeerError(
                f"{silent}{more} sent nothing for {self._watch.timeout:g} s. "
                "If it is only slow, raise the timeout."
            )

    def _is_held(self, host: int) -> bool:
        envelope = self._inbox.head(host)
        return envelope is not None and not self.is_due(envelope.client)


def expect(client: int, what: str, expected: object, found: object) -> None:
    if found != expected:
        raise ProtocolError(
            f"client {client}'s {what} is {str(found)[:300]}, but the servers expect {expected}"
        )
