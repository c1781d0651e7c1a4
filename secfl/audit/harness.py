"""Running a job on the two servers, with a tap on every channel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from secfl.protocols import Channel, FixedPoint, Generator, Session, simulate
from secfl.protocols.channel import Bytes
from secfl.protocols.ring import BLOCK, Array, Ring
from secfl.protocols.session import DEFAULT_CODEC

#: JSON values and arrays, which is all that can travel to another rank.
Data = dict[str, Any]

_Program = TypeVar("_Program", bound=Callable[..., Data])
_PROGRAMS: dict[str, Callable[..., Data]] = {}


def program(function: _Program) -> _Program:
    """Lets a job name this function, which is then called as function(mpc, **given)."""
    _PROGRAMS[_name(function)] = function
    return function


class Job(NamedTuple):
    """One session."""

    program: str
    given: Sequence[Data]  # by server
    codec: FixedPoint
    block: int
    #: Whether the views keep the messages, which a large job has no room for.
    recorded: bool


def job(
    function: Callable[..., Data],
    first: Data,
    second: Data,
    codec: FixedPoint = DEFAULT_CODEC,
    block: int = BLOCK,
    recorded: bool = True,
    **common: Any,
) -> Job:
    return Job(_name(function), (first | common, second | common), codec, block, recorded)


class View(NamedTuple):
    """One server's side of a session. Messages are bytes, as they left the channel."""

    given: Data
    result: Data
    from_peer: list[Array]
    from_dealer: list[Array]
    to_dealer: list[Array]
    #: What it expanded from the dealer's seed, and from the seed that both servers hold.
    own_streams: list[Array]
    common_streams: list[Array]
    #: For each message that it sent the other server, how many it had received by then.
    heard: list[int]


Views = Sequence[View]  # by server
Runner = Callable[[Sequence[Job]], list[Views]]


class Tapped(Session):
    """A session that keeps all that reaches it, whatever the protocols say that they send."""

    def __init__(
        self, party: int, peer: Channel, dealer: Channel, codec: FixedPoint, block: int
    ) -> None:
        self._taps = _Tap(peer, None), _Tap(dealer, [])
        super().__init__(party, *self._taps, codec, block)
        self._source.generator = self._own = _Drawn(self._source.generator)
        self.core.common = self._common = _Drawn(self.core.common)

    def view(self, given: Data, result: Data) -> View:
        peer, dealer = self._taps
        streams = self._own.streams, self._common.streams
        messages = peer.received, dealer.received, dealer.sent or []
        return View(given, result, *messages, *streams, peer.heard)


def play(mpc: Session, job: Job) -> View:
    """One server's part. Its view goes on growing until the session is closed."""
    given = job.given[mpc.party]
    result = _PROGRAMS[job.program](mpc, **given)
    if isinstance(mpc, Tapped):
        return mpc.view(given, result)
    return View(given, result, [], [], [], [], [], [])


def session_for(job: Job) -> type[Session]:
    return Tapped if job.recorded else Session


def in_process(jobs: Sequence[Job]) -> list[Views]:
    def run(job: Job) -> Views:
        views: dict[int, View] = {}
        simulate(
            lambda mpc: views.setdefault(mpc.party, play(mpc, job)),
            codec=job.codec, block=job.block, session=session_for(job),
        )  # fmt: skip
        return views[0], views[1]

    return [run(job) for job in jobs]


@dataclass(eq=False)
class Bench:
    """What a check works with."""

    run: Runner = in_process
    seed: int = 0
    quick: bool = False

    def rng(self, purpose: str) -> np.random.Generator:
        """For inputs only. A check's inputs do not depend on which other checks ran."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def one(self, job: Job) -> Views:
        return self.run([job])[0]


class _Tap:
    def __init__(self, channel: Channel, sent: list[Array] | None) -> None:
        self._channel, self.sent = channel, sent
        self.received: list[Array] = []
        self.heard: list[int] = []

    def send(self, message: memoryview) -> None:
        if self.sent is not None:
            self.sent.append(np.frombuffer(message, np.uint8).copy())
        self.heard.append(len(self.received))
        self._channel.send(message)

    def receive(self) -> Bytes:
        message = self._channel.receive()
        self.received.append(np.frombuffer(message, np.uint8).copy())
        return message


class _Drawn(Generator):
    def __init__(self, generator: Generator) -> None:
        vars(self).update(vars(generator))
        self.streams: list[Array] = []

    def stream(self, number: int, size: int) -> Ring:
        stream = super().stream(number, size)
        self.streams.append(stream.copy())
        return stream


def _name(function: Callable[..., Data]) -> str:
    return f"{function.__module__}.{function.__name__}"
