"""Page faults on fresh temporaries would cost more than the arithmetic done in them."""

import numpy as np


def keep_freed_memory() -> None:
    """Once glibc has seen a block this large freed, it keeps smaller ones for reuse.

    That is its "dynamic mmap threshold" (see mallopt(3)), which any large array would raise in
    time. The block is never touched, so it takes no memory.
    """
    np.empty(31 << 20, np.uint8)
