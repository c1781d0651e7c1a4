"""`privacy.unit = "record"`: every release is a noised sum of vectors clipped record by record."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from secfl.config.section import QUORUM
from secfl.config.settings import Config, DpSgd
from secfl.federation.means import Average, Sum
from secfl.learning.rules import SGD, Rule
from secfl.privacy.interface import ClusterState, Contribution, Counts, Course, Released
from secfl.privacy.ledger import Ledger
from secfl.privacy.mechanisms import (
    Bounded,
    Derived,
    add_noise,
    entrust,
    poisson_sample,
    sum_plan,
)
from secfl.privacy.prototypes import SENSITIVITY, clipped_class_sums, noised_means
from secfl.privacy.sums import prepare, quotes
from secfl.protocols import MeanPlan
from secfl.tasks import Arrays, Members, Start, Weights, as_weights, to_vector

if TYPE_CHECKING:
    from secfl.federation.clients import Federation
    from secfl.learning.learner import Learner
    from secfl.learning.network import Loss
    from secfl.run.enrolment import Census


def descend(
    settings: DpSgd, weights: Weights, velocity: Arrays, sums: Arrays, records: int
) -> Weights:
    """A step with momentum on noised sums: post-processing, so float32 will do."""
    # The expected batch, since the real one is secret.
    size = settings.sample_rate * records
    moved = dict(weights)
    for name, values in as_weights(sums).items():
        step = values * (settings.learning_rate / size)
        if name in velocity:
            step += settings.momentum * velocity[name]
        velocity[name], moved[name] = step, weights[name] - step
    return moved


def mean_plan(
    config: Config, census: Census, course: Course, members: Members, multiplier: float
) -> MeanPlan:
    records = [census.training[member] for member in members]
    return sum_plan(config.dp_sgd.clip, multiplier, records, census.parameters)


@dataclass(frozen=True)
class Curator:
    federation: Federation

    def request(self, course: Course, state: ClusterState, number: int) -> Sum:
        """One gradient step a round. Class means are released once, half way."""
        federation, config, members = self.federation, self.federation.config, state.members
        multiplier = prepare(federation, course, state)
        if course.embedding_clip and number == course.rounds // 2 + 1:
            state.released.update(self.class_means(members, state.model, course.embedding_clip))
        plan = mean_plan(config, federation.census, course, members, multiplier)
        return course.request(config, state, number, plan)

    def advance(self, state: ClusterState, average: Average) -> None:
        settings, weights = self.federation.config.dp_sgd, state.weights
        records = sum(self.federation.census.training[client] for client in average.clients)
        weights.update(descend(settings, weights, state.velocity, average.sums, records))

    def release(
        self, allowance: str, call: partial[Contribution], members: Members, sensitivity: float
    ) -> Released | None:
        return self._release(allowance, call, members, sensitivity, self.federation.census.training)

    def count(self, allowance: str, call: partial[Contribution], members: Members) -> Counts | None:
        records = self.federation.census.validation
        if (released := self._release(allowance, call, members, 1.0, records)) is None:
            return None
        counted = sum(records[client] for client in released.clients)
        return Counts(released.sums["counts"].tolist(), released.variance, counted)

    def class_means(
        self, members: Members, model: Start | None, clip: float, fewest: int = QUORUM
    ) -> Arrays:
        """A test of how many hold a class would itself leak, so every noised sum is opened."""
        call = partial(clipped_class_sums, model=model, clip=clip)
        released = self.release("means", call, members, SENSITIVITY)
        return noised_means(released.sums, math.sqrt(released.variance), clip) if released else {}

    def _release(
        self,
        allowance: str,
        call: partial[Contribution],
        members: Members,
        sensitivity: float,
        records: list[int],
    ) -> Released | None:
        """Among the members who can pay for it, at the least noise that all of them can afford."""
        federation = self.federation
        multipliers = quotes(federation, allowance, members)
        if len(multipliers) < federation.config.quorum:
            return None
        terms, size = [records[member] for member in multipliers], federation.census.largest_release
        plan = sum_plan(sensitivity, max(multipliers.values()), terms, size)
        [average] = federation.means([Sum(allowance, call, tuple(multipliers), plan)])
        return Released(average.sums, 2 * plan.noise**2, average.clients) if average else None


class Guard:
    def __init__(self, config: Config, ledger: Ledger) -> None:
        self.ledger = ledger
        self._settings = config.dp_sgd
        self._velocity: Arrays = {}

    def update(self, learner: Learner, seed: int, penalty: Loss | None = None) -> Bounded:
        """The sum of a secret sample's clipped gradients."""
        clip, rate = self._settings.clip, self._settings.sample_rate
        sample = None if rate == 1 else poisson_sample(len(learner.labels), rate)
        return Bounded(learner.clipped_gradients(clip, penalty, sample, seed), clip, rate=rate)

    def fit(
        self, learner: Learner, seed: int, penalty: Loss | None, pace: float = 1.0, rule: Rule = SGD
    ) -> None:
        """DP-SGD (Abadi et al., CCS 2016), with the client's own noise."""
        steps = self._settings.steps
        multiplier = self.ledger.multiplier("final", pace, steps * rule.gradients)

        def gradient() -> Arrays:
            """Each call draws a sample and noise of its own."""
            bounded = self.update(learner, next(seeds), penalty)
            return add_noise(self.ledger, "final", bounded, multiplier)

        seeds = itertools.count(seed)
        for _ in range(steps):
            sums = learner.direction(rule, gradient)
            learner.load(
                descend(
                    self._settings, learner.weights(), self._velocity, sums, len(learner.labels)
                )
            )

    def last_layer_gradient(self, learner: Learner, seed: int) -> NDArray[np.float64]:
        """Noised here, because scaling it to unit length would spread one record over all of it."""
        clip = self._settings.clip
        bounded = Bounded(learner.clipped_last_layer_gradients(clip), clip)
        return to_vector(add_noise(self.ledger, "split", bounded, self.ledger.multiplier("split")))

    def class_means(self, learner: Learner, released: Arrays) -> Arrays:
        """Only released ones: through a client's own, one record would move every gradient."""
        return released

    def tally(self, marks: NDArray[np.bool_]) -> Bounded:
        lengths = np.sqrt(np.maximum(marks.sum(axis=1, keepdims=True), 1))
        return Bounded({"counts": (marks / lengths).sum(axis=0)}, 1.0, "validation")

    def admit(self, allowance: str, contribution: Contribution, plan: MeanPlan) -> Arrays:
        if isinstance(contribution, Derived):
            return contribution.values
        return entrust(self.ledger, allowance, contribution, plan)
