"""What a method asks of a privacy unit. It never asks which unit that is.

A unit has two halves: a `Curator` on the servers, and a `Guard` on each client.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from secfl.config.section import QUORUM
from secfl.config.settings import Config
from secfl.federation.means import Average, Sum
from secfl.federation.sampling import invited
from secfl.learning.rules import SGD, Rule
from secfl.privacy.ledger import Budget, Ledger
from secfl.privacy.mechanisms import Bounded, Derived
from secfl.protocols import MeanPlan
from secfl.seeds import derive_seed
from secfl.tasks import Arrays, Members, Start, Weights

if TYPE_CHECKING:
    from secfl.learning.learner import Learner
    from secfl.learning.network import Loss
    from secfl.run.enrolment import Census

Contribution = Arrays | Bounded | Derived
"""A client's part in a secure sum."""

Reveals = Mapping[str, Literal["servers", "server 0"]]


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

    def request(self, config: Config, state: ClusterState, number: int, plan: MeanPlan) -> Sum:
        """One round's sum, from the members that it samples."""
        members = state.members
        seed = derive_seed(config.seed, self.role, members, number)
        call = partial(self.update, model=state.model, seed=seed)
        if state.released:
            call = partial(call, released=state.released)
        return Sum(self.role, call, invited(config, self.role, members, number), plan)


@dataclass
class ClusterState:
    """One cluster on its way through a course. A checkpoint holds the three dicts."""

    members: Members
    start: int
    """The seed of its initial weights."""
    weights: Weights = field(default_factory=dict)
    velocity: Arrays = field(default_factory=dict)
    released: Arrays = field(default_factory=dict)
    multiplier: float | None = None

    @property
    def model(self) -> Start:
        return self.weights or self.start


@dataclass(frozen=True)
class Plan:
    """What a method will do, as far as its config tells. `secfl audit` holds a run against it."""

    budget: Budget
    course: Course | None = None
    """Its final training, if that is by secure sums. Otherwise clients add their own noise."""
    protects_clients: bool = False
    """Whether it runs under `privacy.unit = "client"`, where `Guard.fit` alone protects nothing."""
    own_models: bool = False
    """Whether no weights travel, so that clients may have different architectures."""
    uploads: tuple[str, ...] = ()
    """Tasks whose results go to server 0 in the clear, through `average_first`."""
    answers: tuple[str, ...] = ()
    """Tasks whose results go to the servers in the clear, through `ask`."""
    rows: tuple[str, ...] = ()
    """Tasks whose results the servers hold in shares, through `gather`."""
    derived: tuple[str, ...] = ()
    """Sums that are opened with no noise, through `derived_sums`."""
    reveals: Reveals = field(default_factory=dict)
    """Operations that open something else from shares, and to whom."""


MeanPlanner = Callable[[Config, "Census", Course, Members, float], MeanPlan]
"""A unit's terms for one round's secure sum, given the noise multiplier."""


class Counts(NamedTuple):
    values: list[float]
    variance: float
    """Of the noise in each."""
    records: int
    """The validation records of those who were counted."""


class Released(NamedTuple):
    sums: Arrays
    variance: float
    """Of the noise in each value."""
    clients: Members


class Curator(Protocol):
    """A release is None, or empty, if too few clients took part or the unit allows none."""

    def request(self, course: Course, state: ClusterState, number: int) -> Sum:
        """What to ask of a cluster in one round."""

    def advance(self, state: ClusterState, average: Average) -> None:
        """Move the cluster's model by what was opened."""

    def release(
        self, allowance: str, call: partial[Contribution], members: Members, sensitivity: float
    ) -> Released | None:
        """The sums of values that one training record moves by at most `sensitivity` in norm."""

    def count(self, allowance: str, call: partial[Contribution], members: Members) -> Counts | None:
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
        """The client's part in one round of a `Course`."""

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
