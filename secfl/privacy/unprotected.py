"""`privacy.unit = "none"`: the methods as described. Nothing is clipped, and there is no ε."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from secfl.config.section import QUORUM
from secfl.config.settings import Config
from secfl.federation.means import Average, Sum
from secfl.learning.rules import SGD, Rule
from secfl.parties import RowQuorum
from secfl.privacy.interface import ClusterState, Contribution, Counts, Course, Released
from secfl.privacy.ledger import Ledger
from secfl.privacy.prototypes import exact_class_sums, exact_means
from secfl.privacy.sums import count_plan
from secfl.protocols import MeanPlan
from secfl.tasks import Arrays, Members, Start, as_weights

if TYPE_CHECKING:
    from secfl.federation.clients import Federation
    from secfl.learning.learner import Learner
    from secfl.learning.network import Loss
    from secfl.run.enrolment import Census


def mean_plan(
    config: Config, census: Census, course: Course, members: Members, multiplier: float = 0.0
) -> MeanPlan:
    weights = [census.training[member] if course.by_records else 1 for member in members]
    weights = [weight for weight in weights if weight] or [1]  # less those who never joined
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

    def request(self, course: Course, state: ClusterState, number: int) -> Sum:
        config, census = self.federation.config, self.federation.census
        members = self.federation.invite(course.role, state.members, number)
        terms = course.request(config, state, number, mean_plan(config, census, course, members))
        return terms._replace(weights=census.training if course.by_records else None)

    def advance(self, state: ClusterState, average: Average) -> None:
        """The mean of the members' locally trained models."""
        state.weights.update(as_weights(average.values))

    def release(
        self, allowance: str, call: partial[Contribution], members: Members, sensitivity: float
    ) -> Released | None:
        bound = sensitivity * self._most_records(members)
        plan = MeanPlan(bound, len(members), resolution=bound * 2.0**-40)
        [average] = self.federation.means([Sum(allowance, call, members, plan)])
        return Released(average.sums, 0.0, average.clients) if average else None

    def count(self, allowance: str, call: partial[Contribution], members: Members) -> Counts | None:
        [average] = self.federation.means([Sum(allowance, call, members, count_plan(members))])
        if average is None:
            return None
        records = sum(self.federation.census.validation[client] for client in average.clients)
        return Counts(average.sums["counts"].round().tolist(), 0.0, records)

    def class_means(
        self, members: Members, model: Start | None, clip: float, fewest: int = QUORUM
    ) -> Arrays:
        call, rows = partial(exact_class_sums, model=model), RowQuorum("holders", fewest)
        sums = self.federation.derived_sums(
            "means", call, members, self._most_records(members), rows
        )
        return exact_means(sums) if sums else {}

    def _most_records(self, members: Members) -> int:
        return max(1, *(self.federation.census.training[member] for member in members))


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
