"""Steps that several methods share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from secfl.errors import ConfigError
from secfl.federation import CHECKPOINTS, Federation
from secfl.privacy.interface import Contribution, Course
from secfl.privacy.ledger import Allowance, Budget
from secfl.settings import Config
from secfl.tasks import Arrays, Members, Start, task

if TYPE_CHECKING:
    from torch import Tensor

    from secfl.learning.learner import Learner
    from secfl.learning.network import Batch, Loss


def train(federation: Federation, course: Course, clusters: list[Members]) -> list[Start]:
    """A model for each cluster. Each round its members run `update`, and the servers aggregate."""
    models = course.starts(federation.config, clusters)
    rounds = federation.curator.train(course, clusters) if course.rounds else ()
    for number, models in enumerate(rounds, 1):
        for members, model in models.items():
            is_final = course.role == "final"
            accuracy = federation.checkpoint(members, number, model) if is_final else None
            federation.end_round(course.role, members, number, accuracy)
    return list(models.values())


def one_training(
    config: Config, *, alone: int, checkpoints: int = CHECKPOINTS, share: float = 1.0
) -> Budget:
    """A budget for the final training: by secure sums, or with so many gradients a step `alone`."""
    if config.privacy.unit == "client":
        return {"final": Allowance(share, config.rounds)}
    steps = config.rounds * (alone * config.dp_sgd.steps or 1)
    return {
        "final": Allowance(share, steps, rate=config.dp_sgd.sample_rate),
        "progress": Allowance(1.0, min(checkpoints, config.rounds), "validation"),
    }


def refuse_client_unit(config: Config, reason: str) -> None:
    if config.privacy.unit == "client":
        raise ConfigError(
            f'{config.method} cannot run with privacy.unit = "client": {reason}.'
            ' Use "record", or the method fedavg or local_dp.'
        )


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
