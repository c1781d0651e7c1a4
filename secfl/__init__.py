"""Two-server secure computation, and the private federated learning built on it."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["Result", "resume", "train"]

if TYPE_CHECKING:
    from secfl.api import Result, resume, train
else:

    def __getattr__(name: str) -> object:
        """Loaded on first use, so that `import secfl.protocols` brings no application with it."""
        if name not in __all__:
            raise AttributeError(f"module 'secfl' has no attribute {name!r}")
        return getattr(importlib.import_module("secfl.api"), name)
