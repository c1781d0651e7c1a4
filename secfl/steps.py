"""Steps that several methods share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from secfl.config.section import CHECKPOINTS
from secfl.config.settings import Config
from secfl.federation.sampling import most_turns
from secfl.privacy.interface import ClusterState, Contribution, Course
from secfl.privacy.ledger import Allowance, Budget
from secfl.tasks import Arrays, Members, Start, task

if TYPE_CHECKING:
    from torch import Tensor

    from secfl.federation.clients import Federation
    from secfl.learning.learner import Learner
    from secfl.learning.network import Batch, Loss
    from secfl.learning.rules import Rule


def train(federation: Federation, course: Course, clusters: list[Members]) -> list[Start]:
    """A model for each cluster. Each round its members run `update`, and the servers aggregate.

    Each role and set of members has initial weights of its own. With a common start, the first sums
    of two overlapping sets could be subtracted to give the update of the rest.
    """
    curator, role = federation.curator, course.role
    trainings = [ClusterState(members, federation.seed(role, members)) for members in clusters]
    keep = [kept for one in trainings for kept in (one.weights, one.velocity, one.released)]
    for number in federation.rounds((role, clusters), course.rounds, keep):
        averages = federation.means([curator.request(course, one, number) for one in trainings])
        for one, average in zip(trainings, averages, strict=True):
            if average:
                curator.advance(one, average)
            is_final = role == "final"
            accuracy = (
                federation.measure_progress(one.members, number, one.model) if is_final else None
            )
            federation.end_round(role, one.members, number, accuracy)
    return [one.model for one in trainings]


def one_training(
    config: Config,
    *,
    alone: Rule | None = None,
    share: float = 1.0,
    rounds: int | None = None,
    checkpoints: int = CHECKPOINTS,
) -> Budget:
    """A budget for the final training: by secure sums, or by each client `alone` under this rule.

    It is for the config's rounds, less those that a client sits out, unless `rounds` is given.
    """
    releases, by_client = rounds or most_turns(config), alone is not None
    if config.privacy.unit == "client":
        return {"final": Allowance(share, releases, by_client=by_client)}
    if alone:
        releases *= config.dp_sgd.steps * alone.gradients
    return {
        "final": Allowance(share, releases, rate=config.dp_sgd.sample_rate, by_client=by_client),
        "progress": Allowance(1.0, min(checkpoints, config.rounds), "validation"),
    }


def prototype_pull(learner: Learner, prototypes: Arrays, weight: float) -> Loss | None:
    """λ·MSE(h(x), P_y), for the records whose class is `held`, and so has one of the `means`."""
    if not weight or "means" not in prototypes:
        return None
    means, weights = map(learner.network.tensor, (prototypes["means"], weight * prototypes["held"]))

    def pull(batch: Batch) -> Tensor:
        return weights[batch.labels] * (batch.embeddings - means[batch.labels]).square().mean(dim=1)

    return pull


@task
def local_update(learner: Learner, *, model: Start, seed: int) -> Contribution:
    """The client's part in a round on the cross-entropy."""
    learner.load(model)
    return learner.guard.update(learner, seed)
