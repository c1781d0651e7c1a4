"""What the protocols need of a transport, and how arrays lie in a message."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from secfl.protocols.errors import ProtocolError
from secfl.protocols.memory import allocate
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


def packed_size(slots: Iterable[Slot]) -> int:
    """Each array starts at a multiple of 8 bytes, so that it can be used where it lies."""
    return sum([(slot.nbytes + 7) & ~7 for slot in slots])


def pack(arrays: Sequence[Array], header: bytes = b"", trailer: bytes = b"") -> memoryview:
    """One message. The length of the header must be a multiple of 8."""
    parts: list[Bytes] = [header]
    for array in arrays:
        parts += [np.ascontiguousarray(array).data, bytes(-array.nbytes % 8)]
    return memoryview(b"".join([*parts, trailer]))


def blank(slots: Sequence[Slot], trailer: bytes = b"") -> tuple[memoryview, list[Array]]:
    """A message, and views of its arrays for the caller to fill. That saves `pack`'s copy."""
    size = packed_size(slots)
    message = allocate(size + len(trailer)).data
    message[size:] = trailer
    if any(slot.nbytes % 8 for slot in slots):  # or old memory would leave in the gaps
        message[:size] = bytes(size)
    return message, unpack(message[:size], slots)


def unpack(message: Bytes | Array, slots: Sequence[Slot]) -> list[Array]:
    """Views of the arrays in a message."""
    arrays: list[Array] = []
    offset = 0
    try:
        for shape, word in slots:
            arrays.append(np.ndarray(shape, word, message, offset))
            offset += (arrays[-1].nbytes + 7) & ~7
    except (TypeError, ValueError):  # NumPy's complaints of a short buffer
        offset = -1
    if offset != len(message):
        raise ProtocolError(f"expected a message of {packed_size(slots)} bytes, not {len(message)}")
    return arrays
