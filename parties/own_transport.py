"""An application's own channels, as wires: threads make the calls that may block."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from secfl.parties.roster import Roster
from secfl.parties.wire import LONGEST_NAP
from secfl.protocols.channel import Bytes, Channel
from secfl.protocols.errors import PeerError

_FRAMES_AHEAD = 8  # of a server, for the dealer or a client


class Links(NamedTuple):
    """A party's place in a job that runs over channels of the application's own."""

    #: 0 and 1 are the servers, 2 is the dealer, and the rest host clients.
    rank: int
    #: By rank. A server has one to every other party, and the others one to each server.
    channels: Mapping[int, Channel]
    #: The number of parties.
    size: int = 3


class OwnNetwork:
    is_secure = outlives_clients = False

    def __init__(self, links: Links, roster: Roster) -> None:
        rank = links.rank
        if sorted(links.channels) != roster.peers_of(rank):
            raise ValueError(f"rank {rank} needs channels to ranks {roster.peers_of(rank)}")
        self._news = threading.Event()
        self.wires = {
            peer: ThreadedWire(channel, roster.title(peer), self._news)
            for peer, channel in sorted(links.channels.items())
        }

    def wait(
        self, done: Callable[[], bool], timeout: float, spin: float = 0.0, usual: float = 0.0
    ) -> bool:
        deadline = time.monotonic() + timeout
        while not done():
            if (left := deadline - time.monotonic()) < 0:
                return False
            self._news.wait(min(left, LONGEST_NAP))
            self._news.clear()
        return True


class ThreadedWire:
    """Calls a channel's `send` from one thread and its `receive` from another. Either may block."""

    spin = 0.0

    def __init__(self, channel: Channel, peer: str, news: threading.Event) -> None:
        self._channel, self._peer, self.heard = channel, peer, time.monotonic()
        self._sender, self._receiver = _Worker(news), _Worker(news)
        self._sends: deque[Future[Any]] = deque()
        self._incoming: Future[Any] | None = None
        self._error: BaseException | None = None

    def post(self, frame: memoryview) -> None:
        if not self._error:
            self._sends.append(self._sender.submit(lambda: self._channel.send(frame)))
            self._reap()

    def poll(self, limit: float) -> Bytes | None:
        self._incoming = self._incoming or self._receiver.submit(self._channel.receive)
        if not self._incoming.done():
            return None
        if error := self._incoming.exception():
            raise PeerError(f"the link to {self._peer} failed: {self._error or error!r}") from error
        frame: Bytes = self._incoming.result()
        self._incoming, self.heard = None, time.monotonic()
        return frame

    def is_flushed(self) -> bool:
        self._reap()
        return not self._sends

    def is_full(self) -> bool:
        self._reap()
        return len(self._sends) > _FRAMES_AHEAD

    def close(self) -> None:
        """Let the threads go, once they have done what they were given."""
        self._error = self._error or PeerError("it was closed")
        self._sender.stop()
        self._receiver.stop()

    def _reap(self) -> None:
        while self._sends and self._sends[0].done():
            error = self._sends.popleft().exception()
            self._error = self._error or error


class _Worker:
    """Unlike an executor's thread, it does not keep the process alive if a call never returns."""

    def __init__(self, news: threading.Event) -> None:
        self._news = news
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        threading.Thread(target=self._work, name="secfl link", daemon=True).start()

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((call, future))
        return future

    def stop(self) -> None:
        self._calls.put(None)

    def _work(self) -> None:
        for call, future in iter(self._calls.get, None):
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)
            self._news.set()
