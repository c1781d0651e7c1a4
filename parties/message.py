"""Messages between clients and servers: an envelope of JSON, then a payload. Nothing is pickled.

A server reads the envelope first, so it knows what a payload is before it makes room for it.
"""

import functools
import json
import math
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from secfl.protocols.channel import Bytes, Slot, pack, unpack
from secfl.protocols.errors import ProtocolError
from secfl.protocols.layout import Entry, Layout, flatten, parse
from secfl.protocols.ring import Array

#: The most bytes of JSON that a server takes from a client.
LONGEST_ENVELOPE = 1 << 22
_NUMBERS = struct.Struct("!QqQQ")
_MOST_DIMENSIONS = 32


class Message(NamedTuple):
    header: dict[str, Any]
    arrays: dict[str, Array]


class Contents(NamedTuple):
    #: The method that sent it, so that a receiver in the wrong one can say so.
    call: str
    header: dict[str, Any]
    layout: Layout


class Envelope(NamedTuple):
    client: int
    round: int
    #: The bytes of the payload, which is the next message on the link unless there are none.
    size: int
    #: The contents as JSON, which in a mean is the same for all clients.
    text: bytes
    #: Counts the rank's uploads, so that one's seed cannot be paired with another's vector.
    serial: int = 0

    def encode(self) -> memoryview:
        numbers = _NUMBERS.pack(self.client, self.round, self.size, self.serial)
        return memoryview(numbers + self.text)

    @classmethod
    def decode(cls, frame: Bytes, sender: str) -> "Envelope":
        if len(frame) < _NUMBERS.size:
            raise ProtocolError(f"{sender} sent a message that is cut short")
        client, round, size, serial = _NUMBERS.unpack_from(frame)
        return cls(client, round, size, bytes(frame[_NUMBERS.size :]), serial)


def describe(call: str, header: Mapping[str, Any], layout: Layout = ()) -> bytes:
    return json.dumps([call, dict(header), layout]).encode()


def read_contents(text: bytes) -> Contents:
    try:
        call, header, entries = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        call = header = entries = None
    if not isinstance(call, str) or not isinstance(header, dict):
        raise ProtocolError("a message's header cannot be read")
    layout = parse(entries)
    if not all(map(_is_sound, layout)) or len({entry.name for entry in layout}) < len(layout):
        raise ProtocolError("a message describes arrays that cannot exist")
    return Contents(call, header, layout)


#: `read_contents` for callers that do not change the header.
peek_contents = functools.lru_cache(maxsize=2)(read_contents)


def encode(header: Mapping[str, Any], arrays: Mapping[str, Any] | None) -> tuple[bytes, memoryview]:
    """The text and the payload of a `Message`."""
    if not isinstance(arrays, Mapping | None):
        raise TypeError('arrays must have names, as in {"mean": array}')
    layout, values = flatten(arrays or {})
    native = [
        array.astype(entry.dtype, copy=False) for entry, array in zip(layout, values, strict=True)
    ]
    return describe("send", header, layout), pack(native)


def decode(text: bytes, payload: Bytes) -> Message:
    _, header, layout = read_contents(text)
    arrays = unpack(payload, slots(layout))
    return Message(header, {str(entry.name): a for entry, a in zip(layout, arrays, strict=True)})


def slots(layout: Layout) -> list[Slot]:
    return [Slot(entry.shape, np.dtype(entry.dtype)) for entry in layout]


def _is_sound(entry: Entry) -> bool:
    """NumPy refuses a huge shape even if it is empty."""
    return (
        isinstance(entry.name, str | None)
        and len(entry.shape) <= _MOST_DIMENSIONS
        and math.prod(filter(None, entry.shape)) < 1 << 56
    )
