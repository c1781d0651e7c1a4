"""The config's `[data]` table."""

import re
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from secfl.config.plugins import names_a_factory
from secfl.config.section import MAX_CLIENTS, MAX_RECORDS, QUORUM, Section
from secfl.errors import ConfigError, DataError

MAX_CLASSES = 1000
BUILT_IN = ("digits", "mnist", "fashion-mnist")
CLIENT = "{client}"
OTHERS = "*"

_CLASSES = 10
_PUBLIC = 100

Kind = Literal["built-in", "factory", "table", "npz", "idx"]
Partition = Literal["iid", "dirichlet", "shards", "rotation", "label_shift", "label_swap"]
Source = Annotated[str, Field(min_length=1)]
Names = Annotated[list[str | bool | int | float], Field(min_length=1, max_length=MAX_CLASSES)]
Range = Annotated[
    list[Annotated[float, Field(ge=-1e30, le=1e30)]], Field(min_length=2, max_length=2)
]


def kind_of(source: str) -> Kind:
    if source in BUILT_IN:
        return "built-in"
    if names_a_factory(re.sub(r"\((\d+|\{client\})\)$", "", source)):
        return "factory"
    if source.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".tab", ".txt")):
        return "table"
    return "npz" if source.lower().endswith(".npz") else "idx"


class Data(Section):
    PER_MACHINE: ClassVar[frozenset[str]] = frozenset({"source", "public", "decimal"})
    """The keys that describe one machine's files, and may differ between the parties' configs."""

    source: Source | list[Source] | dict[str, Source] = Field(
        default="digits",
        description="`digits`, `mnist`, `fashion-mnist`, a CSV, TSV, NPZ or IDX path, or"
        " `module:factory`. For one file a client: a path with `{client}` in it, a list of paths,"
        " or a table from client numbers to paths.",
    )
    label: str | None = Field(
        default=None,
        min_length=1,
        description="The table's column, or the NPZ file's array, that holds the labels.",
    )
    labels: Names | None = Field(
        default=None,
        description="Every label that a record may have. It is read off the records only without"
        " privacy, and only from a single source.",
    )
    classes: int | None = Field(
        default=None,
        ge=2,
        le=MAX_CLASSES,
        description="In place of `labels`, where they are the whole numbers from 0 to one less.",
    )
    categories: dict[str, Names] = Field(
        default={},
        description="For each categorical column, every value that it may have. Under privacy or"
        " with one file a client, all other columns are numeric.",
    )
    columns: Annotated[list[str], Field(min_length=1)] | None = Field(
        default=None,
        description="The columns to learn from, besides those in `categories`. If not set, all but"
        " the label, identifiers such as `id` and `patient_id`, an unnamed first column"
        " and those in `ignore`.",
    )
    ignore: list[str] = Field(
        default=[], description="Columns that the model must not see, such as names and dates."
    )
    missing: Literal["refuse", "fill"] = Field(
        default="refuse",
        description="Whether a missing cell is an error, or counts as its column's centre or as"
        " none of its categories.",
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="A table's decimal mark, for when its numbers do not show it."
    )
    scaling: Literal["measured", "ranges", "none"] | None = Field(
        default=None,
        description="Where each numeric column's centre and spread come from. If not set: `ranges`"
        " if there are any, `measured` by secure sums for tables and NPZ files, otherwise `none`.",
    )
    ranges: dict[str, Range] = Field(
        default={},
        description='Each numeric column\'s usual `[low, high]`, with `"*"` for all the others.'
        " They cost no privacy, and a value may lie outside them.",
    )
    scaling_share: float = Field(
        default=0.2,
        ge=0.001,
        le=0.9,
        description="The part of the training records' privacy budget that `measured` spends.",
    )
    records: int | None = Field(
        default=None,
        gt=0,
        le=MAX_RECORDS,
        description="Use only the first so many records of the source, or of each client's file.",
    )
    public: Annotated[int, Field(gt=0, le=MAX_RECORDS)] | Source | None = Field(
        default=None,
        description="The servers' records for `distill`: a file, or how many to hold out of a"
        f" single source and make public. Of a built-in data set, {_PUBLIC} unless set.",
    )
    clients: int = Field(
        default=8, ge=QUORUM, le=MAX_CLIENTS, description="How many clients hold records."
    )
    partition: Partition | None = Field(
        default=None,
        description="How a single source is divided among the clients. If not set: `label_shift`"
        " for the digits, otherwise `iid`.",
    )
    groups: int = Field(
        default=2, gt=0, le=MAX_CLIENTS, description="The groups that a planted partition makes."
    )
    alpha: float = Field(
        default=0.5,
        ge=1e-3,
        le=1e6,
        description="The concentration of `dirichlet`. Smaller is more uneven.",
    )
    shards: int = Field(
        default=2, gt=0, le=1000, description="The shards that a client draws in `shards`."
    )
    validation: float = Field(
        default=0.15,
        gt=0,
        lt=1,
        description="The part of each client's records that scores clusters and shows progress.",
    )
    test: float = Field(
        default=0.2,
        gt=0,
        lt=1,
        description="The part that measures the final accuracy and steers nothing.",
    )

    _private: bool = PrivateAttr(default=True)

    @property
    def own_files(self) -> bool:
        """Whether each client has a source of its own, which nobody else opens."""
        return not isinstance(self.source, str) or CLIENT in self.source

    @property
    def kind(self) -> Kind:
        return kind_of(_each(self.source)[0])

    @property
    def planted(self) -> bool:
        """Whether the partition puts client i in group i mod `groups`."""
        return self.partition in ("rotation", "label_shift", "label_swap")

    @property
    def discoverable(self) -> bool:
        """Whether labels and categories may be read off the records. Under privacy one record
        could change the model's shape, and clients with their own files would disagree."""
        return not self._private and not self.own_files

    @property
    def declared_labels(self) -> tuple[str, ...]:
        return tuple(map(str, self.labels or range(self.classes or 0)))

    def source_of(self, client: int) -> str:
        if isinstance(self.source, str):
            return self.source.replace(CLIENT, str(client))
        if isinstance(self.source, list):
            return self.source[client]
        if str(client) not in self.source:
            raise DataError(f"data.source names no file for client {client}.")
        return self.source[str(client)]

    def completed(self, private: bool, needs_public: bool) -> Self:
        """With the defaults that depend on the rest of the experiment."""
        kind, defaults = self.kind, dict[str, object]()
        if not self.own_files:
            defaults["partition"] = "label_shift" if self.source == "digits" else "iid"
        if not self.labels and (kind == "built-in" or (kind == "idx" and private)):
            defaults["classes"] = _CLASSES
        # A user's own records are never made public by default.
        if needs_public and kind == "built-in":
            defaults["public"] = _PUBLIC
        measured = "measured" if kind in ("table", "npz") else "none"
        defaults["scaling"] = "ranges" if self.ranges else measured
        data = self.model_copy(update={k: v for k, v in defaults.items() if not getattr(self, k)})
        data._private = private
        if data.planted and data.groups > data.clients:
            raise ConfigError(f"data: {data.clients} clients cannot fill {data.groups} groups.")
        return data

    @field_validator("source", "public")
    @classmethod
    def _absolute(cls, value: object) -> object:
        """The saved config must mean the same from any folder."""
        if isinstance(value, list):
            return list(map(_located, value))
        if isinstance(value, dict):
            return {client: _located(source) for client, source in value.items()}
        return _located(value) if isinstance(value, str) else value

    @field_validator("ranges")
    @classmethod
    def _ascending(cls, ranges: dict[str, list[float]]) -> dict[str, list[float]]:
        for name, (low, high) in ranges.items():
            if not high - low >= 1e-30:
                raise ValueError(f"{name} needs a low below its high, not [{low:g}, {high:g}]")
        return ranges

    @model_validator(mode="before")
    @classmethod
    def _one_client_a_file(cls, table: object) -> object:
        if isinstance(table, dict) and isinstance(table.get("source"), list):
            return {"clients": len(table["source"])} | table
        return table

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave no records for training")
        if self.own_files:
            self._check_own_files()
        self._check_columns()
        for name, words in (("labels", self.labels or []), *self.categories.items()):
            if len({str(word).strip() for word in words}) < len(words):
                raise ValueError(f"the list for {name} holds a value twice")
        if self.labels and self.classes not in (None, len(self.labels)):
            raise ValueError(f"there are {len(self.labels)} labels, but classes is {self.classes}")
        if self.labels and len(self.labels) < 2:
            raise ValueError("labels must list at least two")
        return self

    def _check_own_files(self) -> None:
        sources = _each(self.source)
        if isinstance(self.source, list) and len(sources) != self.clients:
            raise ValueError(f"source lists {len(sources)} files for {self.clients} clients")
        numbers = set(map(str, range(self.clients)))
        if isinstance(self.source, dict) and not (sources and self.source.keys() <= numbers):
            raise ValueError(f"source's keys must be client numbers, 0 to {self.clients - 1}")
        if len(set(sources)) < len(sources):
            raise ValueError("source gives two clients the same file")
        if len(set(map(kind_of, sources))) > 1:
            raise ValueError("the clients' files must all have one format")
        if self.partition:
            raise ValueError("with one file a client there is nothing to partition")
        if isinstance(self.public, int):
            raise ValueError("with one file a client, public must be a file and not a count")

    def _check_columns(self) -> None:
        """Refuse what would have no effect, since the user expects one."""
        if _each(self.source)[0].lower().endswith((".xlsx", ".xls", ".ods")):
            raise ValueError("source is a workbook. Save the sheet as CSV in UTF-8")
        if self.kind == "table" and not self.label:
            raise ValueError('a table needs the name of its label column, as in label = "class"')
        if self.label and self.kind not in ("table", "npz"):
            raise ValueError("label is for a source that ends in .csv, .tsv, .txt or .npz")
        named = self.columns or self.categories or self.ignore or self.ranges.keys() - {OTHERS}
        if named and self.kind != "table":
            raise ValueError("only a table has names for columns, categories, ignore or ranges")
        if self.columns and self.ignore:
            raise ValueError("give columns or ignore, not both")
        if self.kind in ("built-in", "idx") and (self.ranges or self.scaling == "measured"):
            raise ValueError("these images have a fixed range, and take no scaling")
        if self.ranges and self.scaling not in (None, "ranges"):
            raise ValueError(f'ranges have no effect with scaling = "{self.scaling}"')


def _each(source: str | list[str] | dict[str, str]) -> list[str]:
    if isinstance(source, str):
        return [source]
    return source if isinstance(source, list) else list(source.values())


def _located(source: str) -> str:
    if not source.isprintable():
        raise ValueError("the path holds a control character")
    if kind_of(source) in ("built-in", "factory"):
        return source
    try:
        return str(Path(source).expanduser().absolute())
    except RuntimeError:
        raise ValueError(f"{source} names no user's home folder") from None
