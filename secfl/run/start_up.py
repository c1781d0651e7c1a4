"""Loading torch, which is most of a short run's time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading_for_good() -> Iterator[None]:
    """For imports in a process of our own. Searching torch's objects for garbage, as it loads and
    again at exit, would add two thirds to the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
