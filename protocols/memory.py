"""Buffers that the processor can stream through at full speed."""

import functools

import numpy as np

from secfl.protocols.ring import Array

CACHE_LINE = 64
_WORTH_ALIGNING = 1 << 14
_LARGEST_KEPT = 31 << 20


def allocate(size: int) -> Array:
    """Uninitialised bytes. A large buffer starts on a cache line, so that no load straddles two."""
    if size < _WORTH_ALIGNING:
        return np.empty(size, np.uint8)
    buffer = np.empty(size + CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE
    return buffer[start : start + size]


@functools.cache
def keep_freed_memory() -> None:
    """Page faults on fresh temporaries would cost more than the arithmetic done in them.

    Once glibc has seen a block this large freed, it keeps smaller ones for reuse. That is its
    "dynamic mmap threshold" (see mallopt(3)), which any large array would raise in time.

    The next blocks then come from the heap, and NumPy asks for huge pages under them. Messages
    that later lie there cross between ranks faster. No block is touched, so they take no memory.
    """
    np.empty(_LARGEST_KEPT, np.uint8)
    _ = [np.empty(_LARGEST_KEPT - (1 << 20), np.uint8) for _ in range(2)]
