"""NumPy's NPY and NPZ files. Nothing is ever unpickled, and sizes are judged by the header."""

import io
import math
import reprlib
import tokenize
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from secfl.data.idx import MAX_BYTES
from secfl.data.schema import LARGEST
from secfl.data.words import FILL
from secfl.disk.files import reading
from secfl.errors import DataError

_VALUES = ("x", "data", "features", "images", "inputs", "arr_0")
_LABELS = ("y", "labels", "label", "target", "targets", "arr_1")
_PARTS = ("{}_train", "train_{}", "{}_val", "val_{}", "{}_test", "test_{}")
_CHANNELS = (1, 3, 4)
_MAX_HEADER = 2**14


def read_npy(path: Path) -> NDArray[Any]:
    with _parsing(path), path.open("rb") as file:
        return _read_array(file, path, path.stat().st_size)


def read_npz(path: Path, label: str | None) -> tuple[NDArray[Any], NDArray[Any]]:
    """The records and their labels. Parts such as x_train and x_test are pooled."""
    with _parsing(path), zipfile.ZipFile(path) as archive:
        members = (
            _members(archive, path, _VALUES),
            _members(archive, path, [label] if label else _LABELS),
        )
        values, labels = ([_read_member(archive, path, m) for m in part] for part in members)
    labels = [part[:, 0] if part.shape[1:] == (1,) else part for part in labels]
    if [part.shape[:1] for part in values] != [part.shape for part in labels] or not values[0].ndim:
        shapes = (" and ".join(str(part.shape) for part in parts) for parts in (values, labels))
        raise DataError(
            "{} must hold one label a record, but has records {} and labels {}.".format(
                path, *shapes
            )
        )
    return _pooled(path, values), _pooled(path, labels)


def read_npz_values(path: Path) -> NDArray[Any]:
    with _parsing(path), zipfile.ZipFile(path) as archive:
        members = _members(archive, path, _VALUES)
        return _pooled(path, [_read_member(archive, path, member) for member in members])


def channels_first(images: NDArray[Any]) -> NDArray[Any]:
    """n × height × width × channels, as Keras has them, in torch's order."""
    if images.ndim == 4 and images.shape[3] in _CHANNELS and images.shape[1] not in _CHANNELS:
        return images.transpose(0, 3, 1, 2)
    return images


def check_numbers(values: NDArray[Any], source: object, fill: bool) -> None:
    if values.dtype.kind not in "buif":
        raise DataError(f"{source} holds values of type {values.dtype}, not numbers.")
    if not values.size:
        raise DataError(f"{source} holds no records.")
    largest = np.float64(LARGEST)
    if values.dtype.kind != "f" or -largest <= values.min() <= values.max() <= largest:
        return
    bad = np.abs(values) > largest if fill else ~(np.abs(values) <= largest)
    if bad.any():
        record, at = divmod(int(bad.argmax()), values.size // len(values))
        value = values[record].flat[at]
        advice = FILL if np.isnan(value) else f"The limit is ±{LARGEST:g}."
        raise DataError(f"{source}, record {record + 1}, value {at + 1} is {value:g}. {advice}")


def _members(archive: zipfile.ZipFile, path: Path, stems: Sequence[str]) -> list[zipfile.ZipInfo]:
    held = {info.filename.removesuffix(".npy").lower(): info for info in archive.infolist()}
    for stem in map(str.lower, stems):
        names = [stem] if stem in held else [part.format(stem) for part in _PARTS]
        if members := [held[name] for name in names if name in held]:
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise DataError(f"{path} declares more than the limit of {MAX_BYTES:,} bytes.")
            return members
    raise DataError(
        f"{path} has no array called {' or '.join(stems[:3])}. It has {reprlib.repr(list(held))}."
    )


def _read_member(archive: zipfile.ZipFile, path: Path, member: zipfile.ZipInfo) -> NDArray[Any]:
    # Of the other methods, zipfile expands all that it reads at once.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DataError(f"{path} is not compressed as NumPy does it.")
    with archive.open(member) as file:
        return _read_array(file, f"{path}, {member.filename}", member.file_size)


def _read_array(file: IO[bytes], source: object, size: int) -> NDArray[Any]:
    start, formats = io.BytesIO(file.read(_MAX_HEADER)), np.lib.format
    short = formats.read_magic(start) == (1, 0)
    header = formats.read_array_header_1_0 if short else formats.read_array_header_2_0
    shape, _, dtype = header(start)
    if dtype.kind not in "buifSU":
        raise DataError(
            f"{source} is not an NPY array of numbers or text, but of {dtype}. Convert it with"
            " astype(float) or astype(str): objects would have to be unpickled."
        )
    declared = math.prod(shape) * max(dtype.itemsize, 1)
    if max(declared, size, *shape) > MAX_BYTES:
        raise DataError(f"{source} declares more than the limit of {MAX_BYTES:,} bytes.")
    if declared != size - start.tell():
        raise DataError(f"{source} does not hold the {declared:,} bytes that it declares.")
    file.seek(0)
    return formats.read_array(file, allow_pickle=False)


def _pooled(path: Path, parts: list[NDArray[Any]]) -> NDArray[Any]:
    if len({(part.shape[1:], part.dtype.kind) for part in parts}) > 1:
        raise DataError(f"The parts of {path} differ in shape or type.")
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    damaged = ValueError, SyntaxError, TypeError, RuntimeError, tokenize.TokenError
    try:
        with reading(path):
            yield
    except DataError:
        raise
    except (zipfile.BadZipFile, *damaged) as error:
        raise DataError(f"{path} is not a file that NumPy saved: {error}.") from None
