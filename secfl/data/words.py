"""Labels, categories and column names: matching them as people spell them."""

import json
import re
import reprlib
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from secfl.data.numbers import MISSING
from secfl.data.settings import MAX_CLASSES, Data
from secfl.errors import DataError

FILL = 'To let cells be missing, train with data.missing = "fill".'

_SHORT = reprlib.Repr()
_SHORT.maxstring = 80
quoted = _SHORT.repr


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def fold(text: str) -> str:
    """The same for spellings that differ in letter case, spacing, or as 1 does from 1.0.

    A header loses the `# ` before its first name, so that does not count either.
    """
    return _whole(tidy(text.replace("_", " ")).removeprefix("# ")).casefold()


def natural(text: str) -> tuple[list[str | int], str]:
    """A sort key that puts x2 before x10."""
    pieces = re.split(r"(\d{1,18})", text.casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], text


def _whole(text: str) -> str:
    if re.fullmatch(r"-?\d{1,15}[.,]0{1,2}|-?\d\.\d+e\+0\d", text):
        value = float(text.replace(",", "."))
        return str(int(value)) if value.is_integer() else text
    return text


class Index:
    """The places of names in a list: of those spelt alike, or else of those that fold alike."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact: defaultdict[str, list[int]] = defaultdict(list)
        self._folded: defaultdict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(names):
            self._exact[tidy(name)].append(place)
            self._folded[fold(name)].append(place)

    def places(self, name: str) -> list[int]:
        return self._exact.get(tidy(name)) or self._folded.get(fold(name), [])


@dataclass(frozen=True)
class Words:
    """A column of text: record i holds `texts[codes[i]]`."""

    codes: NDArray[np.intp]
    texts: Sequence[str]
    place: Callable[[int], str]
    """Where a record's cell is, for an error."""

    @classmethod
    def of(cls, array: NDArray[Any], source: object) -> Self:
        """An array of labels."""
        values, codes = np.unique(array, return_inverse=True)
        if len(values) > MAX_CLASSES:
            raise DataError(f"{source} has {len(values):,} labels; the limit is {MAX_CLASSES:,}.")
        if values.dtype.kind == "S":
            values = np.char.decode(values, errors="replace")
        texts = [_whole(str(v)) for v in (values + 0 if values.dtype == bool else values).tolist()]
        return cls(codes, texts, lambda record: f"{source}, label {record + 1}")

    def distinct(self) -> tuple[str, ...]:
        found = {_whole(tidy(text)) for text in self.texts}
        return tuple(sorted((text for text in found if text.lower() not in MISSING), key=natural))

    def discover(self, setting: str) -> tuple[str, ...]:
        """The distinct values, unless two of them may be one."""
        found, seen = self.distinct(), dict[str, str]()
        for text in found:
            if (other := seen.setdefault(fold(text), text)) != text:
                first, second = (self._first(lambda t, w=w: tidy(t) == w) for w in (other, text))
                raise DataError(
                    f"{self.place(max(first, second))}: {quoted(other)} and {quoted(text)} may be"
                    f" one value or two. List one or both in {setting}."
                )
        return found

    def encode(
        self, known: Sequence[str], setting: str, missing: str | None
    ) -> NDArray[np.float64]:
        """Each record's place in `known`. `missing` is the advice for a missing cell, and with
        none it becomes NaN."""
        index, table = Index(known), np.full(len(self.texts), np.nan)
        for code, text in enumerate(self.texts):
            places, absent = index.places(text), text.strip().lower() in MISSING
            if len(places) == 1:
                table[code] = places[0]
            elif not absent or missing:
                where = self.place(int(np.argmax(self.codes == code)))
                if absent:
                    raise DataError(f"{where}: the value is missing. {missing}")
                raise DataError(f"{where}: {quoted(text)} is not one of {setting}.")
        return table[self.codes]

    def _first(self, wanted: Callable[..., bool]) -> int:
        return int(np.argmax(np.array(list(map(wanted, self.texts)))[self.codes]))


def encode_labels(words: Words, data: Data) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Each record's class, and the classes' names."""
    names = data.declared_labels
    if not names and not 2 <= len(words.texts) <= MAX_CLASSES and not data.own_files:
        raise DataError(
            f"{words.place(0)}: a model takes 2 to {MAX_CLASSES:,} classes, but the different"
            f" labels number {len(words.texts):,}."
        )
    if not names and not data.discoverable:
        raise undeclared(data, words, {})
    setting = "data.labels" if data.labels else f"the {len(names)} classes of data.classes, from 0"
    known = names or words.discover("data.labels")
    codes = words.encode(known, setting, "Every record needs a label.").astype(np.int64)
    counts = np.bincount(codes)
    if not names and data.kind == "table" and counts.min() == 1:  # a slip, or a row of totals
        lone = int(counts.argmin())
        raise DataError(
            f"{words.place(int(np.argmax(codes == lone)))}: no other record has the label"
            f" {quoted(known[lone])}. If it is a class, list them all in data.labels."
        )
    return codes, known


def undeclared(data: Data, labels: Words, categories: dict[str, Words]) -> DataError:
    """The lines that the config lacks. They quote the records, so they are for their holder."""
    lines = [] if data.declared_labels else [f"labels = {_toml(labels.distinct()[:MAX_CLASSES])}"]
    lines += [f"categories.{_toml(k)} = {_toml(v.distinct())}" for k, v in categories.items()]
    reason = "with one file a client" if data.own_files else "under privacy"
    other = ", or put the column in data.ignore" if categories else ""
    first = next(iter(categories.values())) if data.declared_labels else labels
    return DataError(
        f"{first.place(0)}: {reason}, labels and categories come from the config and not from the"
        " records. Add this under [data]. It becomes public, so list every value that could occur,"
        f" whether or not it does{other}:\n\n" + "\n".join(lines)
    )


def _toml(value: str | tuple[str, ...]) -> str:
    return json.dumps(value, ensure_ascii=False)
