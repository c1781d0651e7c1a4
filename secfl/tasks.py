"""How the servers ask clients to run a function: by its name, with JSON values and arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Weights = dict[str, NDArray[np.float32]]
Start = Weights | int
"""A model's weights, or the seed of fresh ones: servers have no torch to draw them with."""

Members = tuple[int, ...]
"""Client numbers, ascending."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_TASKS: dict[str, Callable[..., Any]] = {}


def task(function: _Function) -> _Function:
    """Allow servers to call `function(learner, **arguments)` on clients. Nothing else is run."""
    _TASKS[_name(function)] = function
    return function


def pack(call: partial[Any]) -> tuple[dict[str, Any], Arrays]:
    """A call as a JSON header and arrays. An argument that is a dict must hold arrays."""
    arguments: dict[str, Any] = {}
    arrays: Arrays = {}
    for name, value in call.keywords.items():
        if isinstance(value, dict):
            arrays |= {f"{name}/{key}": array for key, array in value.items()}
        else:
            arguments[name] = value
    return {"task": _name(call.func), "arguments": arguments}, arrays


def unpack(header: dict[str, Any], arrays: Arrays) -> partial[Any]:
    """The call that `pack` was given."""
    arguments = dict(header["arguments"])
    for path, array in arrays.items():
        name, key = path.split("/", 1)
        arguments.setdefault(name, {})[key] = array
    return partial(_TASKS[header["task"]], **arguments)


def _name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"
