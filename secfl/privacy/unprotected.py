"""`privacy.unit = "none"`: the methods as described. Nothing is clipped, and there is no ε."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from secfl.errors import RunError
from secfl.learning.rules import SGD, Rule
from secfl.parties import RowQuorum
from secfl.privacy.interface import Contribution, Counts, Course
from secfl.privacy.ledger import Ledger
from secfl.privacy.prototypes import exact_class_sums, exact_means
from secfl.protocols import MeanPlan, QuorumError
from secfl.section import QUORUM
from secfl.settings import Config
from secfl.tasks import Arrays, Members, Start, Weights, as_weights

if TYPE_CHECKING:
    from secfl.enrolment import Census
    from secfl.federation import Federation
    from secfl.learning.learner import Learner
    from secfl.learning.network import Loss


def mean_plan(
    config: Config, census: Census, course: Course, members: Members, multiplier: float = 0.0
) -> MeanPlan:
    weights = [census.training[member] if course.by_records else 1 for member in members]
    return MeanPlan(
        bound=config.training.bound,
        clients=len(members),
        max_weight=max(weights),
        mean_weight=min(weights),
        noise=course.noise * sum(weights),
        quorum=QUORUM,
    )


@dataclass(frozen=True)
class Curator:
    federation: Federation
    validates = True

    def train(self, course: Course, clusters: list[Members]) -> Iterator[dict[Members, Weights]]:
        """The mean of the members' locally trained models."""
        federation, config = self.federation, self.federation.config
        plans = {m: mean_plan(config, federation.census, course, m) for m in clusters}
        models = course.starts(config, clusters)
        for number in range(1, course.rounds + 1):
            calls = course.calls(config, models, number)
            try:
                means = federation.means(course.role, calls, plans, by_records=course.by_records)
            except QuorumError:
                raise RunError(
                    f"Fewer than {QUORUM} clients of a cluster had a model that was finite and"
                    f" within ±{config.training.bound:g}."
                    " Lower training.learning_rate, or raise training.bound."
                ) from None
            yield (models := {members: as_weights(mean) for members, mean in means.items()})

    def count(self, allowance: str, call: partial[Contribution], members: Members) -> Counts:
        return Counts([*self.federation.exact_sums(call, members)], variance=0.0)

    def class_means(
        self, members: Members, model: Start | None, clip: float, fewest: int = QUORUM
    ) -> Arrays:
        federation, call = self.federation, partial(exact_class_sums, model=model)
        bound = max(federation.census.training[member] for member in members)
        rows = RowQuorum("holders", fewest)
        return exact_means(federation.derived_sums("means", call, members, bound, rows))


@dataclass(frozen=True)
class Guard:
    config: Config
    ledger: Ledger

    def update(self, learner: Learner, seed: int, penalty: Loss | None = None) -> Contribution:
        learner.fit(seed, penalty)
        return learner.weights()

    def fit(
        self, learner: Learner, seed: int, penalty: Loss | None, pace: float = 1.0, rule: Rule = SGD
    ) -> None:
        learner.fit(seed, penalty, rule)

    def last_layer_gradient(self, learner: Learner, seed: int) -> NDArray[np.float64]:
        # Under SGD the displacement is the mean gradient over the steps, times a constant.
        before = learner.last_layer()
        learner.fit(seed)
        return before - learner.last_layer()

    def class_means(self, learner: Learner, released: Arrays) -> Arrays:
        """The client's own, which never leave it."""
        return learner.class_means()

    def tally(self, marks: NDArray[np.bool_]) -> Contribution:
        return {"counts": marks.sum(axis=0, dtype=np.float64)}

    def admit(self, allowance: str, contribution: Contribution, plan: MeanPlan) -> Arrays:
        return contribution if isinstance(contribution, dict) else contribution.values
