"""`local`: each client trains alone. The baseline that federation has to beat."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from secfl.federation import Federation
from secfl.outcome import Cluster, Outcome
from secfl.settings import Section
from secfl.tasks import task

if TYPE_CHECKING:
    from secfl.learning.learner import Learner


class Settings(Section):
    pass


def run(federation: Federation, settings: Settings) -> Outcome:
    everyone = federation.clients
    start = federation.seed("final", everyone)
    for number in range(1, federation.config.rounds + 1):
        seed = federation.seed("final", everyone, number)
        federation.ask(partial(train_alone, start=start, seed=seed), everyone)
        federation.end_round("final", everyone, number, model=None)
    return Outcome([Cluster(everyone, model=None)])


@task
def train_alone(learner: Learner, *, start: int, seed: int) -> None:
    learner.load(learner.own or start)
    learner.fit(seed)
    learner.keep()
