"""The public outline of an array or a `state_dict`: names, shapes and types."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from secfl.protocols.errors import ProtocolError
from secfl.protocols.plain import as_array
from secfl.protocols.ring import Array, Shape


class Entry(NamedTuple):
    name: str | None  # None for an array that is not in a mapping
    shape: Shape
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_real(self) -> bool:
        return self.dtype.startswith("float")

    def __str__(self) -> str:
        return "the array" if self.name is None else repr(self.name)


Layout = tuple[Entry, ...]

_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}


def flatten(values: Any) -> tuple[Layout, list[Array]]:
    """A lone array counts as real whatever its type, so clients need not agree on that."""
    if not isinstance(values, Mapping):
        array = as_array(values)
        return (Entry(None, array.shape, "float64"),), [array]
    arrays = {str(name): as_array(array) for name, array in values.items()}
    if len(arrays) < len(values):
        raise ValueError("two of these arrays have the same name, as text")
    return tuple(Entry(k, a.shape, a.dtype.name) for k, a in arrays.items()), list(arrays.values())


def parse(entries: Any) -> Layout:
    """A layout from another party's JSON."""
    try:
        layout = tuple(Entry(name, tuple(shape), dtype) for name, shape, dtype in entries)
        sizes = [size for entry in layout for size in entry.shape]
        if all(type(n) is int and n >= 0 for n in sizes) and {e.dtype for e in layout} <= _TYPES:
            return layout
    except (TypeError, ValueError):
        pass
    raise ProtocolError("a message does not describe its arrays as it should")


def places(layout: Layout, real: bool, start: int = 0) -> Iterator[tuple[int, slice]]:
    """Where each real, or each integer, entry lies when they are laid end to end."""
    for position, entry in enumerate(layout):
        if entry.is_real == real:
            yield position, slice(start, start + entry.size)
            start += entry.size


def difference(expected: Layout, found: Layout) -> str:
    for ours, theirs in zip(expected, found, strict=False):
        if ours != theirs:
            first, second = (f"{e} as {e.dtype} of shape {e.shape}" for e in (theirs, ours))
            return f"{first}, where others have {second}"
    return f"{len(found)} arrays, where others have {len(expected)}"
