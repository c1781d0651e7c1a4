"""Writing files so that a crash at any moment leaves them whole."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from secfl.errors import RunError
from secfl.tasks import Arrays

_HEADER = "header"


@contextmanager
def using(path: Path) -> Iterator[None]:
    """Name the file in an error of the system, or in one that shows it to be damaged."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot use {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, SafetensorError):
        raise RunError(f"{path} is damaged.") from None


def replace(path: Path, content: bytes) -> None:
    """A reader finds the old content or the new."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.partial")
    with using(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def append(path: Path, line: object, durable: bool = False) -> None:
    """One line of JSON. If it is `durable`, it is on the disk when this returns."""
    with using(path), path.open("ab") as file:
        file.write(json.dumps(line).encode() + b"\n")
        if durable:
            file.flush()
            os.fsync(file.fileno())


def reopen_lines(path: Path, offset: int = 0) -> list[Any]:
    """The whole lines after byte `offset`. The file is cut after them, ready for `append`."""
    with using(path), path.open("r+b") as file:
        content = file.read()
        content = content[: content.rfind(b"\n") + 1]
        lines = [json.loads(line) for line in content[offset:].splitlines()]
        file.truncate(len(content))
    return lines


def pack(header: object, groups: list[Arrays]) -> bytes:
    """A safetensors file of a JSON value and some groups of named arrays."""
    names = [list(group) for group in groups]
    arrays = {_HEADER: np.frombuffer(json.dumps([header, names]).encode(), np.uint8)}
    for number, group in enumerate(groups):
        arrays |= {f"{number}/{name}": np.asarray(v, order="C") for name, v in group.items()}
    return save(arrays)


def unpack(content: bytes) -> tuple[Any, list[Arrays]]:
    """The arrays keep their order, which safetensors alone does not."""
    arrays = load(content)
    header, names = json.loads(arrays[_HEADER].tobytes())
    return header, [{k: arrays[f"{n}/{k}"] for k in keys} for n, keys in enumerate(names)]
