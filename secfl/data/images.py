"""Unlabelled images to classify, from a table, an NPY file or an IDX file."""

import tokenize
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secfl.data.idx import MAX_BYTES, read_idx
from secfl.data.sources import Schema
from secfl.data.table import read_table
from secfl.errors import DataError


def read_images(path: Path, schema: Schema) -> NDArray[Any]:
    """One row of raw pixels for each image, in the size and range that the model was trained on."""
    height, width, white = schema.height, schema.width, schema.white
    pixels = _read(path, height * width)
    if pixels.dtype.kind not in "uif":
        raise DataError(f"{path} holds values of type {pixels.dtype}, not numbers.")
    if pixels.size == 0:
        raise DataError(f"{path} holds no images.")
    layouts = [(height * width,), (height, width), (1, height, width), (height, width, 1)]
    if pixels.shape not in layouts and pixels.shape[1:] not in layouts:
        raise DataError(
            f"{path} has shape {pixels.shape}, but the model takes images of {height} × {width}"
            f" pixels, or rows of {height * width}."
        )
    rows = pixels.reshape(-1, height * width)
    if not (rows.min() >= 0 and rows.max() <= white):  # a NaN fails too
        image, pixel = np.unravel_index(np.argmin((rows >= 0) & (rows <= white)), rows.shape)
        raise DataError(
            f"{path}: image {image + 1}, pixel {pixel + 1} is {rows[image, pixel]:g}, but the model"
            f" takes values from 0 to {white}."
        )
    if 0 < rows.max() <= 1:
        raise DataError(
            f"{path} looks scaled to 0..1, but the model takes raw values from 0 to {white}."
            f" Multiply them by {white}."
        )
    return rows


def _read(path: Path, pixels: int) -> NDArray[Any]:
    name = path.name.lower()
    if name.endswith((".csv", ".tsv", ".txt")):
        return read_table(path, pixels)
    if name.endswith(".npy"):
        return _read_npy(path)
    if "idx" in name or "ubyte" in name:
        return read_idx(path)[0]
    raise DataError(
        f"Cannot tell the format of {path}. Its name must end in .csv, .tsv, .txt or .npy,"
        " or for IDX contain idx or ubyte."
    )


def _read_npy(path: Path) -> NDArray[Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
        # Mapped: it never unpickles, and a header cannot claim more memory than the file has.
        return np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, OverflowError, tokenize.TokenError) as error:
        raise DataError(f"{path} is not an NPY array of numbers: {error}") from None
