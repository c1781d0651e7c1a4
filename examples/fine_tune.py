"""A method of one's own: train one model together, then let each client tune its own copy.

From this folder: secfl train --set method=fine_tune --set fine_tune.rounds=5
"""

from functools import partial

from pydantic import Field

from secfl.config.section import Section
from secfl.learning.rules import SGD
from secfl.outcome import Cluster, Outcome
from secfl.privacy.interface import Course, Plan
from secfl.privacy.ledger import Allowance
from secfl.steps import local_update, one_training, train
from secfl.tasks import task


class Settings(Section):
    rounds: int = Field(default=5, gt=0, description="Rounds of tuning.")


def plan(config, settings):
    """Half of the training records' privacy budget goes to each stage."""
    budget = one_training(config, alone=SGD, share=0.5, rounds=settings.rounds, checkpoints=0)
    budget["shared"] = Allowance(0.5, config.rounds, rate=config.dp_sgd.sample_rate)
    return Plan(budget)


def run(federation, settings):
    """Both servers run this."""
    everyone = federation.clients
    course = Course("shared", federation.config.rounds, local_update, noise=0.0)
    [model] = train(federation, course, [everyone])
    federation.expect(settings.rounds, [everyone])
    for number in federation.rounds("final", settings.rounds):
        call = partial(tune, model=model, seed=federation.seed("tune", number))
        federation.ask(call, everyone)
        federation.end_round("final", everyone, number)
    return Outcome([Cluster(everyone, model=None)])  # None: each client keeps its own


@task
def tune(learner, *, model, seed):
    """Each client runs this. Under privacy, its guard clips, noises and charges the training."""
    learner.load(learner.own or model)
    learner.guard.fit(learner, seed, penalty=None)
    learner.keep()
