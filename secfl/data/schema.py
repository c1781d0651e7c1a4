"""Records, and what is public about them."""

import math
import reprlib
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST = 1e30
"""Of a value in a file. It leaves float32 some room."""

_FARTHEST = 1000.0
"""Spreads from the centre. A value that is farther away counts as that far."""
_BLOCK = 2**18


@dataclass(frozen=True)
class Records:
    values: NDArray[Any]
    """As in the file. A category is its place in the column's list, and a missing cell is NaN."""
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: slice | NDArray[np.intp]) -> "Records":
        return Records(self.values[index], self.labels[index])


@dataclass(frozen=True)
class Schema:
    """Enough to build a model, to feed it and to read its answer."""

    shape: tuple[int, ...]
    """Of one record, as a model takes it: the numeric columns, then a 0 or 1 for each category."""
    labels: tuple[str, ...]
    """Each class's name."""
    white: int | None = None
    """For images whose format fixes it, the largest value of a pixel. The smallest is 0."""
    columns: tuple[str, ...] = ()
    """The names of a table's numeric columns."""
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Its other columns, which follow those in order of name."""
    fill: bool = False
    """Whether a value may be missing."""
    centres: tuple[float, ...] = ()
    """One for each numeric column; one in all for records of more dimensions; or none."""
    spreads: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        """It also comes from summary.json and from other parties."""
        if not (self.centres or self.spreads):
            return
        usable = all(map(math.isfinite, self.centres)) and all(s > 0 for s in self.spreads)
        if not usable or not len(self.centres) == len(self.spreads) == self.scales:
            raise ValueError("each numeric column needs a finite centre and a positive spread")

    @property
    def classes(self) -> int:
        return len(self.labels)

    @property
    def scales(self) -> int:
        """How many centres and spreads the records take."""
        if len(self.shape) > 1:
            return 0 if self.white else 1
        return self.shape[0] - sum(map(len, self.categories.values()))

    def to_inputs(self, values: NDArray[Any]) -> NDArray[np.float32]:
        """Raw records as a model's inputs."""
        if self.white:
            pixels: NDArray[np.float32] = np.divide(values, self.white, dtype=np.float32, order="C")
            return pixels.reshape(-1, *self.shape)
        inputs = np.zeros((len(values), *self.shape), np.float32)
        size = math.prod(self.shape)
        rows, step = inputs.reshape(-1, size), max(1, _BLOCK // size)
        for start in range(0, len(values), step):  # in blocks, which stay in the cache
            block = values[start : start + step]
            self._encode(block.reshape(len(block), -1), rows[start : start + step])
        return inputs

    def difference(self, other: "Schema") -> str | None:
        """What this schema has in place of what the other has."""
        for name in ("columns", "categories", "labels"):
            ours, theirs = set(getattr(self, name)), set(getattr(other, name))
            noun = {"columns": "numeric column", "categories": "categorical column"}.get(name)
            if ours != theirs:
                odd = (("an extra", ours - theirs), ("no", theirs - ours))
                return ", and ".join(
                    f"{word} {noun or 'label'} {reprlib.repr(min(names))}"
                    for word, names in odd
                    if names
                )
        for name in (entry.name for entry in fields(self)):
            if (mine := getattr(self, name)) != (other_one := getattr(other, name)):
                return f"{name} {reprlib.repr(mine)} in place of {reprlib.repr(other_one)}"
        return None

    def _encode(self, values: NDArray[Any], inputs: NDArray[np.float32]) -> None:
        numeric = values.shape[1] - len(self.categories)
        numbers = values[:, :numeric]
        if self.spreads:
            # Near the centre asinh changes little. Far from it, it is a logarithm, so an outlier
            # or a spread that noise made too small does little harm.
            scores = (numbers - np.array(self.centres)) / np.array(self.spreads)
            numbers = np.arcsinh(scores.clip(-_FARTHEST, _FARTHEST).astype(np.float32))
        inputs[:, :numeric] = np.nan_to_num(numbers) if self.fill else numbers
        sizes = [len(self.categories[name]) for name in sorted(self.categories)]
        places = values[:, numeric:] + np.cumsum([numeric, *sizes])[:-1]
        known = ~np.isnan(places)
        inputs[known.nonzero()[0], places[known].astype(np.intp)] = 1
