"""The servers' numbered requests to clients, and who is there to take them."""

import math
import time
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from secfl.aggregation import AGGREGATIONS
from secfl.parties import Message, Server
from secfl.settings import Config
from secfl.tasks import Members, describe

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
        self.passed_over: set[int] = set()
        """Those whom `present` last found to be late or gone."""
        self.has_missed = False
        """Whether anyone ever failed to answer. Until then, nobody need check who is there."""

    def send(self, members: Members, call: partial[Any], **terms: object) -> Call:
        self.sent += 1
        header, arrays = describe(call)
        self.server.send(members, header | terms | {"members": members, "round": self.sent}, arrays)
        return Call(members, self.sent, self._config.deadline or math.inf)

    def collect(self, call: Call) -> dict[int, Message]:
        members, number, deadline = call
        answers = self.server.collect(members, round=number, deadline=deadline, both=self._both)
        self.has_missed |= len(answers) < len(members)
        return answers

    def present(self, members: Members, enough: int) -> Members:
        """Those who are not late or gone. If they are not `enough`, wait a while for the late.

        A late client is sent nothing until it has answered, so it never builds up a backlog.
        """
        if not self.has_missed:
            return members
        end = time.monotonic() + (self._config.deadline or self._config.timeout)
        while len(here := self.server.available(members, self._both)) < min(enough, len(members)):
            expected = self.server.late.intersection(members).difference(self.server.gone)
            if not self.announce(bool(expected) and time.monotonic() < end):
                break
            time.sleep(_POLL_SECONDS)
        self.passed_over = self.passed_over.union(members).difference(here)
        return here

    def announce(self, decision: bool) -> bool:
        """Server 0's decision."""
        return self.tell(bytes([decision])) == b"\1"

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
