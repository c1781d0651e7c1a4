"""What a method asks of a privacy unit. It never asks which unit that is.

A unit has two halves: a `Curator` on the servers, and a `Guard` on each client.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from secfl.learning.rules import SGD, Rule
from secfl.privacy.ledger import Budget, Ledger
from secfl.privacy.mechanisms import Bounded, Derived
from secfl.protocols import MeanPlan
from secfl.section import QUORUM
from secfl.seeds import derive_seed
from secfl.settings import Config
from secfl.tasks import Arrays, Members, Start, Weights

if TYPE_CHECKING:
    from secfl.enrolment import Census
    from secfl.learning.learner import Learner
    from secfl.learning.network import Loss

Contribution = Arrays | Bounded | Derived
"""A client's part in a secure sum."""

Models = Mapping[Members, Start]


@dataclass(frozen=True)
class Course:
    """One training by secure sums."""

    role: str
    """Its name in the metrics, and its allowance in the budget."""
    rounds: int
    update: Callable[..., Contribution]
    """The clients' task, which is given `model` and `seed`."""
    noise: float
    """Without a guarantee, what each server adds to the mean model."""
    by_records: bool = False
    embedding_clip: float | None = None
    """Set if `update` uses class means. Where they are released, it is also given `released`."""

    def starts(self, config: Config, clusters: list[Members]) -> Models:
        """Each role and set of members has initial weights of its own. With a common start, the
        first sums of two overlapping sets could be subtracted to give the update of the rest."""
        return {members: derive_seed(config.seed, self.role, members) for members in clusters}

    def calls(self, config: Config, models: Models, number: int) -> dict[Members, partial[Any]]:
        seed = partial(derive_seed, config.seed, self.role)
        return {
            members: partial(self.update, model=model, seed=seed(members, number))
            for members, model in models.items()
        }


@dataclass(frozen=True)
class Plan:
    """What a method will do, as far as its config tells."""

    budget: Budget
    course: Course | None = None
    """Its final training, if that is by secure sums. Otherwise clients add their own noise."""
    uploads: bool = False
    """Whether clients send their models to server 0 in the clear."""
    own_models: bool = False
    """Whether no weights travel, so that clients may have different architectures."""


MeanPlanner = Callable[[Config, "Census", Course, Members, float], MeanPlan]
"""A unit's terms for one round's secure sum, given the noise multiplier."""


class Counts(NamedTuple):
    values: list[float]
    variance: float
    """Of the noise in each."""


class Curator(Protocol):
    @property
    def validates(self) -> bool:
        """Whether anything may be released of the validation records."""

    def train(self, course: Course, clusters: list[Members]) -> Iterator[dict[Members, Weights]]:
        """Each cluster's model after each round."""

    def count(self, allowance: str, call: partial[Contribution], members: Members) -> Counts:
        """The sums of the members' `Guard.tally`."""

    def class_means(
        self, members: Members, model: Start | None, clip: float, fewest: int = QUORUM
    ) -> Arrays:
        """Each class's mean embedding over the members, as `means`, and which classes are `held`.

        A unit with noise clips embeddings to `clip`. One without opens no class of under `fewest`.
        """


class Guard(Protocol):
    """Its methods work on the model that the learner has loaded."""

    @property
    def ledger(self) -> Ledger: ...

    def update(self, learner: Learner, seed: int, penalty: Loss | None = None) -> Contribution:
        """The client's part in one round of `Curator.train`."""

    def fit(
        self, learner: Learner, seed: int, penalty: Loss | None, pace: float = 1.0, rule: Rule = SGD
    ) -> None:
        """One round of training alone, on `pace` times an even share of the remaining budget."""

    def last_layer_gradient(self, learner: Learner, seed: int) -> NDArray[np.float64]:
        """A multiple of the last layer's mean gradient, which may leave the client."""

    def class_means(self, learner: Learner, released: Arrays) -> Arrays:
        """Means as `Curator.class_means` gives them, as far as a loss may depend on them."""

    def tally(self, marks: NDArray[np.bool_]) -> Contribution:
        """The column sums of a table with a row for each validation record."""

    def admit(self, allowance: str, contribution: Contribution, plan: MeanPlan) -> Arrays:
        """The values to share under this plan, once they are paid for."""
