"""The federated methods: one file each, found by its name. docs/new-method.md says what one holds.

A method is imported on the servers, so it may import torch only inside a task.
"""

import difflib
import importlib
import pkgutil
import re
from types import ModuleType

from secfl.config.plugins import MODULE, load_module
from secfl.errors import ConfigError

METHODS: dict[str, ModuleType] = {
    found.name: importlib.import_module(f"{__name__}.{found.name}")
    for found in pkgutil.iter_modules(__path__)
}


def find_method(name: str) -> ModuleType:
    """A built-in method, or a user's module."""
    method = METHODS.get(name) or (load_module(name) if re.fullmatch(MODULE, name) else None)
    if method is None:
        guesses = difflib.get_close_matches(name.lower()[:100], METHODS, 1)
        raise ConfigError(
            f"method = {name[:100]!r} is not one of {', '.join(METHODS)}, or a module of your own."
            + "".join(f" Did you mean {guess}?" for guess in guesses)
        )
    if missing := [part for part in ("Settings", "plan", "run") if not hasattr(method, part)]:
        raise ConfigError(f"The module {name} is not a method: it defines no {missing[0]}.")
    return method
