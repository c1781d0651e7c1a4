"""Both servers and the dealer in one process, for development and tests."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

from secfl.protocols.channel import Bytes
from secfl.protocols.dealer import Dealer
from secfl.protocols.errors import InputRefused, PeerError
from secfl.protocols.fixed_point import FixedPoint
from secfl.protocols.ring import BLOCK
from secfl.protocols.session import DEFAULT_CODEC, Session

T = TypeVar("T")

#: Seconds that a party waits for another, unless told otherwise.
TIMEOUT = 600.0
_LONGEST_TIMEOUT = 1e8
_LAST_WORDS = 1.0  # seconds for server 1 to raise the error that server 0 has heard of

Inbox = queue.SimpleQueue[Bytes | None]


def simulate(
    program: Callable[[Session], T],
    *,
    codec: FixedPoint = DEFAULT_CODEC,
    block: int = BLOCK,
    timeout: float = TIMEOUT,
    session: type[Session] = Session,
) -> T:
    """Run a program on both servers, and return server 0's result. An error on either is raised.

    `session` may be a subclass that watches the channels, as the audit's does.
    """
    check_timeout(timeout)
    dealer = Dealer()
    inboxes = Inbox(), Inbox()
    failures: list[BaseException] = []

    def serve(party: int) -> T:
        peer = _Pipe(1 - party, inboxes[party], inboxes[1 - party], timeout)
        try:
            mpc = session(party, peer, _DealerCall(dealer, party), codec, block)
            result = program(mpc)
            mpc.close()
        except BaseException as error:
            failures.append(error)
            inboxes[1 - party].put(None)
            raise
        return result

    def serve_second() -> None:
        with contextlib.suppress(BaseException):  # raised in the caller's thread instead
            serve(1)

    second = threading.Thread(target=serve_second, name="secfl server 1", daemon=True)
    second.start()
    try:
        result = serve(0)
    except (PeerError, InputRefused):
        second.join(_LAST_WORDS)
        causes = [error for error in failures if not isinstance(error, PeerError | InputRefused)]
        if not causes:
            raise
        raise causes[0] from None
    second.join(timeout)
    return result


def check_timeout(timeout: float) -> None:
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise ValueError(f"timeout must be from 0 to {_LONGEST_TIMEOUT:g} seconds, not {timeout}")


class _Pipe:
    def __init__(self, peer: int, inbox: Inbox, outbox: Inbox, timeout: float) -> None:
        self._peer, self._inbox, self._outbox, self._timeout = peer, inbox, outbox, timeout

    def send(self, message: memoryview) -> None:
        self._outbox.put(message)

    def receive(self) -> Bytes:
        try:
            message = self._inbox.get(timeout=self._timeout)
        except queue.Empty:
            raise PeerError(f"server {self._peer} sent nothing for {self._timeout:g} s") from None
        if message is None:
            self._inbox.put(None)
            raise PeerError(f"server {self._peer} failed")
        return message


class _DealerCall:
    """The dealer works in the server's thread, on each answer as it is asked for."""

    def __init__(self, dealer: Dealer, party: int) -> None:
        self._dealer = dealer
        self._answers: deque[Iterator[Bytes]] = deque([iter([dealer.seeds[party]])])

    def send(self, message: memoryview) -> None:
        self._answers.append(self._dealer.answer(message))

    def receive(self) -> Bytes:
        while (answer := next(self._answers[0], None)) is None:
            self._answers.popleft()
        return answer
