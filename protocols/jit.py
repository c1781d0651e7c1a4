"""Kernels that are written once, and run in NumPy until there is enough work for numba.

Loading numba takes about half a second and 55 MiB, which small programs never earn back.
"""

import functools
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

Kernel = Callable[..., None]

_loading = threading.Lock()


@dataclass
class Demand:
    """The work that a kernel has been asked for, not counting calls too small to gain."""

    smallest: int
    enough: int
    total: int = 0

    def justifies(self, work: int) -> bool:
        if work < self.smallest:
            return False
        self.total += work
        return self.total >= self.enough


def each(size: int) -> Iterable[Any]:
    """The indices of a `fused` loop: all at once in NumPy, one by one when compiled."""
    return (slice(None),)


def compiled(kernel: Kernel) -> Kernel:
    """Compile on first use. Arrays are contiguous, and only those named out… are written to."""

    @functools.wraps(kernel)
    def run(*arguments: Any) -> None:
        types = tuple((argument.dtype, argument.ndim) for argument in arguments)
        with _loading:
            machine_code = _load(kernel, types)
        machine_code(*arguments)

    return run


def fused(kernel: Kernel, smallest: int = 1 << 12) -> Kernel:
    """An elementwise loop over `each(len(out))`, compiled once it has had a million elements."""
    machine_code, demand = compiled(kernel), Demand(smallest, enough=1 << 20)

    @functools.wraps(kernel)
    def run(out: Any, *arguments: Any) -> None:
        (machine_code if demand.justifies(out.size) else kernel)(out, *arguments)

    return run


@functools.cache
def _load(kernel: Kernel, types: tuple[tuple[np.dtype[Any], int], ...]) -> Kernel:
    import numba

    signature = tuple(
        numba.types.Array(numba.from_dtype(word), ndim, "C", readonly=not name.startswith("out"))
        if ndim
        else numba.from_dtype(word)
        for name, (word, ndim) in zip(kernel.__code__.co_varnames, types, strict=False)
    )
    # Ranks that cache several signatures of one function at the same time can corrupt numba's
    # index. Under a name of its own, each signature has an index to itself.
    twin = FunctionType(kernel.__code__, {**kernel.__globals__, "each": range})
    twin.__qualname__ = "_".join([kernel.__name__, *(word.char for word, _ in types)])
    try:
        machine_code: Kernel = numba.njit(signature, nogil=True, cache=True)(twin)
    except RuntimeError:  # neither the install nor the home folder can hold a cache
        machine_code = numba.njit(signature, nogil=True)(twin)
    return machine_code
