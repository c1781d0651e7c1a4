"""A user's own code that a config names: a method's module, or `module:factory`."""

import importlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from secfl.errors import ConfigError

MODULE = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"


def names_a_factory(text: str) -> bool:
    return re.fullmatch(rf"{MODULE}:[^\W\d]\w*", text) is not None


def load_module(name: str) -> ModuleType | None:
    """The module if it is installed or in the current folder, and otherwise None."""
    # Last, so that a user's random.py does not take the standard library's place.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            return None
        raise ConfigError(f"Importing {name} failed. {describe(error)}") from None


def load_factory(reference: str) -> Callable[..., Any]:
    name, _, attribute = reference.partition(":")
    module = load_module(name)
    if module is None:
        hint = " Leave out the .py." * name.endswith(".py")
        raise ConfigError(f"{reference}: no module {name} is installed or in {Path.cwd()}.{hint}")
    factory: Callable[..., Any] | None = getattr(module, attribute, None)
    if not callable(factory):
        where = getattr(module, "__file__", None) or name
        raise ConfigError(f"{reference}: {where} defines no function or class {attribute}.")
    return factory


def describe(error: Exception) -> str:
    """An error in a user's code, in one line."""
    return f"{type(error).__name__}: {error}"
