"""Records for a model whose schema is settled: those to classify, and the servers' public ones."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secfl.data.arrays import channels_first, check_numbers, read_npy, read_npz_values
from secfl.data.columns import read_unlabelled
from secfl.data.factory import read_factory
from secfl.data.idx import read_idx, read_idx_folder
from secfl.data.schema import Schema
from secfl.data.settings import kind_of
from secfl.data.unnamed import read_rows
from secfl.errors import DataError

_FAR = 30
"""Spreads from the centre, beyond what noise in measuring them could explain."""
_BYTE_SIZED = 10
"""A centre and a spread above this are of raw pixels, and not of values from 0 to 1."""
_SAMPLE = 256


def read_values(source: Path | str, schema: Schema, decimal: str | None = None) -> NDArray[Any]:
    """One row of raw values for each record, as `Schema.to_inputs` takes them."""
    kind, size = kind_of(str(source)), math.prod(schema.shape)
    if schema.columns or schema.categories:
        if kind != "table":
            raise DataError(f"The model finds its columns by name, so {source} must be CSV or TSV.")
        return read_unlabelled(Path(source), schema, decimal)
    values = _read(source, size, decimal, schema.fill)
    check_numbers(values, source, schema.fill)
    rows = _as_rows(values, source, schema.shape)
    if schema.white:
        _check_pixels(rows, source, schema.white)
    elif len(schema.shape) > 1:
        _check_scale(rows, source, schema)
    return rows


def _read(source: Path | str, size: int, decimal: str | None, fill: bool) -> NDArray[Any]:
    kind, path = kind_of(str(source)), Path(source)
    name = path.name.lower()
    if kind == "factory":
        return read_factory(str(source), None, labelled=False)[0]
    if kind == "table":
        return read_rows(path, size, decimal, fill)
    if kind == "npz":
        return read_npz_values(path)
    if name.endswith(".npy"):
        return read_npy(path)
    if path.is_dir():
        return read_idx_folder(path, None)[0]
    if "idx" in name or "ubyte" in name:
        return read_idx(path)[0]
    raise DataError(
        f"Cannot tell the format of {path}. Its name must end in .csv, .tsv, .txt, .npy or .npz,"
        " or for IDX contain idx or ubyte."
    )


def _as_rows(values: NDArray[Any], source: object, shape: tuple[int, ...]) -> NDArray[Any]:
    size = math.prod(shape)
    layouts = [(size,), shape, *([shape[1:]] if shape[0] == 1 and len(shape) > 1 else [])]
    for records in (values, values[None]):
        for arranged in (records, channels_first(records)):
            if arranged.shape[1:] in layouts:
                return arranged.reshape(-1, size)
    raise DataError(
        f"{source} has shape {values.shape}, but the model takes records of"
        f" {' × '.join(map(str, shape))} values, or rows of {size}."
    )


def _check_scale(rows: NDArray[Any], source: object, schema: Schema) -> None:
    """Bytes for a model that was trained on scaled images, or the other way round."""
    first = rows[:_SAMPLE]
    if schema.spreads and (values := first[np.abs(first) > 0]).size:
        [centre], [spread] = schema.centres, schema.spreads
        typical = np.median(values)  # robust, as the centre is, and not that of a black background
        is_shrunk = 0 < values.max() <= 1 and min(centre, spread) > _BYTE_SIZED
        if is_shrunk or abs(typical - centre) > _FAR * spread:
            raise DataError(
                f"The values in {source} are around {typical:.3g}, but the model was trained on"
                f" {centre:.3g} ± {spread:.3g}. Scale them as its training records were."
            )
    if not schema.spreads and rows.dtype == np.uint8:
        raise DataError(
            f"{source} holds bytes, but the model was trained on other numbers. Transform the"
            " images as its training records were, and save them as float32."
        )


def _check_pixels(rows: NDArray[Any], source: object, white: int) -> None:
    if not (rows.min() >= 0 and rows.max() <= white):  # a NaN fails too
        image, pixel = np.unravel_index(np.argmin((rows >= 0) & (rows <= white)), rows.shape)
        raise DataError(
            f"{source}: image {image + 1}, pixel {pixel + 1} is {rows[image, pixel]:g}, but the"
            f" model takes values from 0 to {white}."
        )
    if 0 < rows.max() <= 1:
        raise DataError(
            f"{source} looks scaled to 0..1, but the model takes raw values from 0 to {white}."
            f" Multiply them by {white}."
        )
