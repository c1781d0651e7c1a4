"""Kernels that are written once, and run in NumPy when small and under numba when large.

Loading numba takes about half a second and 55 MiB, which small programs never earn back.
"""

import functools
import threading
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

import numpy as np

Kernel = Callable[..., None]

_loading = threading.Lock()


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


def fused(kernel: Kernel, worth_compiling: int = 1 << 13) -> Kernel:
    """An elementwise loop over `each(len(out))`, compiled only for arrays of at least this size."""
    large = compiled(kernel)

    @functools.wraps(kernel)
    def run(out: Any, *arguments: Any) -> None:
        (large if out.size >= worth_compiling else kernel)(out, *arguments)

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
