"""How the servers ask clients to run a function: by its name, with JSON values and arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from secfl.errors import RunError

Arrays = dict[str, NDArray[Any]]
Weights = dict[str, NDArray[np.float32]]
Start = Weights | int
"""A model's weights, or the seed of fresh ones: servers have no torch to draw them with."""

Members = tuple[int, ...]
"""Client numbers, ascending."""

Reply = Literal["done", "answer", "upload", "mean", "test", "row"]
"""How a task's result comes back: not at all; in the clear to both servers, or to server 0; or in
shares, as a part of a mean, of the sum of test accuracies, or of a matrix."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_TASKS: dict[str, Callable[..., Any]] = {}


def as_text(text: str | bytes) -> Arrays:
    """Text of any length as a task's argument or answer. A header's length is limited."""
    return {"text": np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8)}


def text_of(arrays: Arrays) -> bytes:
    return arrays["text"].tobytes()


def as_weights(arrays: Arrays) -> Weights:
    return {name: values.astype(np.float32, copy=False) for name, values in arrays.items()}


def to_vector(arrays: Arrays) -> NDArray[np.float64]:
    """A copy of the arrays, end to end."""
    return np.concatenate([values.ravel() for values in arrays.values()], dtype=np.float64)


def from_vector(vector: NDArray[np.float64], like: Weights) -> Weights:
    pieces = np.split(vector, np.cumsum([values.size for values in like.values()])[:-1])
    return as_weights({k: p.reshape(like[k].shape) for k, p in zip(like, pieces, strict=True)})


def task(function: _Function) -> _Function:
    """Allow servers to call `function(learner, **arguments)` on clients. Nothing else is run."""
    _TASKS[_name(function)] = function
    return function


def describe(call: partial[Any]) -> tuple[dict[str, Any], Arrays]:
    """A message that has clients run `call`. An argument that is a dict must hold arrays."""
    if _name(call.func) not in _TASKS:
        raise RunError(f"Clients cannot be asked for {_name(call.func)}: mark it with @task.")
    arguments: dict[str, Any] = {}
    arrays: Arrays = {}
    for name, value in call.keywords.items():
        if isinstance(value, dict):
            arguments[name] = {}
            arrays |= {f"{name}/{key}": array for key, array in value.items()}
        else:
            arguments[name] = value
    return {"task": _name(call.func), "arguments": arguments}, arrays


def unpack(header: dict[str, Any], arrays: Arrays) -> partial[Any]:
    """The call that `describe` was given."""
    arguments = header["arguments"]
    for path, array in arrays.items():
        name, key = path.split("/", 1)
        arguments[name][key] = array
    return partial(_TASKS[header["task"]], **arguments)


def _name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"
