"""`local`: each client trains alone. The baseline that federation has to beat."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from secfl.config.section import Section
from secfl.config.settings import Config
from secfl.learning.rules import SGD
from secfl.outcome import Cluster, Outcome
from secfl.privacy.interface import Plan
from secfl.steps import one_training
from secfl.tasks import task

if TYPE_CHECKING:
    from secfl.federation.clients import Federation
    from secfl.learning.learner import Learner


class Settings(Section):
    """It has none."""


def plan(config: Config, settings: Settings) -> Plan:
    return Plan(one_training(config, alone=SGD), own_models=True)


def run(federation: Federation, settings: Settings) -> Outcome:
    everyone = federation.clients
    for number in federation.rounds("final", federation.config.rounds):
        call = partial(train_alone, seed=federation.seed("final", everyone, number))
        federation.ask(call, federation.invite("final", everyone, number))
        accuracy = federation.measure_progress(everyone, number, None)
        federation.end_round("final", everyone, number, accuracy)
    return Outcome([Cluster(everyone, model=None)])


@task
def train_alone(learner: Learner, *, seed: int) -> None:
    learner.load(None)
    learner.guard.fit(learner, seed, None)
    learner.keep()
