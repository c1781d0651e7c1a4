"""A link to one peer: a wire, its encryption, and the signals that say whether the peer lives."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from secfl.parties.encryption import Broadcast, Cipher
from secfl.parties.wire import Network, Wire, check_size
from secfl.protocols.channel import Bytes
from secfl.protocols.errors import PeerError, ProtocolError, SecflError

# Signals are shorter than any message. The last two say what the frames after them are.
_HEARTBEAT, _GOODBYE, _FAILURE, _SHARED = b"", b".", b"!", b"*"
_SLACK = 1024  # bytes beyond a limit, for tags or a report of failure
_WORTH_SHARING = 1 << 16
#: The most frames that one poll takes, so that a flood of them cannot keep a server from others.
BURST = 64


@dataclass(eq=False)
class Link:
    """A `Channel` whose waits end `timeout` seconds after the peer was last heard."""

    network: Network
    wire: Wire
    peer: str
    timeout: float
    #: The first message, sent as soon as it can be sealed.
    greeting: bytes
    #: Servers send to each other at the same time, so they must never wait in `send`.
    may_wait: bool
    on_message: Callable[[], None]
    #: None if the peer is no server. It has no heartbeats, and must not seem busy by sending some.
    on_heartbeat: Callable[[], None] | None

    has_finished: bool = field(default=False, init=False)
    failure: SecflError | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._arrived: deque[Bytes] = deque()
        self._waits = deque([0.0], maxlen=5)
        self._kind = b""
        self._parts: list[Bytes] = []
        self._cipher = None if self.network.is_secure else Cipher(self.peer)
        self.wire.post(memoryview(self._cipher.public if self._cipher else self.greeting))

    def send(self, message: memoryview) -> None:
        self.wire.post(self._cipher.seal(message) if self._cipher else message)
        if self.may_wait and self.wire.is_full():
            self._await_reader(lambda: not self.wire.is_full())

    def broadcast(self, broadcast: Broadcast) -> None:
        if self._cipher and len(broadcast.message) >= _WORTH_SHARING:
            for frame in (memoryview(_SHARED), *self._cipher.share(broadcast, _SHARED)):
                self.wire.post(frame)
        else:
            self.send(broadcast.message)

    def receive(self) -> Bytes:
        while (message := self.poll()) is None:
            self._await(self.has_news, "sent nothing")
        return message

    def poll(self, limit: float = math.inf) -> Bytes | None:
        """The next message if it has come. If none ever will, it raises the reason."""
        if not self.has_news(limit):
            return None
        if not self._arrived:
            raise self.failure or PeerError(
                f"{self.peer} finished without sending what was expected of it"
            )
        self.on_message()
        return self._arrived.popleft()

    def has_news(self, limit: float = math.inf) -> bool:
        """Whether there is a message, or the link has ended."""
        if not self._arrived:
            self._listen(limit)
        return bool(self._arrived or self.has_finished or self.failure)

    def check(self) -> None:
        """Raise if a server has failed, even if messages of its are still unread."""
        self._listen(math.inf)
        if self.failure:
            raise self.failure

    def refuse(self, failure: SecflError) -> None:
        self.failure = self.failure or failure
        self._arrived.clear()
        self.wire.close()

    def beat(self) -> None:
        if self.wire.is_flushed():  # or they would pile up before a peer that is stalled
            self.wire.post(memoryview(_HEARTBEAT))

    def report(self, error: BaseException) -> None:
        """Tell the peer the kind of error. Its details may hold secrets, and stay here."""
        if not self._cipher or self._cipher.is_ready:
            kind = memoryview(f"with {type(error).__name__}".encode())
            self.wire.post(memoryview(_FAILURE))
            self.wire.post(self._cipher.seal(kind, _FAILURE) if self._cipher else kind)

    def say_goodbye(self) -> None:
        if not self.failure:
            self.wire.post(memoryview(_GOODBYE))

    def await_goodbye(self) -> None:
        self._await(self.has_news, "sent nothing")
        if self._arrived:
            raise ProtocolError(f"{self.peer} sent a message that was never read")
        self._await_reader(self.wire.is_flushed)

    def _await_reader(self, done: Callable[[], bool]) -> None:
        """The peer's heartbeats are read meanwhile: it may be busy with others for long."""

        def is_done() -> bool:
            self.check()
            return done()

        self._await(is_done, "read nothing")

    def _await(self, done: Callable[[], bool], failure: str) -> None:
        # Each early look takes the processor from a rank that works.
        usual = sorted(self._waits)[len(self._waits) // 2] if self.may_wait else 0.0
        start, left = time.monotonic(), self.timeout
        while not self.network.wait(done, left, self.wire.spin, usual):
            if (left := self.wire.heard + self.timeout - time.monotonic()) <= 0:
                raise PeerError(
                    f"{self.peer} {failure} for {self.timeout:g} s. "
                    "If it is only slow, raise the timeout."
                )
        self._waits.append(time.monotonic() - start)

    def _listen(self, limit: float) -> None:
        """Take frames until one more message is whole."""
        limit += _SLACK
        try:
            for _ in range(BURST):
                if self.has_finished or self.failure or (frame := self.wire.poll(limit)) is None:
                    return
                check_size(len(frame), limit, self.peer)
                if (message := self._read(frame)) is not None:
                    self._arrived.append(message)
                    return
        except SecflError as error:
            self.failure = error
            self.wire.close()

    def _read(self, frame: Bytes) -> Bytes | None:
        cipher = self._cipher
        if len(frame) <= len(_GOODBYE):
            self._signal(bytes(frame))
        elif cipher and not cipher.is_ready:
            cipher.accept(frame)
            self.wire.post(cipher.seal(memoryview(self.greeting)))
        elif cipher and self._kind == _SHARED:
            self._parts.append(frame)
            if len(self._parts) == 3:
                parts, self._parts, self._kind = self._parts, [], b""
                return cipher.read_shared(parts, _SHARED)
        else:
            message = cipher.unseal(frame, self._kind) if cipher else frame
            if self._kind == _FAILURE:
                raise PeerError(f"{self.peer} stopped {repr(bytes(message[:80]))[2:-1]}")
            return message
        return None

    def _signal(self, signal: bytes) -> None:
        if signal == _HEARTBEAT and self.on_heartbeat:
            self.on_heartbeat()
        elif signal == _GOODBYE:
            self.has_finished = True
        elif not self._kind and (signal == _FAILURE or (signal == _SHARED and self.may_wait)):
            self._kind = signal
        else:
            raise ProtocolError(f"{self.peer} sent a frame that is not a message")
