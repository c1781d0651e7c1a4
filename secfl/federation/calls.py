"""The servers' numbered requests to clients, and who is there to take them."""

import json
import logging
import math
import time
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from secfl.config.settings import Config
from secfl.federation.aggregation import AGGREGATIONS
from secfl.parties import Message, Server
from secfl.tasks import Members, Reply, describe, text_of

_POLL_SECONDS = 0.01
_LENGTH_BYTES = 8


class Call(NamedTuple):
    """A request that has gone out. Answers must be waited for in the order of the requests."""

    members: Members
    round: int
    deadline: float

    def patient(self) -> "Call":
        """With no deadline but the job's timeout, as while clients start up."""
        return self._replace(deadline=math.inf)


class Calls:
    """Both servers make the same calls and get the same results, unless a method says otherwise."""

    def __init__(self, server: Server, config: Config) -> None:
        self.server, self._config = server, config
        self._both = len(AGGREGATIONS[config.aggregation].servers) > 1
        self.sent = 0
        """The requests so far."""
        self.unenrolled: set[int] = set()
        """They are sent nothing, since their records were never checked or counted."""
        self._passed_over: set[int] = set()
        self._given_up: set[int] = set()
        # Until someone fails to answer, nobody need check who is there.
        self._has_missed = False

    def send(self, members: Members, call: partial[Any], reply: Reply, **terms: object) -> Call:
        self.sent += 1
        header, arrays = describe(call)
        terms |= {"members": members, "round": self.sent, "reply": reply}
        self.server.send(members, header | terms, arrays)
        return Call(members, self.sent, self._config.deadline or math.inf)

    def collect(self, call: Call) -> dict[int, Message]:
        members, number, deadline = call
        answers = self.server.collect(members, round=number, deadline=deadline, both=self._both)
        self._has_missed |= len(answers) < len(members)
        return answers

    def enrolled(self, members: Members) -> Members:
        return tuple(member for member in members if member not in self.unenrolled)

    def present(self, members: Members, enough: int) -> Members:
        """Those who are not late or gone. If they are not `enough`, wait a while for the late.

        A late client is sent nothing until it has answered, so it never builds up a backlog.
        One that has been waited for in vain is not waited for again.
        """
        members = self.enrolled(members)
        if not self._has_missed:
            return members
        end = time.monotonic() + (self._config.deadline or self._config.timeout)
        while len(here := self.server.available(members, self._both)) < min(enough, len(members)):
            expected = self.server.late.intersection(members) - self._given_up
            if not self.announce(bool(expected) and time.monotonic() < end):
                self._given_up |= expected
                break
            time.sleep(_POLL_SECONDS)
        self._given_up.difference_update(here)
        self._passed_over = self._passed_over.union(members).difference(here)
        return here

    def absentees(self) -> set[int]:
        """After a call that lacked someone: those whom either server finds late or gone."""
        self._has_missed = True
        own = sorted(self.server.late | self.server.gone.keys())
        first, second = (self.tell_json(own, sender) for sender in (0, 1))
        return {*first, *second, *self._passed_over, *self.unenrolled}

    def finish(self) -> None:
        """A server that sat out waits here, and then for its clients as the other does."""
        if not self._both:
            self.server.mpc.core.begin("notice", "of the end")
            self.server.mpc.core.exchange()
            self.collect(Call((), self.sent + 1, self._config.deadline or math.inf))

    def tell_json(self, value: Any, sender: int = 0) -> Any:
        return json.loads(self.tell(json.dumps(value).encode(), sender))

    def announce(self, decision: bool) -> bool:
        """Server 0's decision."""
        return bool(self.tell_json(decision))

    def tell(self, content: bytes, sender: int = 0) -> bytes:
        """Public bytes of one server's, on both. A server that works alone gets its own."""
        if not self._both:
            return content
        core = self.server.mpc.core
        core.begin("notice", f"from server {sender}")
        if self.server.party == sender:
            core.send(np.frombuffer(len(content).to_bytes(_LENGTH_BYTES) + content, np.uint8))
            return content
        told = core.receive()
        return bytes(told[_LENGTH_BYTES:][: int.from_bytes(told[:_LENGTH_BYTES])])


def answers_of(replies: Mapping[int, Message], kind: Any = None) -> dict[int, Any]:
    """Long JSON comes as text among the arrays, and short JSON in the header."""
    if kind is None:
        return {c: reply.arrays or reply.header.get("answer") for c, reply in replies.items()}
    adapter, answers = _adapter(kind), {}
    for client, (header, arrays) in replies.items():
        try:
            text = text_of(arrays) if "text" in arrays else json.dumps(header.get("answer"))
            answers[client] = adapter.validate_json(text)
        except ValidationError:
            logging.getLogger("secfl").warning("Client %d's answer is malformed.", client)
    return answers


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
