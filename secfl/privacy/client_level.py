"""`privacy.unit = "client"`: a client trains freely, and its whole update is clipped and noised."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from secfl.errors import BudgetError
from secfl.learning.rules import SGD, Rule
from secfl.privacy.interface import Contribution, Course
from secfl.privacy.ledger import Ledger
from secfl.privacy.mechanisms import Bounded, clip_norm, entrust, sum_plan
from secfl.privacy.sums import open_sums, prepare
from secfl.protocols import MeanPlan
from secfl.settings import Config
from secfl.tasks import Arrays, Members, Weights, from_vector, to_vector

if TYPE_CHECKING:
    from secfl.enrolment import Census
    from secfl.federation import Federation
    from secfl.learning.learner import Learner
    from secfl.learning.network import Loss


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
    validates = False

    def train(self, course: Course, clusters: list[Members]) -> Iterator[dict[Members, Weights]]:
        """The mean update, with equal weights: a heavier client would need more noise for all."""
        federation, config = self.federation, self.federation.config
        models, plans = prepare(federation, course, clusters, mean_plan)
        for number in range(1, course.rounds + 1):
            calls = course.calls(config, models, number)
            for members, sums in open_sums(federation, course.role, calls, plans).items():
                moved = to_vector(models[members]) + sums["update"] / len(members)
                models[members] = from_vector(moved, models[members])
            yield models

    count = class_means = _describes_the_client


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
