"""The cells of a CSV or TSV file, as NumPy, pandas, R and spreadsheets write them.

NumPy parses each block of lines that is plain enough. The others go through `csv`, cell by cell.
"""

import csv
import gzip
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from secfl.config.section import MAX_RECORDS
from secfl.data.numbers import Notation, is_number
from secfl.data.schema import LARGEST
from secfl.data.words import FILL, Words, quoted
from secfl.disk.files import reading
from secfl.errors import DataError

MAX_BYTES = 2**32
MAX_VALUES = 2**28
MAX_COLUMNS = 100_000
DELIMITERS = "\t;|, "
"""The comma comes late because it may be a decimal mark; the space, because it may be padding."""

_MAX_LINE = 2**23
_BLOCK = 2**20
_SAMPLE = 20_000
_COMMENT = "# "
_EMPTY = "+nAn"
"""Stands in for an empty cell, which NumPy would refuse."""
_SWAP_MARKS = str.maketrans(".,", ",.")

Row = tuple[int, list[str]]
"""The number of a row's last line, and its cells."""


def head(path: Path) -> list[str]:
    """The first lines: enough to find the header and to see how the cells are written."""
    with closing(_blocks(path)) as blocks:
        lines = next(blocks, [])
        return (lines + next(blocks, []))[:1000]


def split(path: Path, lines: Iterable[str], delimiter: str, after: int = 0) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = after + 1
    try:
        for cells in reader:
            yield after + reader.line_num, cells
            start = after + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, row {start}: {error}. Is a quotation mark left open?") from None


def trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells at the end."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


@dataclass(frozen=True)
class Table:
    path: Path
    head: list[str]
    delimiter: str
    names: list[str]
    """One for each column. The header's, or else numbers."""
    start: int
    """The lines before the first record."""
    advice: str = ""
    """For a column that is not numeric from its first record on."""

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first records."""
        rows = split(self.path, self.head[self.start :], self.delimiter, self.start)
        filled = (cells for _, cells in rows if self.is_record(cells))
        return list(itertools.islice(filled, max(20, _SAMPLE // len(self.names))))

    @cached_property
    def is_marked(self) -> bool:
        """Whether the first record starts as a comment does. All the others must do as it does."""
        return any(cells[0].startswith(_COMMENT) for cells in self.sample[:1])

    def is_record(self, row: list[str]) -> bool:
        """Not a blank row, a comment, or the header again, as in files that were joined."""
        cells, names = trimmed(row), self.names
        if not cells or (cells[0].startswith(_COMMENT) and len(cells) < len(names) / 2 + 1):
            return False
        repeats = cells[-1].strip() == names[-1] and not names[-1].isdigit()
        return not (repeats and [cell.strip("\ufeff ") for cell in cells] == names)

    def place(self, line: int, column: int) -> str:
        name = self.names[column]
        shown = column + 1 if name in ("", str(column + 1)) else quoted(name)
        return f"{self.path}, row {line}, column {shown}"

    def read(
        self,
        numeric: Sequence[int],
        text: Sequence[int] = (),
        decimal: str | None = None,
        fill: bool = False,
        limit: int | None = None,
    ) -> tuple[NDArray[np.float64], list[Words]]:
        """The numeric columns as a matrix, with NaN for missing cells, and the text columns."""
        if len(self.names) > MAX_COLUMNS:
            raise DataError(f"{self.path} has more than the limit of {MAX_COLUMNS:,} columns.")
        rows = ([row[column] for column in numeric if column < len(row)] for row in self.sample)
        notation = Notation.of(rows, self.delimiter, decimal)
        parser = _Parser(self, list(numeric), list(text), notation)
        most = min(MAX_RECORDS, MAX_VALUES // (len(numeric) + len(text)))
        parts, places, count = [], [], 0
        for values, lines in parser.blocks(limit or most + 1):
            self._check(values[:, : len(numeric)], lines, numeric, fill)
            parts.append(values)
            places.append(lines)
            if (count := count + len(lines)) > most:
                raise DataError(f"{self.path} has more than the limit of {most:,} such rows.")
        if not count:
            raise DataError(f"{self.path} holds no records below its header.")
        lines = np.concatenate(places)

        def place(column: int, record: int) -> str:
            return self.place(lines[record], column)

        codes = np.concatenate([part[:, len(numeric) :] for part in parts]).astype(np.intp)
        words = [
            Words(cells, list(parser.codes[column]), partial(place, column))
            for cells, column in zip(codes.T, text, strict=True)
        ]
        return np.concatenate([part[:, : len(numeric)] for part in parts]), words

    def _check(
        self, values: NDArray[np.float64], lines: NDArray[np.intp], at: Sequence[int], fill: bool
    ) -> None:
        bad = np.abs(values) > LARGEST if fill else ~(np.abs(values) <= LARGEST)
        if bad.any():
            row, column = np.unravel_index(bad.argmax(), bad.shape)
            place, value = self.place(lines[row], at[int(column)]), values[row, column]
            if np.isnan(value):
                raise DataError(f"{place}: the value is missing. {FILL}")
            raise DataError(f"{place}: {value:g} is beyond the limit of ±{LARGEST:g}.")


class _Parser:
    def __init__(
        self, table: Table, numeric: list[int], text: list[int], notation: Notation
    ) -> None:
        self.table, self.numeric, self.text, self.notation = table, numeric, text, notation
        self.wanted = numeric + text
        self.codes = {c: defaultdict[str, int](itertools.count().__next__) for c in text}
        """For each text column, a number for each different cell."""
        self.width = len(table.names)
        self._blank = re.compile(rf'[\s"{table.delimiter}]*')
        self.skipped = sorted(set(range(self.width)) - set(self.wanted))

    def blocks(self, limit: int) -> Iterator[tuple[NDArray[np.float64], NDArray[np.intp]]]:
        """The wanted columns of the first `limit` records, and each record's line."""
        done = self.table.start
        with closing(_blocks(self.table.path)) as blocks:
            lines = itertools.islice(itertools.chain.from_iterable(blocks), done, None)
            size = max(4, _BLOCK // (16 * self.width))
            while limit and (block := list(itertools.islice(lines, min(size, limit)))):
                if (values := self._at_once(block)) is not None:
                    places = np.arange(done + 1, done + len(block) + 1)
                    done += len(block)
                else:
                    values, places, done = self._by_cell(block, lines, done)
                limit -= len(places)
                yield values, places

    def _at_once(self, lines: list[str]) -> NDArray[np.float64] | None:
        """None unless each line is one whole record that `_by_cell` would read the same way."""
        delimiter, mark, text = self.table.delimiter, self.notation.mark, "".join(lines)
        if not self.numeric or len(self.text) > len(lines):  # there would be nothing to gain
            return None
        if mark == delimiter or mark in self.notation.doubtful:
            return None
        if '"' in text and (' "' in text or any(line.count('"') % 2 for line in lines)):
            return None
        if _COMMENT in text or self.table.is_marked:
            return None
        if _EMPTY in text or any(self._blank.fullmatch(line) for line in lines):
            return None
        values = self._load(text, len(lines))
        if values is None and '"' not in text and delimiter != " ":
            return self._load(_with_gaps_marked(text, delimiter), len(lines))
        return values

    def _load(self, text: str, rows: int) -> NDArray[np.float64] | None:
        delimiter, mark = self.table.delimiter, self.notation.mark
        fresh = {c: defaultdict[str, int](itertools.count().__next__) for c in self.text}
        converters: dict[int | str, Callable[[str], int]] = dict.fromkeys(self.skipped, len)
        converters |= {column: codes.__getitem__ for column, codes in fresh.items()}
        swap = _SWAP_MARKS if mark == "," else {}
        try:
            values = np.loadtxt(
                (text.translate(swap) if swap else text).removesuffix("\n").split("\n"),
                delimiter=None if delimiter == " " else delimiter,
                converters=converters,
                comments=None,
                quotechar='"',
                ndmin=2,
            )
        except ValueError:
            return None
        if values.shape != (rows, self.width):
            return None
        for column, codes in fresh.items():
            cells = ("" if cell == _EMPTY else cell.translate(swap) for cell in codes)
            known = np.array([self.codes[column][cell] for cell in cells])
            values[:, column] = known[values[:, column].astype(np.intp)]
        return values[:, self.wanted]

    def _by_cell(
        self, block: list[str], rest: Iterator[str], done: int
    ) -> tuple[NDArray[np.float64], NDArray[np.intp], int]:
        """A quoted cell may go on into the rest, so it also returns the last line that it read."""
        table, end, records, places = self.table, done + len(block), [], []
        for last, cells in split(table.path, itertools.chain(block, rest), table.delimiter, done):
            if last > done + 1:
                self._check_quotes(done + 1, cells)
            if table.is_record(cells):
                records.append(self._record(done + 1, cells))
                places.append(done + 1)
            if (done := last) >= end:
                break
        values = np.array(records, np.float64).reshape(-1, len(self.wanted))
        return values, np.array(places, np.intp), done

    def _record(self, line: int, cells: list[str]) -> list[float]:
        table = self.table
        if cells[0].startswith(_COMMENT) != table.is_marked:
            raise DataError(
                f"{table.path}, row {line}: of this record and the first, only one starts with #."
                " Remove rows that are commented out, or else the # from the values."
            )
        # In a short row there is no telling which cell was left out.
        if not len(trimmed(cells)) <= self.width <= len(cells):
            raise DataError(
                f"{table.path}, row {line}: {len(cells)} cell{'s' * (len(cells) != 1)}, but the"
                f" table has {self.width}."
            )
        values = self.notation.plain_numbers([cells[column] for column in self.numeric])
        if values is None:
            values = [self._number(line, cells, column) for column in self.numeric]
        return values + [self.codes[column][cells[column]] for column in self.text]

    def _number(self, line: int, cells: list[str], column: int) -> float:
        table, cell = self.table, cells[column]
        try:
            return self.notation.number(cell)
        except ValueError as error:
            advice = table.advice * ([cells] == table.sample[:1] and not is_number(cell))
            place = table.place(line, column)
            raise DataError(f"{place}: {quoted(cell)} {error}.{advice}") from None

    def _check_quotes(self, line: int, cells: list[str]) -> None:
        """An open quote makes one cell of the records that follow, and they would be lost."""
        for cell in cells:
            later = cell.split("\n")[1:]
            if any(text.count(self.table.delimiter) >= max(1, self.width - 1) for text in later):
                raise DataError(f"{self.table.path}, row {line}: a quotation mark is left open.")


def _with_gaps_marked(text: str, delimiter: str) -> str:
    text = f"\n{text}"
    # The first comes twice, since in a run of delimiters one pass finds every other gap.
    for gap in (delimiter * 2, delimiter * 2, f"\n{delimiter}", f"{delimiter}\n"):
        text = text.replace(gap, _EMPTY.join(gap))
    return text[1:]


def _blocks(path: Path) -> Generator[list[str], None, None]:
    """Whole lines, about a megabyte at a time."""
    opened = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path), opened(path, "rt", encoding="utf-8-sig") as file:
        size = 0
        while path.stat().st_size <= MAX_BYTES >= size:
            text, end = file.read(_BLOCK), file.readline(_MAX_LINE)
            if len(end) == _MAX_LINE:
                raise DataError(f"{path} has a line longer than the limit of {_MAX_LINE:,}.")
            if "\0" in text or "\0" in end:
                raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.")
            if not text:
                return
            size += len(text) + len(end)
            yield [f"{line}\n" for line in (text + end).removesuffix("\n").split("\n")]
    raise DataError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
