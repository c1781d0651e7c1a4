"""An application's own channels, made safe: every wait gets a deadline, and `send` never blocks."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from secfl.parties.roster import SERVERS, Roster, patience
from secfl.protocols.channel import Bytes, Channel
from secfl.protocols.errors import PeerError

_MESSAGES_AHEAD = 8  # of a server, for the dealer or a client
_POLL = 1e-3  # seconds


class Links(NamedTuple):
    """A party's place in a job that runs over channels of the application's own."""

    #: 0 and 1 are the servers, 2 is the dealer, and the rest host clients.
    rank: int
    #: By rank. A server has one to every other party, and the others one to each server.
    channels: Mapping[int, Channel]
    #: The number of parties.
    size: int = 3


class OwnNetwork:
    def __init__(self, links: Links, roster: Roster, timeout: float) -> None:
        rank = links.rank
        if sorted(links.channels) != roster.peers_of(rank):
            raise ValueError(f"rank {rank} needs channels to ranks {roster.peers_of(rank)}")
        window = None if rank in SERVERS else _MESSAGES_AHEAD
        self.wires = {
            peer: GuardedChannel(channel, roster.title(peer), patience(rank, peer, timeout), window)
            for peer, channel in sorted(links.channels.items())
        }

    def wait(self, done: Callable[[], bool], timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while not done():
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL)
        return True


class GuardedChannel:
    """Calls a channel's `send` from one thread and its `receive` from another. Either may block."""

    def __init__(self, channel: Channel, peer: str, timeout: float, window: int | None) -> None:
        self._channel, self._peer, self._timeout, self._window = channel, peer, timeout, window
        self._sender, self._receiver = _Worker(), _Worker()
        self._sends: deque[Future[Any]] = deque()
        self._incoming: Future[Any] | None = None

    def send(self, message: memoryview) -> None:
        self._sends.append(self._sender.submit(lambda: self._channel.send(message)))
        while self._sends and self._sends[0].done():
            self._result(self._sends.popleft(), "read nothing")
        if self._window:
            self.flush(self._window)

    def receive(self) -> Bytes:
        message: Bytes = self._result(self._listen(), "sent nothing")
        self._incoming = None
        return message

    def has_message(self) -> bool:
        return self._listen().done()

    def flush(self, leave: int = 0) -> None:
        while len(self._sends) > leave:
            self._result(self._sends.popleft(), "read nothing")

    def close(self, grace: float) -> None:
        """Give unsent messages a last chance, and let the threads go."""
        wait(self._sends, grace)
        self._sender.stop()
        self._receiver.stop()

    def _listen(self) -> Future[Any]:
        self._incoming = self._incoming or self._receiver.submit(self._channel.receive)
        return self._incoming

    def _result(self, call: Future[Any], failure: str) -> Any:
        try:
            error = call.exception(self._timeout)
        except TimeoutError:
            raise PeerError(f"{self._peer} {failure} for {self._timeout:g} s") from None
        if error:
            raise PeerError(f"the link to {self._peer} failed: {error!r}") from error
        return call.result()


class _Worker:
    """Unlike an executor's thread, it does not keep the process alive if a call never returns."""

    def __init__(self) -> None:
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
