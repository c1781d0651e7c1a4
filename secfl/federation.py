"""The clients as a method sees them from the servers: ask for a task, get only its aggregate."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from secfl.aggregation import AGGREGATIONS, Rows
from secfl.arrivals import Arrivals
from secfl.enrolment import Census
from secfl.errors import RunError
from secfl.outcome import Round
from secfl.parties import RowQuorum, Server
from secfl.privacy.interface import Contribution
from secfl.privacy.units import UNITS
from secfl.protocols import MeanPlan
from secfl.section import MAX_RECORDS, QUORUM
from secfl.seeds import derive_seed
from secfl.settings import Config
from secfl.tasks import Arrays, Members, Start, Weights, request, task

if TYPE_CHECKING:
    from secfl.learning.learner import Learner

CHECKPOINTS = 10
"""The most times in a final training that its validation accuracy is measured."""


class Federation:
    """Both servers hold one and make the same calls. `secfl.worker` is the other end."""

    def __init__(
        self, server: Server, config: Config, census: Census, report: Callable[[Round], None]
    ) -> None:
        self.config, self.census = config, census
        self.clients: Members = tuple(range(config.data.clients))
        self.curator = UNITS[config.privacy.unit].curator(self)
        """The privacy unit's half on the servers, through which methods train and count."""
        self.left_out: Counter[int] = Counter()
        """For each client, the rounds in which its update could not be used."""
        self.late: Counter[int] = Counter()
        """For each client, the uploads that came after their round had closed."""
        self._server = server
        self._aggregation = AGGREGATIONS[config.aggregation]
        self._arrivals = Arrivals(server, census.training, self.late)
        self._report = report
        self._started = time.perf_counter()
        self._absent: defaultdict[Members, set[int]] = defaultdict(set)
        self._done, self._expected = 0, config.rounds * len(self.clients)

    @property
    def seconds(self) -> float:
        """Since every client was ready."""
        return time.perf_counter() - self._started

    def seed(self, *labels: object) -> int:
        return derive_seed(self.config.seed, *labels)

    def ask(self, call: partial[Any], members: Members) -> list[Any]:
        """Each member's answer, in the clear: arrays, or anything that JSON can hold."""
        request(self._server, members, call, reply="answer")
        answers = [self._server.receive(member) for member in members]
        return [answer.arrays or answer.header["answer"] for answer in answers]

    def means(
        self,
        allowance: str,
        calls: Mapping[Members, partial[Contribution]],
        plans: Mapping[Members, MeanPlan],
        by_records: bool = False,
        rows: RowQuorum | None = None,
    ) -> dict[Members, Arrays]:
        """Each cluster's secure mean of what its members' guards admit.

        All the clusters are asked before any is waited for, so that they work at the same time.
        """
        for members, call in calls.items():
            terms = {"plan": asdict(plans[members]), "by_records": by_records}
            request(self._server, members, call, reply="mean", allowance=allowance, **terms)
        means = {}
        for members in calls:
            mean = self._aggregation.mean(self._server, plans[members], members, rows)
            self._leave_out(members, mean.left_out)
            means[members] = mean.values
        return means

    def derived_sums(
        self,
        name: str,
        call: partial[Contribution],
        members: Members,
        bound: float = 1.0,
        rows: RowQuorum | None = None,
    ) -> Arrays:
        """A multiple of the sums, with no noise. Under privacy the values must be `Derived`."""
        plan = MeanPlan(bound, len(members), resolution=bound * 2.0**-20, quorum=QUORUM)
        size = len(members)
        means = self.means(name, {members: call}, {members: plan}, rows=rows)[members]
        return {key: size * values for key, values in means.items()}

    def at_first_server(self, compute: Callable[[], Arrays]) -> Arrays:
        """Something to send to clients, which only server 0 does. Server 1 gets nothing."""
        return {} if self._server.party else compute()

    def exact_sums(self, call: partial[Any], members: Members, reply: str = "mean") -> list[int]:
        """The sums of the members' counts, with no noise. A guard under privacy refuses them."""
        size = len(members)
        plan = MeanPlan(bound=MAX_RECORDS, clients=size, resolution=0.1 / size, quorum=QUORUM)
        terms = {"plan": asdict(plan), "by_records": False}
        request(self._server, members, call, reply=reply, allowance="exact", **terms)
        mean = self._aggregation.mean(self._server, plan, members)
        if mean.left_out:
            raise RunError(f"Client {mean.left_out[0]} counted past the limit of {MAX_RECORDS:,}.")
        return [round(value * size) for value in mean.values["counts"].tolist()]

    def gather(self, call: partial[NDArray[np.float64]], members: Members) -> Rows:
        """The members' vectors, of at most unit length, as the rows of a matrix."""
        request(self._server, members, call, reply="row")
        return self._aggregation.rows(self._server, members)

    def average_first(self, needed: int, call: partial[Weights]) -> Weights:
        """The mean of the first models to reach server 0, in the clear. Server 1 gets nothing.

        Slower clients go on working: call `wait_for_late` before asking anything else of them.
        """
        if self._server.party:
            return {}
        mean = self._arrivals.average(needed, call)
        self._leave_out(self.clients, mean.left_out)
        return mean.values

    def wait_for_late(self) -> None:
        self._arrivals.drain()

    def announce(self, decision: bool) -> bool:
        """Server 0's decision, on both servers."""
        return self._aggregation.announce(self._server, decision)

    def validation_records(self, members: Members) -> int:
        return sum(self.census.validation[member] for member in members)

    def accuracy(self, allowance: str, members: Members, model: Start | None) -> float | None:
        """On the members' validation records, if the privacy unit lets it be measured."""
        if not self.curator.validates:
            return None
        [correct] = self.curator.count(allowance, partial(validate, model=model), members).values
        return min(max(correct / self.validation_records(members), 0.0), 1.0)

    def checkpoint(self, members: Members, number: int, model: Start | None) -> float | None:
        """`accuracy`, after some rounds of a final training and always after the last."""
        rounds = self.config.rounds
        due = (rounds - number) % -(-rounds // CHECKPOINTS) == 0
        return self.accuracy("progress", members, model) if due else None

    def expect(self, rounds: int, clusters: list[Members]) -> None:
        """Announce work besides the final training, for the estimate of the time remaining."""
        self._expected += rounds * sum(map(len, clusters))

    def end_round(
        self, role: str, members: Members, number: int, accuracy: float | None = None
    ) -> None:
        self._done += len(members)
        absent = tuple(sorted(self._absent.pop(members, ())))
        self._report(
            Round(role, members, number, accuracy, absent, self.seconds, self._done, self._expected)
        )

    def _leave_out(self, members: Members, absent: Members) -> None:
        self._absent[members].update(absent)
        self.left_out.update(absent)


@task
def validate(learner: Learner, *, model: Start | None) -> Contribution:
    return learner.guard.tally(learner.correct(model, "validation")[:, None])
