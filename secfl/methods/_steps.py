"""Steps that several methods share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from secfl.federation import Federation
from secfl.tasks import Members, Start, Weights, task

if TYPE_CHECKING:
    from secfl.learning.learner import Learner


def train(
    federation: Federation,
    clusters: list[Members],
    update: Callable[..., Weights],
    *,
    noise: float,
    role: str = "final",
    rounds: int | None = None,
    by_records: bool = False,
) -> list[Start]:
    """A model for each cluster. Each round its members run `update`, and the servers average.

    Each role and set of members has initial weights of its own. With a common start, the first
    sums of two overlapping sets could be subtracted to give the update of those in only one.
    """
    seed = partial(federation.seed, role)
    models: Mapping[Members, Start] = {members: seed(members) for members in clusters}
    for number in range(1, (federation.config.rounds if rounds is None else rounds) + 1):
        calls = {
            members: partial(update, model=model, seed=seed(members, number))
            for members, model in models.items()
        }
        models = federation.average(calls, noise=noise, by_records=by_records)
        for members, model in models.items():
            federation.end_round(role, members, number, model)
    return list(models.values())


@task
def local_update(learner: Learner, *, model: Start, seed: int) -> Weights:
    """The model after local training on the cross-entropy."""
    learner.load(model)
    learner.fit(seed)
    return learner.weights()
