"""A table with named columns: which of them hold the label, categories and numbers."""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from secfl.data.numbers import MISSING
from secfl.data.schema import Records, Schema
from secfl.data.settings import MAX_CLASSES, Data
from secfl.data.table import DELIMITERS, MAX_VALUES, Row, Table, head, split, trimmed
from secfl.data.words import (
    FILL,
    Index,
    Words,
    encode_labels,
    fold,
    natural,
    quoted,
    tidy,
    undeclared,
)
from secfl.errors import DataError

ROW_NAMES = frozenset({"", "unnamed: 0", "id"})
"""Columns that only number the rows, as folded."""

_IDENTIFIER = re.compile(r"(?i:[\W_]id)$|[a-z]I[Dd]$")
"""As in patient_id or PassengerId. In a sorted file such a number would give the label away."""

_ADVICE = " If the column holds no numbers, list it in data.categories or in data.ignore."
_TITLE_ROWS = 50
_HEADER_CELLS = 10_000
_NUMERAL = re.compile(r"\W*\d|(?i:[-+]?inf(inity)?$)")


def read_labelled(path: Path, data: Data) -> tuple[Records, Schema]:
    label_name, fill = data.label or "", data.missing == "fill"
    table = replace(_open(path, [label_name]), advice=_ADVICE)
    [label] = _find(table, [label_name], "data.label")
    listed = _find(table, list(data.categories), "data.categories")
    declared = dict(zip(listed, data.categories, strict=True))
    ignored = set(_find(table, data.ignore, "data.ignore"))
    chosen = _find(table, data.columns or [], "data.columns")
    if twice := ({label} & {*declared, *chosen}) | (ignored & {label, *declared}):
        raise DataError(
            "The label, the columns to learn from and those to ignore must differ, but"
            f" {quoted(table.names[min(twice)])} is named for two of them."
        )
    if data.columns:
        free = [column for column in dict.fromkeys(chosen) if column not in declared]
    else:
        free = _features(table, {label, *declared, *ignored})
    # The cells decide this only where they may. Elsewhere it serves to word the refusal.
    worded = {column: table.names[column] for column in free if _holds_words(table, column)}
    numeric = [column for column in free if column not in worded]
    names = {column: table.names[column] for column in free}
    if data.own_files:  # clients agree however each orders and spells its header
        counts = Counter(map(fold, names.values()))
        names = {c: fold(n) if counts[fold(n)] == 1 else n for c, n in names.items()}
        if not data.columns:
            numeric.sort(key=lambda column: natural(names[column]))

    text = [label, *declared, *worded]
    numbers, (labels, *rest) = table.read(numeric, text, data.decimal, fill, data.records)
    words = dict(zip([*declared.values(), *worded.values()], rest, strict=True))
    found = {name: column for name, column in words.items() if name not in data.categories}
    for name, column in found.items():
        _check_repeats(name, column)
    if found and not data.discoverable:
        raise undeclared(data, labels, found)
    categories = {name: tuple(map(str, values)) for name, values in data.categories.items()}
    discovered = {name: column.discover("data.categories") for name, column in found.items()}
    categories |= {name: values for name, values in discovered.items() if len(values) > 1}
    codes, classes = encode_labels(labels, data)
    schema = Schema(
        shape=(len(numeric) + sum(map(len, categories.values())),),
        labels=classes,
        columns=tuple(names[column] for column in numeric),
        categories=dict(sorted(categories.items())),
        fill=fill,
    )
    if not schema.shape[0]:
        raise DataError(f"{path} has no column to learn from. An id counts only in data.columns.")
    if len(codes) * schema.shape[0] > 4 * MAX_VALUES:
        raise DataError(f"{path}: its categories make more than {4 * MAX_VALUES:,} inputs in all.")
    return Records(_joined(numbers, words, schema), codes), schema


def read_unlabelled(path: Path, schema: Schema, decimal: str | None) -> NDArray[np.float64]:
    """The schema's columns, found by name. Any others are skipped."""
    names = [*schema.columns, *schema.categories]
    table, count = _open(path, names), len(schema.columns)
    columns = _find(table, names, "the model")
    numbers, words = table.read(columns[:count], columns[count:], decimal, schema.fill)
    return _joined(numbers, dict(zip(schema.categories, words, strict=True)), schema)


def _open(path: Path, wanted: list[str]) -> Table:
    """The header is the row with most of the wanted names; of several, the first of the widest."""
    lines, keys = head(path), set(map(fold, wanted))
    top = "".join(lines[:_TITLE_ROWS])
    headers = [
        ((len(keys.intersection(map(fold, names))), len(names), -line), delimiter, names)
        for delimiter in [mark for mark in DELIMITERS if mark in top] or ","
        for line, names in _possible_headers(path, lines, delimiter)
    ]
    if not headers:
        raise DataError(f"{path} holds no table with a header row.")
    (*_, before), delimiter, names = max(headers, key=lambda header: header[0])
    return Table(path, lines, delimiter, names, -before)


def _possible_headers(path: Path, lines: list[str], delimiter: str) -> Iterator[Row]:
    cells_seen = 0
    with suppress(DataError):  # under the wrong delimiter, a whole line may be one overlong cell
        for line, cells in itertools.islice(split(path, lines, delimiter), _TITLE_ROWS):
            names = [tidy(cell) for cell in trimmed(cells)]
            padding = delimiter == " " and len(names) > 1 and re.search("[\t;|,]", lines[line - 1])
            if delimiter == " " and names[:1] == ["#"]:  # as NumPy writes a header
                del names[0]
            if names and not padding:
                yield line, [names[0].removeprefix("# "), *names[1:]]
            if (cells_seen := cells_seen + len(names)) > _HEADER_CELLS:
                return


def _find(table: Table, names: Sequence[str], asker: str) -> list[int]:
    index, columns = Index(table.names), []
    for name in names:
        places = index.places(name)
        if len(places) > 1:
            raise _twice(table, name)
        if not places:
            near = difflib.get_close_matches(name, table.names[:1000], 1)
            shown = ", ".join(map(quoted, table.names[:8])) + ", ..." * (len(table.names) > 8)
            hint = f"Did you mean {quoted(near[0])}?" if near else f"Its header is {shown}."
            raise DataError(f"{table.path} has no column {quoted(name)} for {asker}. {hint}")
        columns.append(places[0])
    return columns


def _twice(table: Table, name: str) -> DataError:
    return DataError(f"{table.path}, row {table.start}: two columns are called {quoted(name)}.")


def _features(table: Table, taken: set[int]) -> list[int]:
    """The columns that the config does not name, but for those that identify the rows."""
    columns, seen = [], set()
    first = next(column for column, name in enumerate(table.names) if name)
    for column, name in enumerate(table.names):
        if not name and column > first and _filled(table, column):
            raise DataError(f"{table.place(table.start, column)}: the column has no name.")
        if column in taken or fold(name) in ROW_NAMES or _IDENTIFIER.search(name):
            continue
        if name in seen:
            raise _twice(table, name)
        seen.add(name)
        columns.append(column)
    return columns


def _filled(table: Table, column: int) -> list[str]:
    cells = (row[column].strip() for row in table.sample if column < len(row))
    return [cell for cell in cells if cell.lower() not in MISSING]


def _holds_words(table: Table, column: int) -> bool:
    """Cells such as $5 or 12 kg do not count: they are refused as numbers, by row."""
    cells = _filled(table, column)
    return 2 * sum(not _NUMERAL.match(cell) for cell in cells) > len(cells)


def _check_repeats(name: str, words: Words) -> None:
    count = len(words.texts)
    if count > min(MAX_CLASSES, max(20, len(words.codes) // 2)):
        raise DataError(
            f"{words.place(0)}: the column holds {count:,} different texts, which are too many for"
            f" categories. To leave it out, add {quoted(name)} to data.ignore."
        )


def _joined(
    numbers: NDArray[np.float64], words: dict[str, Words], schema: Schema
) -> NDArray[np.float64]:
    codes = [
        words[name].encode(values, "its data.categories", None if schema.fill else FILL)
        for name, values in sorted(schema.categories.items())
    ]
    return np.column_stack([numbers, *codes]) if codes else numbers
