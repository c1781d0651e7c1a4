"""The servers' side of a noised sum, for every unit that gives a guarantee."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from secfl.privacy.interface import Course, MeanPlanner
from secfl.protocols import MeanPlan
from secfl.tasks import Arrays, Members, Start, Weights, task

if TYPE_CHECKING:
    from secfl.federation import Federation
    from secfl.learning.learner import Learner


def agreed_multiplier(federation: Federation, allowance: str, members: Members) -> float:
    """The least noise that every member can afford. Clients work it out, so servers need no
    accountant. It depends on the config and on earlier releases, and never on a record."""
    return float(max(federation.ask(partial(quote, allowance=allowance), members)))


def open_sums(
    federation: Federation,
    allowance: str,
    calls: Mapping[Members, partial[Any]],
    plans: Mapping[Members, MeanPlan],
) -> dict[Members, Arrays]:
    return {
        members: {name: mean * len(members) for name, mean in means.items()}
        for members, means in federation.means(allowance, calls, plans).items()
    }


def prepare(
    federation: Federation, course: Course, clusters: list[Members], planner: MeanPlanner
) -> tuple[dict[Members, Weights], dict[Members, MeanPlan]]:
    """Each cluster's initial weights, and the terms of its rounds."""
    config, models, plans = federation.config, {}, {}
    for members, start in course.starts(config, clusters).items():
        # Servers have no torch, so one member draws the weights from their seed.
        [models[members]] = federation.ask(partial(draw_weights, start=start), members[:1])
        multiplier = agreed_multiplier(federation, course.role, members)
        plans[members] = planner(config, federation.census, course, members, multiplier)
    return models, plans


@task
def quote(learner: Learner, *, allowance: str) -> float:
    return learner.guard.ledger.multiplier(allowance)


@task
def draw_weights(learner: Learner, *, start: Start) -> Weights:
    learner.load(start)
    return learner.weights()
