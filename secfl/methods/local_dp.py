"""`local_dp`: each client adds its own noise, steered by mutual information.

The step numbers are those of docs/methods.md. A star marks a reconstruction of our own.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from secfl.config.section import MAX_CLIENTS, QUORUM, Section
from secfl.config.settings import Config, Noise
from secfl.errors import ConfigError
from secfl.learning.rules import SGD
from secfl.outcome import Cluster, Outcome
from secfl.privacy.interface import Plan
from secfl.privacy.mechanisms import Bounded, add_noise, clip_norm
from secfl.protocols import Generator
from secfl.steps import one_training
from secfl.tasks import Start, Weights, from_vector, task, to_vector

if TYPE_CHECKING:
    from torch import Tensor

    from secfl.federation.clients import Federation
    from secfl.learning.learner import Learner
    from secfl.learning.network import Batch

Vector = NDArray[np.float64]

_BINS = 32
_CALM_ROUNDS = 3


class Settings(Section):
    kl_weight: float = Field(
        default=0.1,
        ge=0,
        le=1000,
        description="γ, the weight of the KL term. 0 turns it off. Its gradient is zero in a"
        " round's first step.",
    )
    truncate: bool = Field(
        default=True,
        description="Whether to cut the update at the threshold. If not, the unit `client` clips"
        " at `privacy.update_clip`.",
    )
    truncation: float = Field(default=0.5, ge=1e-3, le=1, description="β, the threshold's factor.")
    noise: Noise = Field(
        default=0.01, description="Without privacy, σ₀: the fixed level of the described noise."
    )
    mutual_information: bool = Field(
        default=True, description="Whether k steers the noise. If not, k = 1."
    )
    uploads: int | None = Field(
        default=None,
        ge=QUORUM,
        le=MAX_CLIENTS,
        description="The uploads at which a round closes. If not set, all.",
    )
    tolerance: float = Field(
        default=0.001,
        ge=0,
        le=1,
        description="Stop once the model has moved by less than this part of its norm, three"
        " rounds running. 0 turns it off.",
    )

    def check(self, config: Config) -> None:
        if self.uploads and self.uploads < config.quorum:
            raise ConfigError(f"local_dp.uploads is below the quorum of {config.quorum}.")
        if (self.uploads or 0) > config.data.clients:
            raise ConfigError(
                f"local_dp.uploads is {self.uploads}, but there are {config.data.clients} clients."
            )


def plan(config: Config, settings: Settings) -> Plan:
    return Plan(
        one_training(config, alone=SGD, checkpoints=1), protects_clients=True, uploads=("upload",)
    )


def run(federation: Federation, settings: Settings) -> Outcome:
    """Step 8: average as soon as enough uploads are in, until the model has converged."""
    everyone, config = federation.clients, federation.config
    start, needed = federation.seed("final", everyone), settings.uploads or len(everyone)
    model, calm = Weights(), {"rounds": np.array(0), "until": np.array(0)}

    def has_converged() -> bool:
        return bool(calm["rounds"] >= _CALM_ROUNDS)

    for number in federation.rounds("final", config.rounds, [model, calm], until=has_converged):
        call = partial(
            upload, model=model or start, seed=federation.seed("final", everyone, number)
        )
        mean = federation.average_first(needed, call, federation.invite("final", everyone, number))
        is_still = federation.announce(is_calm(model, mean, settings.tolerance))
        calm.update(rounds=np.array((calm["rounds"] + 1) * is_still), until=np.array(number))
        model.update(mean)
        accuracy = None
        if has_converged() or number == config.rounds:
            federation.wait_for(everyone)
            accuracy = federation.accuracy("progress", everyone, model or start)
        federation.end_round("final", everyone, number, accuracy)
    converged = int(calm["until"]) if has_converged() else None
    return Outcome([Cluster(everyone, model or start)], converged=converged)


def is_calm(before: Weights, after: Weights, tolerance: float) -> bool:
    """Step 8*: whether the published model moved by less than this part of its norm."""
    if not before or not after:
        return False
    old, new = to_vector(before), to_vector(after)
    return bool(np.linalg.norm(new - old) < tolerance * np.linalg.norm(new))


# The clients' steps.


@task
def upload(learner: Learner, *, model: Start, seed: int) -> Weights:
    """Steps 1 to 7."""
    learner.load(model)
    turn, form = Turn(learner, seed, learner.settings), _FORMS[learner.config.privacy.unit]
    return from_vector(turn.received + form(turn), learner.weights())


class Turn:
    """One client in one round. Each form of the method returns what it adds to the global model."""

    def __init__(self, learner: Learner, seed: int, settings: Settings) -> None:
        self.received = to_vector(learner.weights())
        self._learner, self._seed, self._settings = learner, seed, settings
        self._coefficients: list[float] = learner.notes.get("coefficients", np.empty(0)).tolist()

    def as_described(self) -> Vector:
        """The noise's own size depends on the private model, so this form has no ε."""
        trained = self._train()
        if not np.isfinite(trained).all():
            return trained  # the server names the client, and leaves it out
        update = self._truncated(trained - self.received)
        noise = base_noise(update, self._settings.noise)
        return update + self._coefficient(trained, self.received) * noise

    def noised_in_training(self) -> Vector:
        """Step 1 is DP-SGD, so its result is private, and may steer the next round's noise."""
        trained = self._train(pace(self._coefficients))
        self._note(self._coefficient(trained, self.received))
        return self._truncated(trained - self.received)

    def noised_at_upload(self) -> Vector:
        """The trained model is not private, so C and k come from the last two published ones."""
        notes, ledger = self._learner.notes, self._learner.guard.ledger
        clip = self._learner.config.privacy.update_clip
        if (previous := notes.get("received")) is not None:
            self._note(self._coefficient(self.received, previous))
            if self._settings.truncate:
                clip = published_threshold(self.received, previous, self._settings.truncation, clip)
        notes["received"] = self.received
        # Any two clipped updates are within 2C of each other.
        bounded = Bounded({"update": clip_norm(self._train() - self.received, clip)}, 2 * clip)
        multiplier = ledger.multiplier("final", pace(self._coefficients))
        return add_noise(ledger, "final", bounded, multiplier)["update"]

    def _train(self, pace: float = 1.0) -> Vector:
        """Step 1: on CE + γ·KL(p_local ‖ p_global), with the global model frozen."""
        learner, weight = self._learner, self._settings.kl_weight
        penalty = partial(divergence, reference=learner.frozen(), weight=weight) if weight else None
        learner.guard.fit(learner, self._seed, penalty, pace)
        return to_vector(learner.weights())

    def _note(self, coefficient: float) -> None:
        self._coefficients.append(coefficient)
        self._learner.notes["coefficients"] = np.array(self._coefficients)

    def _truncated(self, update: Vector) -> Vector:
        return truncate(update, self._settings.truncation) if self._settings.truncate else update

    def _coefficient(self, new: Vector, old: Vector) -> float:
        return coefficient(new, old) if self._settings.mutual_information else 1.0


_FORMS = {
    "none": Turn.as_described,
    "record": Turn.noised_in_training,
    "client": Turn.noised_at_upload,
}


def divergence(batch: Batch, reference: Callable[[Tensor], Tensor], weight: float) -> Tensor:
    """Step 1: γ·KL(p_local ‖ p_global) for each record."""
    ours, theirs = batch.logits.log_softmax(1), reference(batch.inputs).log_softmax(1)
    return weight * (ours.exp() * (ours - theirs)).sum(1)


def truncate(update: Vector, factor: float) -> Vector:
    """Steps 2* and 3*: each coordinate is cut to ±C, where C = β·max|w − w_g|."""
    threshold = factor * np.abs(update).max()
    return update.clip(-threshold, threshold)


def published_threshold(new: Vector, old: Vector, factor: float, most: float) -> float:
    """Step 2* from published models: an update may be 1/β times as long as the last global one.

    With β in place of 1/β, the threshold would shrink by that factor in every round.
    """
    return float(np.clip(np.linalg.norm(new - old) / factor, most * 1e-3, most))


def base_noise(update: Vector, level: float) -> Vector:
    """Step 4*: N(0, (σ₀Δ)²) in each coordinate, where Δ = 2‖w̄ − w_g‖."""
    return level * 2 * float(np.linalg.norm(update)) * Generator().normal(update.shape)


def coefficient(new: Vector, old: Vector) -> float:
    """Steps 5* and 6*: k = 1.5 − 2·MI / (H(w) + H(w_g)), from a histogram of coordinate pairs."""
    joint = np.bincount(_BINS * _bins(new) + _bins(old), minlength=_BINS**2).reshape(_BINS, _BINS)
    entropies = _entropy(joint.sum(axis=0)) + _entropy(joint.sum(axis=1))
    return 1.5 - 2 * (entropies - _entropy(joint)) / entropies if entropies else 1.0


def pace(coefficients: list[float]) -> float:
    """Step 7* under a budget: noise k/k̄ times as large costs (k̄/k)² of an even share."""
    return (fmean(coefficients) / coefficients[-1]) ** 2 if coefficients else 1.0


def _bins(values: Vector) -> NDArray[np.intp]:
    places: Vector = (values - values.min()) * (_BINS / (np.ptp(values) or 1.0))
    return np.minimum(places, _BINS - 1).astype(np.intp)


def _entropy(counts: NDArray[np.intp]) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log(shares)).sum())
