"""The clients as a method sees them from the servers: ask for a task, get only its aggregate."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from secfl.aggregation import AGGREGATIONS, Rows
from secfl.errors import RunError
from secfl.outcome import Round
from secfl.parties import Server
from secfl.protocols import MeanPlan, QuorumError
from secfl.seeds import derive_seed
from secfl.settings import MAX_RECORDS, QUORUM, Config
from secfl.tasks import Members, Start, Weights, pack, task

if TYPE_CHECKING:
    from secfl.learning.learner import Learner

_CHECKPOINTS = 10
"""How often in a final training its validation accuracy is measured."""


class Federation:
    """Both servers hold one and make the same calls. `secfl.worker` is the other end."""

    def __init__(
        self, server: Server, config: Config, records: list[int], report: Callable[[Round], None]
    ) -> None:
        self.config = config
        self.clients: Members = tuple(range(config.data.clients))
        self.left_out: Counter[int] = Counter()
        """For each client, the rounds in which its update could not be used."""
        self._server = server
        self._aggregation = AGGREGATIONS[config.aggregation]
        self._records = records
        self._report = report
        self._started = time.perf_counter()
        self._absent: dict[Members, Members] = {}
        self._done, self._expected = 0, config.rounds * len(self.clients)

    @property
    def seconds(self) -> float:
        """Since every client was ready."""
        return time.perf_counter() - self._started

    def seed(self, *labels: object) -> int:
        return derive_seed(self.config.seed, *labels)

    def ask(self, call: partial[None], members: Members) -> None:
        """Have each member run `call`, and wait until all have."""
        self._send(call, members, reply="done")
        for member in members:
            self._server.receive(member)

    def average(
        self, calls: dict[Members, partial[Weights]], *, noise: float, by_records: bool = False
    ) -> dict[Members, Weights]:
        """Each cluster's mean model, to which each server adds N(0, noise²).

        All the clusters are asked before any is waited for, so that they work at the same time.
        """
        plans = {members: self._plan(members, noise, by_records) for members in calls}
        for members, call in calls.items():
            plan = asdict(plans[members])
            self._send(call, members, reply="model", plan=plan, by_records=by_records)
        return {members: self._mean_model(members, plan) for members, plan in plans.items()}

    def count(self, call: partial[list[int]], members: Members) -> list[int]:
        """The exact sums of the members' counts."""
        size = len(members)
        plan = MeanPlan(bound=MAX_RECORDS, clients=size, resolution=0.1 / size, quorum=QUORUM)
        self._send(call, members, reply="counts", plan=asdict(plan))
        mean = self._aggregation.mean(self._server, plan, members)
        if mean.left_out:
            raise RunError(f"Client {mean.left_out[0]} counted past the limit of {MAX_RECORDS:,}.")
        return [round(value * size) for value in mean.values["counts"].tolist()]

    def gather(self, call: partial[NDArray[np.float64]], members: Members) -> Rows:
        """The members' vectors, of at most unit length, as the rows of a matrix."""
        self._send(call, members, reply="row")
        return self._aggregation.rows(self._server, members)

    def expect(self, rounds: int, clusters: list[Members]) -> None:
        """Announce work besides the final training, for the estimate of the time remaining."""
        self._expected += rounds * sum(map(len, clusters))

    def end_round(self, role: str, members: Members, number: int, model: Start | None) -> None:
        """Record a round. Now and then in a final training, measure `model` too."""
        accuracy = None
        rounds = self.config.rounds
        if role == "final" and (rounds - number) % -(-rounds // _CHECKPOINTS) == 0:
            records, correct = self.count(partial(validate, model=model), members)
            accuracy = correct / records
        self._done += len(members)
        absent = self._absent.pop(members, ())
        self._report(
            Round(role, members, number, accuracy, absent, self.seconds, self._done, self._expected)
        )

    def _plan(self, members: Members, noise: float, by_records: bool) -> MeanPlan:
        weights = [self._records[member] if by_records else 1 for member in members]
        return MeanPlan(
            bound=self.config.training.bound,
            clients=len(members),
            max_weight=max(weights),
            mean_weight=min(weights),
            noise=noise * sum(weights),
            quorum=QUORUM,
        )

    def _mean_model(self, members: Members, plan: MeanPlan) -> Weights:
        try:
            mean = self._aggregation.mean(self._server, plan, members)
        except QuorumError:
            raise RunError(
                f"Fewer than {QUORUM} of {len(members)} clients had a model that was finite and"
                f" within ±{plan.bound:g}. Lower training.learning_rate, or raise training.bound."
            ) from None
        self._absent[members] = mean.left_out
        self.left_out.update(mean.left_out)
        return {name: values.astype(np.float32, copy=False) for name, values in mean.values.items()}

    def _send(self, call: partial[Any], members: Members, **request: object) -> None:
        header, arrays = pack(call)
        self._server.send(members, header | request | {"members": members}, arrays)


@task
def validate(learner: Learner, *, model: Start | None) -> list[int]:
    correct = learner.correct(model, "validation")
    return [len(correct), correct.sum()]
