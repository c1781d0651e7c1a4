"""What a transport gives a rank. Only `Network.wait` blocks, so no peer can hold a party up."""

from collections.abc import Callable, Mapping
from typing import Protocol

from secfl.protocols.channel import Bytes
from secfl.protocols.errors import ProtocolError

#: Seconds for which a wait may sleep with no news: what it waits for may depend on the time.
LONGEST_NAP = 0.1


class Wire(Protocol):
    """Whole frames to and from one peer, in order."""

    #: When a frame or a good part of one last came, by `time.monotonic`.
    heard: float
    #: Seconds within which an answer is so likely that a wait for it should not sleep.
    spin: float

    def post(self, frame: memoryview) -> None:
        """Start sending. If the wire is broken the frame is lost, and `poll` says so."""

    def poll(self, limit: float) -> Bytes | None:
        """Go on receiving, and return the next frame if it is whole. It may have `limit` bytes."""

    def is_flushed(self) -> bool:
        """Whether all that was posted has left."""

    def is_full(self) -> bool:
        """Whether a dealer or client is so far ahead of the server that it should wait."""

    def close(self) -> None: ...


class Network(Protocol):
    #: Whether the wires are encrypted and authenticated already.
    is_secure: bool
    #: Whether the job goes on without a rank of clients that fails at its start or its end.
    outlives_clients: bool

    @property
    def wires(self) -> Mapping[int, Wire]:
        """By the peer's rank. A rank of clients that never connected has none."""

    def wait(
        self, done: Callable[[], bool], timeout: float, spin: float = 0.0, usual: float = 0.0
    ) -> bool:
        """Whether `done` came true in time. It is called at least once.

        It is polled without sleeping for `spin` seconds, but seldom if the `usual` wait is long.
        """


def check_size(size: int, limit: float, peer: str) -> None:
    if size > limit:
        raise ProtocolError(f"{peer} sent a frame of {size:,} bytes, where {limit:,} is the most")
