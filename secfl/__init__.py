"""Two-server secure computation, and the private federated learning built on it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from secfl.api import Result, resume, train

__all__ = ["Result", "resume", "train"]


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that importing `secfl.protocols` brings no application with it."""
    if name not in __all__:
        raise AttributeError(f"module 'secfl' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module("secfl.api"), name)
