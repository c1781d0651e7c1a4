"""Steps that several methods share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from secfl.federation import Federation
from secfl.tasks import Members, Start, Weights, task

if TYPE_CHECKING:
    from secfl.learning.learner import Learner


def train(
    federation: Federation,
    members: Members,
    update: Callable[..., Weights],
    *,
    noise: float,
    role: str = "final",
    rounds: int | None = None,
    by_records: bool = False,
) -> Start:
    """Rounds of secure averaging: members run `update`, and the servers open the noised mean.

    Each role and set of members has initial weights of its own. With a common start, the first
    sums of two overlapping sets could be subtracted to give the update of those in only one.
    """
    model: Start = federation.seed(role, members)
    for number in range(1, (federation.config.rounds if rounds is None else rounds) + 1):
        step = partial(update, model=model, seed=federation.seed(role, members, number))
        model = federation.average(step, members, noise=noise, by_records=by_records)
        federation.end_round(role, members, number, model)
    return model


@task
def local_update(learner: Learner, *, model: Start, seed: int) -> Weights:
    """The model after local training on the cross-entropy."""
    learner.load(model)
    learner.fit(seed)
    return learner.weights()
