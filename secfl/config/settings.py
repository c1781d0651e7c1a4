"""The settings that every method shares. A method's own are in its file."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from secfl.config.plugins import names_a_factory
from secfl.config.section import MAX_CLIENTS, MAX_RECORDS, QUORUM, Section
from secfl.data.settings import Data

MODELS = ("linear", "mlp", "cnn", "wide_cnn", "tanh_cnn", "resnet")

Noise = Annotated[float, Field(ge=0, le=1)]
"""The standard deviation that each server adds to every value of an averaged model."""


class Model(Section):
    name: str | Annotated[list[str], Field(min_length=1)] = Field(
        default="mlp",
        description="`linear`, `mlp`, `cnn`, `wide_cnn`, `tanh_cnn`, `resnet`, or"
        " `module:factory`. Under `distill` and `local`, a list that the clients take"
        " in turn.",
    )
    hidden: int = Field(
        default=128,
        gt=0,
        le=4096,
        description="The width of a built-in model's embedding, in all but `linear`.",
    )
    head: str | None = Field(
        default=None,
        description="The name of an own model's last layer. If not set, the last `nn.Linear` that"
        " it defines.",
    )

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
    """Ordinary SGD, for the units `none` and `client`. Under `record` a change is refused."""

    learning_rate: float = Field(default=0.2, gt=0, le=1000, description="Of plain SGD.")
    batch_size: int = Field(
        default=32,
        gt=0,
        le=MAX_RECORDS,
        description="The largest batch. An epoch's batches differ in size by at most one.",
    )
    epochs: int = Field(default=2, gt=0, le=1000, description="Local epochs in a round.")
    bound: float = Field(
        default=16.0,
        ge=1e-3,
        le=1e6,
        description="The largest magnitude of a weight. A client beyond it is named and left out"
        " of that round, never clipped. A large bound needs the 64-bit ring, which"
        " doubles the uploads.",
    )


class DpSgd(Section):
    """Training under `privacy.unit = "record"`, in place of `[training]`."""

    learning_rate: float = Field(
        default=0.5,
        gt=0,
        le=1000,
        description="Times the mean clipped gradient, so halving the clip calls for twice the"
        " rate.",
    )
    momentum: float = Field(
        default=0.8, ge=0, lt=1, description="Of the descent on noised gradients."
    )
    clip: float = Field(
        default=1.0, ge=1e-6, le=1e6, description="C, the largest norm of one record's gradient."
    )
    sample_rate: float = Field(
        default=1.0,
        ge=1e-6,
        le=1,
        description="The probability that a step uses a record. Below 1, clients load Opacus,"
        " which takes a few seconds.",
    )
    steps: int = Field(
        default=2,
        gt=0,
        le=1000,
        description="Steps in a round where clients train alone: in `local_dp`, `distill` and"
        " `local`. The other methods take one.",
    )


class Privacy(Section):
    unit: Literal["record", "client", "none"] = Field(
        default="record", description="What is protected."
    )
    epsilon: float = Field(default=8.0, ge=0.01, le=50, description="ε for the whole run.")
    delta: float = Field(
        default=1e-5,
        ge=1e-12,
        le=0.01,
        description="δ. Keep it well below one over the number of units. Above ε = 35 its floor"
        " rises, to 1.5e-6 at 50.",
    )
    update_clip: float = Field(
        default=1.0,
        ge=1e-6,
        le=1e6,
        description="Under `client`, the largest norm of a client's update.",
    )
    show_client_accuracy: bool | None = Field(
        default=None,
        description="Whether the servers see each client's test accuracy. If not set: only where"
        " one source is partitioned, and not where clients bring their own files.",
    )

    @property
    def is_on(self) -> bool:
        return self.unit != "none"

    @model_validator(mode="after")
    def _above_the_samplers_cut(self) -> Self:
        """Normal samples have no tail beyond 2⁻¹²⁸. A billion of them may add 1% to δ."""
        least = 100 * (1 + math.exp(self.epsilon)) * 1e9 * 2.0**-128
        if self.delta < least:
            raise ValueError(f"at ε = {self.epsilon:g} the noise cannot give a δ below {least:.2g}")
        return self


class Config(Section):
    """One experiment. `load_config` adds a table for each method."""

    method: str = Field(
        default="clustered",
        description="`clustered`, `fedavg`, `local_dp`, `distill`, `local`, or a module of your"
        " own.",
    )
    rounds: int = Field(
        default=60, gt=0, le=100_000, description="T, the rounds of a full training."
    )
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**63,
        description="Fixes the partition, the initial weights, the sampling of clients and the"
        " shuffling. It never reaches masks or noise.",
    )
    aggregation: Literal["secure", "plain"] = Field(
        default="secure",
        description="`plain` shows server 0 every update, as a reference. It needs the privacy"
        " unit `none`.",
    )
    device: str = Field(
        default="cpu",
        pattern=r"^(cpu|cuda(:(0|[1-9]\d?))?)$",
        description="Where clients train: `cpu`, `cuda:N`, or `cuda` to spread them over a"
        " machine's GPUs.",
    )
    participation: float = Field(
        default=1.0,
        gt=0,
        le=1,
        description="The part of each cluster that a round samples; never fewer than the quorum.",
    )
    quorum: int = Field(
        default=QUORUM,
        ge=QUORUM,
        le=MAX_CLIENTS,
        description="The fewest clients whose sum is opened. It cannot be 2: a pair's mean tells"
        " each member the other's update.",
    )
    deadline: float | None = Field(
        default=None,
        gt=0,
        le=7 * 24 * 3600,
        description="Seconds after which a round closes without the clients who are late. If not"
        " set, it waits for all who are alive.",
    )
    timeout: float = Field(
        default=600.0,
        gt=0,
        le=7 * 24 * 3600,
        description="Seconds for which a party waits for a silent one before it gives up.",
    )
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
