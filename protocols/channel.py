"""What the protocols need of a transport, and how arrays lie in a message."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from secfl.protocols.errors import ProtocolError
from secfl.protocols.ring import Array, Shape, Word

Bytes = bytes | bytearray | memoryview


class Channel(Protocol):
    """A reliable, ordered link to one other party that carries whole messages."""

    def send(self, message: memoryview) -> None:
        """Send a message. The caller never changes it afterwards, so it need not be copied."""

    def receive(self) -> Bytes:
        """Wait for the next message. The channel must not change it afterwards."""


class Slot(NamedTuple):
    """The place of one array in a message."""

    shape: Shape
    word: Word

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.word.itemsize


def packed_size(slots: Iterable[Slot | Array]) -> int:
    """Each array starts at a multiple of 8 bytes, so that it can be used where it lies."""
    return sum((slot.nbytes + 7) & ~7 for slot in slots)


def pack(header: bytes, arrays: Sequence[Array]) -> memoryview:
    """One message: a header whose length is a multiple of 8, then the arrays."""
    parts: list[Bytes] = [header]
    for array in arrays:
        parts += [np.ascontiguousarray(array).data, bytes(-array.nbytes % 8)]
    return memoryview(b"".join(parts))


def unpack(message: Bytes | Array, slots: Sequence[Slot]) -> list[Array]:
    """Views of the arrays in a message."""
    if len(message) != packed_size(slots):
        raise ProtocolError(f"expected a message of {packed_size(slots)} bytes, not {len(message)}")
    arrays: list[Array] = []
    offset = 0
    for shape, word in slots:
        arrays.append(np.ndarray(shape, word, message, offset))
        offset += (arrays[-1].nbytes + 7) & ~7
    return arrays
