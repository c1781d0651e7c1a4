"""Messages between clients and servers: a JSON header and named arrays. Nothing is pickled."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from secfl.protocols.channel import Bytes, Slot, pack, unpack
from secfl.protocols.errors import ProtocolError
from secfl.protocols.layout import flatten, parse
from secfl.protocols.ring import Array

_LENGTH_BYTES = 8
_LONGEST_HEADER = 1 << 26


class Message(NamedTuple):
    header: dict[str, Any]
    arrays: dict[str, Array]


def encode(
    call: str,
    client: int | None,
    header: Mapping[str, Any],
    arrays: Mapping[str, Any] | None = None,
) -> memoryview:
    """`call` names the method that sends it, so that a receiver in the wrong one can say so."""
    if not isinstance(arrays, Mapping | None):
        raise TypeError('arrays must have names, as in {"mean": array}')
    layout, values = flatten(arrays or {})
    text = json.dumps([call, client, header, layout]).encode()
    text += b" " * (-len(text) % 8)
    native = [
        array.astype(entry.dtype, copy=False) for entry, array in zip(layout, values, strict=True)
    ]
    return pack(native, header=len(text).to_bytes(_LENGTH_BYTES) + text)


def decode(frame: Bytes, sender: str) -> tuple[str, int | None, Message]:
    """The call that sent a message, the client that it speaks for, and the message."""
    view = memoryview(frame)
    end = _LENGTH_BYTES + int.from_bytes(view[:_LENGTH_BYTES])
    try:
        if end > min(len(view), _LONGEST_HEADER):
            raise ValueError("header too long")
        call, client, header, entries = json.loads(bytes(view[_LENGTH_BYTES:end]))
    except (ValueError, TypeError, RecursionError):
        raise ProtocolError(f"{sender} sent a message whose header cannot be read") from None
    layout = parse(entries)
    arrays = unpack(view[end:], [Slot(entry.shape, np.dtype(entry.dtype)) for entry in layout])
    return (
        call,
        client,
        Message(header, {str(entry.name): a for entry, a in zip(layout, arrays, strict=True)}),
    )
