"""`privacy.unit = "client"`: a client trains freely, and its whole update is clipped and noised."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from secfl.config.settings import Config
from secfl.errors import BudgetError
from secfl.federation.means import Average, Sum
from secfl.learning.rules import SGD, Rule
from secfl.privacy.interface import ClusterState, Contribution, Course
from secfl.privacy.ledger import Ledger
from secfl.privacy.mechanisms import Bounded, clip_norm, entrust, sum_plan
from secfl.privacy.sums import prepare
from secfl.protocols import MeanPlan
from secfl.tasks import Arrays, Members, from_vector, to_vector

if TYPE_CHECKING:
    from secfl.federation.clients import Federation
    from secfl.learning.learner import Learner
    from secfl.learning.network import Loss
    from secfl.run.enrolment import Census


def _describes_the_client(*_: object) -> NoReturn:
    raise BudgetError('Under privacy.unit = "client", only model updates may be released.')


def mean_plan(
    config: Config, census: Census, course: Course, members: Members, multiplier: float
) -> MeanPlan:
    terms = [1] * len(members)
    return sum_plan(config.privacy.update_clip, multiplier, terms, census.parameters)


@dataclass(frozen=True)
class Curator:
    federation: Federation

    def request(self, course: Course, state: ClusterState, number: int) -> Sum:
        federation, config = self.federation, self.federation.config
        multiplier = prepare(federation, course, state)
        plan = mean_plan(config, federation.census, course, state.members, multiplier)
        return course.request(config, state, number, plan)

    def advance(self, state: ClusterState, average: Average) -> None:
        """By the mean update. Weights are equal: a heavier client would need more noise."""
        weights = state.weights
        weights.update(from_vector(to_vector(weights) + average.values["update"], weights))

    def count(self, allowance: str, call: partial[Contribution], members: Members) -> None:
        """Validation records are never used."""

    release = class_means = _describes_the_client


@dataclass(frozen=True)
class Guard:
    config: Config
    ledger: Ledger

    def update(self, learner: Learner, seed: int, penalty: Loss | None = None) -> Bounded:
        received, clip = to_vector(learner.weights()), self.config.privacy.update_clip
        learner.fit(seed, penalty)
        return Bounded({"update": clip_norm(to_vector(learner.weights()) - received, clip)}, clip)

    def fit(
        self, learner: Learner, seed: int, penalty: Loss | None, pace: float = 1.0, rule: Rule = SGD
    ) -> None:
        """The result is not private: it must be clipped and noised before it leaves."""
        learner.fit(seed, penalty, rule)

    def class_means(self, learner: Learner, released: Arrays) -> Arrays:
        return learner.class_means()

    def admit(self, allowance: str, contribution: Contribution, plan: MeanPlan) -> Arrays:
        return entrust(self.ledger, allowance, contribution, plan)

    last_layer_gradient = tally = _describes_the_client
