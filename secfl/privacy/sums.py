"""The servers' side of a sum, for the privacy units."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from secfl.config.section import MAX_RECORDS
from secfl.errors import RunError
from secfl.privacy.interface import ClusterState, Course
from secfl.protocols import MeanPlan
from secfl.tasks import Members, Weights, task

if TYPE_CHECKING:
    from secfl.federation.clients import Federation
    from secfl.learning.learner import Learner

_MULTIPLIER = Annotated[float, Field(gt=0, le=1e12)] | None


def count_plan(members: Members) -> MeanPlan:
    """For whole numbers, whose sum rounds to the exact one."""
    return MeanPlan(bound=MAX_RECORDS, clients=len(members), resolution=0.1 / len(members))


def quotes(federation: Federation, allowance: str, members: Members) -> dict[int, float]:
    """The least noise that each member can afford, if it has a release left. Clients work it out,
    so servers need no accountant. It depends on the config and on earlier releases alone."""
    answers = federation.ask(partial(quote, allowance=allowance), members, _MULTIPLIER)
    return {client: multiplier for client, multiplier in answers.items() if multiplier}


def prepare(federation: Federation, course: Course, state: ClusterState) -> float:
    """Give a cluster weights if it has none, and return its rounds' noise multiplier."""
    if not state.weights:
        # Servers have no torch, so one member draws the weights from their seed.
        call = partial(draw_weights, start=state.start)
        state.weights.update(federation.ask_one(call, state.members))
    if state.multiplier is None:
        federation.wait_for(state.members)
        if not (multipliers := quotes(federation, course.role, state.members)):
            raise RunError(f"No client that answered has a {course.role} release left to make.")
        state.multiplier = max(multipliers.values())
    return state.multiplier


@task
def quote(learner: Learner, *, allowance: str) -> float | None:
    ledger = learner.guard.ledger
    return None if ledger.is_used_up(allowance) else ledger.multiplier(allowance)


@task
def pay_again(learner: Learner, *, allowance: str, releases: int) -> None:
    learner.guard.ledger.extend(allowance, releases)


@task
def draw_weights(learner: Learner, *, start: int) -> Weights:
    learner.load(int(start))
    return learner.weights()
