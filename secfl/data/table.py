"""Images as the rows of a CSV or TSV file, as NumPy, pandas, R and spreadsheets write them."""

import csv
import io
import itertools
import re
import reprlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from secfl.errors import DataError
from secfl.files import read_text

MAX_BYTES = 2**28

_NOT_PIXELS = {"", "unnamed: 0", "index", "id", "label", "labels", "target", "class", "y"}
_SAMPLE = 2**20

Row = tuple[int, list[str]]
"""A line's number and its cells."""


def read_table(path: Path, pixels: int) -> NDArray[np.float32]:
    """The pixel columns, without the title, header, labels or index that may come with them."""
    rows: Iterator[Row] = itertools.dropwhile(
        lambda row: _is_title(row[1], pixels), _rows(path, pixels)
    )
    first = next(rows, None)
    if first is None:
        raise DataError(f"{path} holds no row of {pixels} numbers.")
    width = len(first[1])
    columns = _pixel_columns(path, first, pixels)
    if columns is None:
        columns, rows = list(range(width)), itertools.chain([first], rows)
    if len(columns) != pixels:
        raise DataError(
            f"{path}, line {first[0]}: {len(columns)} columns of pixels, but the model takes"
            f" {pixels}. To skip a column, name it label or id in a header row."
        )
    return np.array([_parse(path, row, width, columns) for row in rows], dtype=np.float32)


def _rows(path: Path, pixels: int) -> Iterator[Row]:
    """The rows that are not blank, without empty cells at their ends."""
    text = read_text(path, MAX_BYTES)
    sample = text[:_SAMPLE]
    # The comma comes late because it may be a decimal mark; the space, because it may be padding.
    delimiter = next(
        (mark for mark in "\t;|, " if sample.count(mark) >= pixels - 1),
        max("\t;,", key=sample.count),
    )
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise DataError(f"{path}, line {reader.line_num}: {error}.") from None


def _is_title(cells: list[str], pixels: int) -> bool:
    """Whether a row before the table is words, and too short to be the header or a record."""
    filled = [cell for cell in cells if cell.strip()]
    return len(filled) < pixels / 2 and _number(filled[0]) is None


def _pixel_columns(path: Path, row: Row, pixels: int) -> list[int] | None:
    """The columns that a header gives to pixels, in their order, or None if `row` is a record."""
    line, cells = row
    names = [cell.strip("# ") for cell in cells]
    if series := _series(names, pixels):
        return series
    columns = [column for column, name in enumerate(names) if name.lower() not in _NOT_PIXELS]
    names = [names[column] for column in columns]
    if len(set(names)) < len(names) or any(_number(name) is not None for name in names):
        return None
    places = [[int(digits) for digits in re.findall(r"\d{1,9}", name)] for name in names]
    if all(places) and places != sorted(places):
        raise DataError(
            f"{path}, line {line}: the numbers in the column names are out of order."
            " Put the pixels row by row, from the top left."
        )
    return columns


def _series(names: list[str], pixels: int) -> list[int] | None:
    """The columns named like pixel0 to pixel63, V1 to V64, or as pandas does, 0 to 63."""
    stems: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for column, name in enumerate(names):
        if match := re.fullmatch(r"(\D*)(\d{1,9})", name):
            stems[match[1]].append((int(match[2]), column))
    for stem, found in stems.items():
        # Bare numbers are names only when in order. Otherwise they are a record's pixels.
        numbers, columns = zip(*(sorted(found) if stem else found), strict=True)
        if numbers in (tuple(range(pixels)), tuple(range(1, pixels + 1))):
            return list(columns)
    return None


def _parse(path: Path, row: Row, width: int, columns: list[int]) -> NDArray[np.float32]:
    line, cells = row
    # A column of labels or notes at the end may be left empty.
    if not max(columns) < len(cells) <= width:
        raise DataError(f"{path}, line {line}: {len(cells)} cells, but the table has {width}.")
    try:
        return _floats([float(cells[column]) for column in columns])
    except ValueError:
        values = [_number(cells[column]) for column in columns]
    if None in values:
        column = columns[values.index(None)]
        cell = reprlib.repr(cells[column])
        raise DataError(f"{path}, line {line}, column {column + 1}: {cell} is not a number.")
    return _floats(values)


def _floats(values: object) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):  # 1e99 becomes infinity, which the range check names
        return np.array(values, dtype=np.float32)


def _number(cell: str) -> float | None:
    try:
        # No pixel reaches a thousand, so a comma is a decimal mark.
        return float(cell.replace(",", "."))
    except ValueError:
        return None
