"""Buffers that the processor can stream through at full speed."""

import numpy as np

from secfl.protocols.ring import Array

CACHE_LINE = 64
_WORTH_ALIGNING = 1 << 14


def allocate(size: int) -> Array:
    """Uninitialised bytes. A large buffer starts on a cache line, so that no load straddles two."""
    if size < _WORTH_ALIGNING:
        return np.empty(size, np.uint8)
    buffer = np.empty(size + CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE
    return buffer[start : start + size]


def keep_freed_memory() -> None:
    """Page faults on fresh temporaries would cost more than the arithmetic done in them.

    Once glibc has seen a block this large freed, it keeps smaller ones for reuse. That is its
    "dynamic mmap threshold" (see mallopt(3)), which any large array would raise in time. The
    block is never touched, so it takes no memory.
    """
    np.empty(31 << 20, np.uint8)
