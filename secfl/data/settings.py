"""The config's `[data]` table."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from secfl.section import MAX_CLIENTS, MAX_RECORDS, QUORUM, Section

MAX_CLASSES = 1000

_CLASSES = 10
_PUBLIC = 100


class Data(Section):
    source: str = Field(default="digits", min_length=1)
    records: int | None = Field(default=None, gt=0, le=MAX_RECORDS)
    classes: int | None = Field(default=None, ge=2, le=MAX_CLASSES)
    public: Annotated[int, Field(gt=0, le=MAX_RECORDS)] | str | None = None
    clients: int = Field(default=8, ge=QUORUM, le=MAX_CLIENTS)
    partition: Literal["iid", "dirichlet", "shards", "rotation", "label_shift", "label_swap"] = (
        "label_shift"
    )
    groups: int = Field(default=2, gt=0, le=MAX_CLIENTS)
    alpha: float = Field(default=0.5, ge=1e-3, le=1e6)
    shards: int = Field(default=2, gt=0, le=1000)
    validation: float = Field(default=0.15, gt=0, lt=1)
    test: float = Field(default=0.2, gt=0, lt=1)

    @property
    def planted(self) -> bool:
        """Whether the partition puts client i in group i mod `groups`."""
        return self.partition in ("rotation", "label_shift", "label_swap")

    def completed(self, private: bool, needs_public: bool) -> Self:
        """With the defaults that depend on the rest of the experiment."""
        changes = {}
        if private and self.classes is None:
            # The labels may not decide the model's shape, since one record could change it.
            changes["classes"] = _CLASSES
        # A user's own records are never made public by default.
        if needs_public and self.public is None and self.source == "digits":
            changes["public"] = _PUBLIC
        return self.model_copy(update=changes)

    @field_validator("source", "public")
    @classmethod
    def _absolute(cls, source: str | int | None) -> str | int | None:
        if not isinstance(source, str):
            return source
        if not source.isprintable():
            raise ValueError("the path holds a control character")
        # The saved config must mean the same from any folder.
        if source == "digits":
            return source
        try:
            return str(Path(source).expanduser().absolute())
        except RuntimeError:
            raise ValueError(f"{source} names no user's home folder") from None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave no records for training")
        if self.planted and self.groups > self.clients:
            raise ValueError(f"{self.clients} clients cannot fill {self.groups} groups")
        return self
