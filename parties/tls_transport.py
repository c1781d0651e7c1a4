"""Wires over TLS connections. One thread drives them all, since a connection may not be shared.

A frame is its length in eight bytes, then its contents. TLS refuses any byte that was altered.
"""

import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable

from secfl.parties.wire import LONGEST_NAP, check_size
from secfl.protocols.channel import Bytes
from secfl.protocols.errors import PeerError
from secfl.protocols.memory import allocate

_LENGTH = 8  # bytes
_LARGEST_FRAME = 1 << 33
_RECORD = 1 << 14  # what TLS seals at a time
_GOOD_PART = 1 << 16
_WOULD_BLOCK = (ssl.SSLWantReadError, ssl.SSLWantWriteError)


class TlsNetwork:
    is_secure = outlives_clients = True

    def __init__(self) -> None:
        self.wires: dict[int, TlsWire] = {}
        #: The wires that have something to write.
        self.loaded: set[TlsWire] = set()
        #: The sockets that had nothing to read when they were last tried.
        self.awaited: set[socket.socket] = set()
        #: Whether a frame has come since then. More may be behind it, where `select` cannot see.
        self.is_lively = False

    def wait(
        self, done: Callable[[], bool], timeout: float, spin: float = 0.0, usual: float = 0.0
    ) -> bool:
        deadline = time.monotonic() + timeout
        while True:
            self.awaited.clear()
            self.is_lively = False
            for wire in list(self.loaded):
                wire.write()
            if done():
                return True
            if (left := deadline - time.monotonic()) < 0:
                return False
            if not self.is_lively:
                self._sleep(min(left, LONGEST_NAP))

    def _sleep(self, seconds: float) -> None:
        events = dict.fromkeys(self.awaited, select.POLLIN)
        for wire in self.loaded:
            events[wire.connection] = events.get(wire.connection, 0) | select.POLLOUT
        poller = select.poll()
        for connection, wanted in events.items():
            if connection.fileno() >= 0:
                poller.register(connection, wanted)
        poller.poll(1000 * seconds)


class TlsWire:
    spin = 0.0

    def __init__(self, network: TlsNetwork, connection: ssl.SSLSocket, peer: str) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self.peer, self.heard = connection, peer, time.monotonic()
        self._network, self._is_writable = network, True
        self._outgoing: deque[memoryview] = deque()
        self._length = memoryview(bytearray(_LENGTH))
        self._buffer, self._filled = self._length, 0

    def post(self, frame: memoryview) -> None:
        if self._is_writable:
            length = len(frame).to_bytes(_LENGTH)
            parts: list[Bytes] = [length + frame] if len(frame) < _RECORD else [length, frame]
            self._outgoing.extend(memoryview(part) for part in parts)
            self._network.loaded.add(self)
            self.write()

    def write(self) -> None:
        """Send as much as the kernel takes."""
        outgoing = self._outgoing
        try:
            while outgoing:
                outgoing[0] = outgoing[0][self.connection.send(outgoing[0][: 64 * _RECORD]) :]
                if not len(outgoing[0]):
                    outgoing.popleft()
        except _WOULD_BLOCK:
            return
        except OSError:  # what the peer said before it left can still be read
            self._is_writable = False
            outgoing.clear()
        self._network.loaded.discard(self)

    def poll(self, limit: float) -> Bytes | None:
        while self._fill():
            whole, self._filled = self._buffer, 0
            if whole is not self._length:
                self._buffer, self.heard = self._length, time.monotonic()
                self._network.is_lively = True
                return whole
            check_size(size := int.from_bytes(whole), min(limit, _LARGEST_FRAME), self.peer)
            self._buffer = allocate(size).data
        return None

    def is_flushed(self) -> bool:
        return not self._outgoing

    def is_full(self) -> bool:
        """Nothing is written while a client computes, so only the kernel may hold a backlog."""
        return bool(self._outgoing)

    def close(self) -> None:
        self._is_writable, self._buffer, self._filled = False, self._length, 0
        self._outgoing.clear()
        self._network.loaded.discard(self)
        self.connection.close()

    def _fill(self) -> bool:
        """Whether the buffer is full."""
        buffer, before = self._buffer, self._filled
        try:
            while self._filled < len(buffer):
                if not (count := self.connection.recv_into(buffer[self._filled :])):
                    is_cut = self._filled or buffer is not self._length
                    raise PeerError(f"{self.peer} hung up{' in mid-frame' if is_cut else ''}")
                self._filled += count
        except _WOULD_BLOCK:
            if self._filled // _GOOD_PART > before // _GOOD_PART:
                self.heard = time.monotonic()
            self._network.awaited.add(self.connection)
            return False
        except OSError as error:
            raise PeerError(f"the link to {self.peer} failed: {explain(error)}") from error
        return True


def explain(error: OSError) -> str:
    """Without OpenSSL's file and line."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not the one that the roster pins ({error.verify_message})"
    if isinstance(error, ssl.SSLError) and error.reason:
        return error.reason.lower().replace("_", " ")
    return error.strerror or str(error)
