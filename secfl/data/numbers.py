"""Numbers as people write them in a table."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", "-", "."})

_GAPS = dict.fromkeys(["", "NA", "N/A", "NULL", "?"], "nan")
_WITNESSES = 3
"""The rows that must show the decimal mark before the other is taken to separate thousands."""
_OTHER = {".": ",", ",": "."}
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FORMS = {
    mark: re.compile(
        rf"([-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}'’\s]\d{{3}})+))(?:[{mark}](\d*))?([eE][-+]?\d+)?"
    )
    for mark, other in _OTHER.items()
}


@dataclass(frozen=True)
class Notation:
    mark: str = "."
    """The decimal mark. The other one may separate thousands."""
    doubtful: str = ".,"
    """The marks that could be either in a number such as 1,234."""

    @classmethod
    def of(cls, rows: Iterable[list[str]], delimiter: str, mark: str | None) -> Self:
        """The given mark, or that of the numbers that can be read in one way only.

        One record cannot change what another's numbers mean: at most, it has them refused.
        """
        if mark:
            return cls(mark, "")
        votes = Counter(
            mark for cells in rows for mark in _OTHER if any(_needs(cell, mark) for cell in cells)
        )
        if votes:
            [(mark, count)] = votes.most_common(1)  # a number with the other will be refused
            return cls(mark, "" if count >= _WITNESSES else _OTHER[mark])
        return cls(".", ".," if delimiter == ";" else ",")

    def plain_numbers(self, cells: list[str]) -> list[float] | None:
        """What `number` gives for each, but faster; or None unless all are plain or missing."""
        text = "\0".join(cells)
        if self.mark in self.doubtful or _OTHER[self.mark] in text or "_" in text:
            return None
        if self.mark == ",":
            cells = text.replace(",", ".").split("\0") if cells else []
        try:
            return list(map(float, map(_GAPS.get, cells, cells)))
        except ValueError:
            return None

    def number(self, cell: str) -> float:
        """NaN for a missing cell. A ValueError says what else it is."""
        text = cell.strip()
        if text.lower() in MISSING:
            return math.nan
        if self.doubtful and _AMBIGUOUS.fullmatch(text) and text[-4] in self.doubtful:
            raise ValueError(
                f"could be {text[:-4]}{text[-3:]} or a fraction. Give the decimal mark, as"
                " data.decimal or as predict's --decimal"
            )
        if (value := _read(text, self.mark)) is not None:
            return value
        if _read(text, _OTHER[self.mark]) is not None:
            raise ValueError(f"is not a number with the file's decimal mark, {self.mark!r}")
        raise ValueError("is not a number")


def is_number(cell: str) -> bool:
    return any(_read(cell.strip(), mark) is not None for mark in _OTHER)


def _needs(cell: str, mark: str) -> bool:
    if mark not in cell or _read(cell.strip(), mark) is None:
        return False
    return _read(cell.strip(), _OTHER[mark]) is None


def _read(text: str, mark: str) -> float | None:
    try:
        if _OTHER[mark] not in text and "_" not in text:  # Python would read 1_0 as 10
            return float(text.replace(",", "."))
    except ValueError:
        pass
    match = _FORMS[mark].fullmatch(text.replace("−", "-"))
    if not match or not (match[1].strip("-+") or match[2]):
        return None
    return float(f"{re.sub(r'[^-0-9]', '', match[1])}.{match[2] or 0}{match[3] or ''}")
