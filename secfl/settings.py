"""The settings that every method shares. A method's own are in its file."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

QUORUM = 3
"""The fewest clients in anything opened: a pair's mean tells each member the other's update."""

MAX_CLASSES = 1000
MAX_CLIENTS = 10_000
MAX_RECORDS = 10_000_000

Noise = Annotated[float, Field(ge=0, le=1)]
"""The standard deviation that each server adds to every value of an averaged model."""


class Section(BaseModel):
    """A table of the config: no unknown keys, no NaN, and no `true` read as 1."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    def check(self, config: "Config") -> None:
        """Raise ConfigError if a method's settings do not suit the rest of the experiment."""

    def changed(self) -> list[str]:
        """The keys that do not have their default value."""
        return list(self.model_dump(exclude_defaults=True))


class Data(Section):
    source: str = Field(default="digits", min_length=1)
    records: int | None = Field(default=None, gt=0, le=MAX_RECORDS)
    classes: int | None = Field(default=None, ge=2, le=MAX_CLASSES)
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

    @field_validator("source")
    @classmethod
    def _absolute(cls, source: str) -> str:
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


class Model(Section):
    name: Literal["linear", "mlp", "cnn", "tanh_cnn"] = "mlp"
    hidden: int = Field(default=128, gt=0, le=4096)


class Training(Section):
    learning_rate: float = Field(default=0.2, gt=0, le=1000)
    batch_size: int = Field(default=32, gt=0, le=MAX_RECORDS)
    epochs: int = Field(default=2, gt=0, le=1000)
    bound: float = Field(default=16.0, ge=1e-3, le=1e6)


class DpSgd(Section):
    """Training under `privacy.unit = "record"`, in place of `Training`."""

    learning_rate: float = Field(default=0.5, gt=0, le=1000)
    momentum: float = Field(default=0.8, ge=0, lt=1)
    clip: float = Field(default=1.0, ge=1e-6, le=1e6)
    sample_rate: float = Field(default=1.0, ge=1e-6, le=1)
    steps: int = Field(default=2, gt=0, le=1000)


class Privacy(Section):
    unit: Literal["record", "client", "none"] = "record"
    epsilon: float = Field(default=8.0, ge=0.01, le=50)
    delta: float = Field(default=1e-5, ge=1e-12, le=0.01)
    update_clip: float = Field(default=1.0, ge=1e-6, le=1e6)

    @model_validator(mode="after")
    def _above_the_samplers_cut(self) -> Self:
        """Normal samples have no tail beyond 2⁻¹²⁸. A billion of them may add 1% to δ."""
        least = 100 * (1 + math.exp(self.epsilon)) * 1e9 * 2.0**-128
        if self.delta < least:
            raise ValueError(f"at ε = {self.epsilon:g} the noise cannot give a δ below {least:.2g}")
        return self


class Config(Section):
    """One experiment. `secfl.config.load_config` adds a table for each method that has one."""

    method: str = "clustered"
    rounds: int = Field(default=60, gt=0, le=100_000)
    seed: int = Field(default=0, ge=0, lt=2**63)
    aggregation: Literal["secure", "plain"] = "secure"
    timeout: float = Field(default=600.0, gt=0, le=7 * 24 * 3600)
    data: Data = Data()
    model: Model = Model()
    training: Training = Training()
    dp_sgd: DpSgd = DpSgd()
    privacy: Privacy = Privacy()
