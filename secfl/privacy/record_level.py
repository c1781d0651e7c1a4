"""`privacy.unit = "record"`: every release is a noised sum of vectors clipped record by record."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from secfl.learning.rules import SGD, Rule
from secfl.privacy.interface import Contribution, Counts, Course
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
from secfl.privacy.sums import agreed_multiplier, open_sums, prepare
from secfl.protocols import MeanPlan
from secfl.section import QUORUM
from secfl.settings import Config, DpSgd
from secfl.tasks import Arrays, Members, Start, Weights, as_weights, to_vector

if TYPE_CHECKING:
    from secfl.enrolment import Census
    from secfl.federation import Federation
    from secfl.learning.learner import Learner
    from secfl.learning.network import Loss


@dataclass
class Descent:
    """Gradient descent with momentum on noised sums: post-processing, so float32 will do."""

    settings: DpSgd
    _velocity: Arrays = field(default_factory=dict)

    def step(self, weights: Weights, sums: Arrays, records: int) -> Weights:
        settings = self.settings
        # The expected batch, since the real one is secret.
        size = settings.sample_rate * records
        moved = dict(weights)
        for name, values in as_weights(sums).items():
            velocity = self._velocity.setdefault(name, np.zeros(values.shape, np.float32))
            velocity *= settings.momentum
            velocity += values * (settings.learning_rate / size)
            moved[name] = weights[name] - velocity
        return moved


def mean_plan(
    config: Config, census: Census, course: Course, members: Members, multiplier: float
) -> MeanPlan:
    records = [census.training[member] for member in members]
    return sum_plan(config.dp_sgd.clip, multiplier, records, census.parameters)


@dataclass(frozen=True)
class Curator:
    federation: Federation
    validates = True

    def train(self, course: Course, clusters: list[Members]) -> Iterator[dict[Members, Weights]]:
        """One gradient step a round. Class means are released once, half way."""
        federation, config, census = self.federation, self.federation.config, self.federation.census
        models, plans = prepare(federation, course, clusters, mean_plan)
        descents = {members: Descent(config.dp_sgd) for members in clusters}
        extras: defaultdict[Members, dict[str, Arrays]] = defaultdict(dict)
        for number in range(1, course.rounds + 1):
            if course.embedding_clip and number == course.rounds // 2 + 1:
                for members, model in models.items():
                    extras[members]["released"] = self.class_means(
                        members, model, course.embedding_clip
                    )
            calls = course.calls(config, models, number)
            calls = {members: partial(call, **extras[members]) for members, call in calls.items()}
            for members, sums in open_sums(federation, course.role, calls, plans).items():
                records = sum(census.training[member] for member in members)
                models[members] = descents[members].step(models[members], sums, records)
            yield models

    def count(self, allowance: str, call: partial[Contribution], members: Members) -> Counts:
        records = self.federation.census.validation
        sums, variance = self._release(allowance, call, members, 1.0, records)
        return Counts(sums["counts"].tolist(), variance)

    def class_means(
        self, members: Members, model: Start | None, clip: float, fewest: int = QUORUM
    ) -> Arrays:
        """A test of how many hold a class would itself leak, so every noised sum is opened."""
        call, records = (
            partial(clipped_class_sums, model=model, clip=clip),
            self.federation.census.training,
        )
        sums, variance = self._release("means", call, members, SENSITIVITY, records)
        return noised_means(sums, math.sqrt(variance), clip)

    def _release(
        self,
        allowance: str,
        call: partial[Any],
        members: Members,
        sensitivity: float,
        records: list[int],
    ) -> tuple[Arrays, float]:
        """One noised sum, and the variance of both servers' noise together."""
        federation, terms = self.federation, [records[member] for member in members]
        multiplier = agreed_multiplier(federation, allowance, members)
        plan = sum_plan(sensitivity, multiplier, terms, federation.census.parameters)
        sums = open_sums(federation, allowance, {members: call}, {members: plan})
        return sums[members], 2 * plan.noise**2


class Guard:
    def __init__(self, config: Config, ledger: Ledger) -> None:
        self.ledger = ledger
        self._settings = config.dp_sgd
        self._descent = Descent(config.dp_sgd)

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
            learner.load(self._descent.step(learner.weights(), sums, len(learner.labels)))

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
