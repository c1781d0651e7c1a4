"""The settings that every method shares. A method's own are in its file."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from secfl.data.settings import Data
from secfl.plugins import names_a_factory
from secfl.section import MAX_CLIENTS, MAX_RECORDS, QUORUM, Section

MODELS = ("linear", "mlp", "cnn", "wide_cnn", "tanh_cnn", "resnet")

Noise = Annotated[float, Field(ge=0, le=1)]
"""The standard deviation that each server adds to every value of an averaged model."""


class Model(Section):
    name: str | Annotated[list[str], Field(min_length=1)] = "mlp"
    hidden: int = Field(default=128, gt=0, le=4096)
    head: str | None = None

    @property
    def names(self) -> list[str]:
        return [self.name] if isinstance(self.name, str) else self.name

    def of(self, client: int) -> str:
        return self.names[client % len(self.names)]

    @model_validator(mode="after")
    def _known(self) -> Self:
        for name in self.names:
            if name not in MODELS and not names_a_factory(name):
                raise ValueError(
                    f"name {name[:100]!r} is not one of {', '.join(MODELS)}, or module:factory"
                )
        return self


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
    show_client_accuracy: bool | None = None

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
    device: str = Field(default="cpu", pattern=r"^(cpu|cuda(:(0|[1-9]\d?))?)$")
    participation: float = Field(default=1.0, gt=0, le=1)
    quorum: int = Field(default=QUORUM, ge=QUORUM, le=MAX_CLIENTS)
    deadline: float | None = Field(default=None, gt=0, le=7 * 24 * 3600)
    timeout: float = Field(default=600.0, gt=0, le=7 * 24 * 3600)
    data: Data = Data()
    model: Model = Model()
    training: Training = Training()
    dp_sgd: DpSgd = DpSgd()
    privacy: Privacy = Privacy()

    @property
    def shows_client_accuracy(self) -> bool:
        """By default only where the clients are simulated."""
        shown = self.privacy.show_client_accuracy
        return not self.data.own_files if shown is None else shown
