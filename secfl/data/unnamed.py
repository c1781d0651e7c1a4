"""A table of images or arrays, one a row, whose columns the model knows only by position."""

import itertools
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from secfl.data.columns import ROW_NAMES
from secfl.data.numbers import is_number
from secfl.data.table import DELIMITERS, Table, head, split, trimmed
from secfl.errors import DataError

_NOT_VALUES = ROW_NAMES | {"index", "label", "labels", "target", "class", "y"}


def read_rows(path: Path, size: int, decimal: str | None, fill: bool) -> NDArray[np.float64]:
    """Rows of `size` values, without the title, header, labels or index that may come with them."""
    lines = head(path)
    delimiter = next(
        (mark for mark in DELIMITERS if any(line.count(mark) >= size - 1 for line in lines)),
        max("\t;,", key="".join(lines).count),
    )
    rows = ((line, trimmed(cells)) for line, cells in split(path, lines, delimiter))
    first = next(itertools.dropwhile(lambda row: _is_title(row[1], size), rows), None)
    if first is None:
        raise DataError(f"{path} holds no row of {size} numbers.")
    line, cells = first
    names = [cell.strip("# ") for cell in cells]
    columns = _value_columns(path, line, names, size)
    if columns is None:
        columns, start = list(range(len(cells))), line - 1
        names = [str(column + 1) for column in columns]
    else:
        start = line
    if len(columns) != size:
        raise DataError(
            f"{path}, row {line}: {len(columns)} columns of values, but the model takes {size}."
            " To skip a column, name it label or id in a header row."
        )
    return Table(path, lines, delimiter, names, start).read(columns, (), decimal, fill)[0]


def _is_title(cells: list[str], size: int) -> bool:
    """Whether a row before the table is words, and too short to be the header or a record."""
    filled = [cell for cell in cells if cell.strip()]
    return not filled or (len(filled) < size / 2 and not is_number(filled[0]))


def _value_columns(path: Path, line: int, names: list[str], size: int) -> list[int] | None:
    """The columns that a header gives to values, in their order, or None if it is a record."""
    if series := _series(names, size):
        return series
    columns = [column for column, name in enumerate(names) if name.lower() not in _NOT_VALUES]
    names = [names[column] for column in columns]
    if len(set(names)) < len(names) or any(map(is_number, names)):
        return None
    places = [[int(digits) for digits in re.findall(r"\d{1,9}", name)] for name in names]
    if all(places) and places != sorted(places):
        raise DataError(
            f"{path}, row {line}: the numbers in the column names are out of order."
            " Put an image's pixels row by row, from the top left."
        )
    return columns


def _series(names: list[str], size: int) -> list[int] | None:
    """The columns named like pixel0 to pixel63, V1 to V64, or as pandas does, 0 to 63."""
    stems: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for column, name in enumerate(names):
        if match := re.fullmatch(r"(\D*)(\d{1,9})", name):
            stems[match[1]].append((int(match[2]), column))
    for stem, found in stems.items():
        # Bare numbers are names only when in order. Otherwise they are a record's values.
        numbers, columns = zip(*(sorted(found) if stem else found), strict=True)
        if numbers in (tuple(range(size)), tuple(range(1, size + 1))):
            return list(columns)
    return None
