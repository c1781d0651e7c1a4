"""The clients as a method sees them from the servers: ask for a task, get only its aggregate."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from secfl.config.section import CHECKPOINTS
from secfl.config.settings import Config
from secfl.federation.aggregation import AGGREGATIONS, Rows, add_up
from secfl.federation.attendance import Attendance
from secfl.federation.calls import Call, Calls, answers_of
from secfl.federation.journal import Journal
from secfl.federation.means import Average, Sum
from secfl.federation.openings import Recorder
from secfl.federation.sampling import invited
from secfl.parties import Message, RowQuorum
from secfl.privacy.interface import Contribution
from secfl.privacy.sums import pay_again
from secfl.privacy.units import UNITS
from secfl.protocols import MeanPlan, QuorumError
from secfl.run.enrolment import Census
from secfl.seeds import derive_seed
from secfl.tasks import Arrays, Members, Reply, Start, Weights, as_weights, task

if TYPE_CHECKING:
    from secfl.learning.learner import Learner

T = TypeVar("T")


class Federation:
    """Both servers hold one and make the same calls. `secfl.run.worker` is the other end.

    A client that is late or gone is left out, so a result says whom it covers.
    """

    def __init__(
        self, calls: Calls, config: Config, census: Census, journal: Journal, recorder: Recorder
    ) -> None:
        self.config, self.census = config, census
        self.clients: Members = tuple(range(config.data.clients))
        self.curator = UNITS[config.privacy.unit].curator(self)
        """The privacy unit's half on the servers, through which methods train and count."""
        self._calls, self._journal, self._recorder = calls, journal, recorder
        self._server, self._aggregation = calls.server, AGGREGATIONS[config.aggregation]
        self.rounds = journal.rounds
        self._attendance = Attendance(calls, config)
        self.expect(config.rounds, [self.clients])

    @property
    def gone(self) -> dict[int, str]:
        """The clients whose link to this server has ended, and why."""
        return self._server.gone

    def seed(self, *labels: object) -> int:
        return derive_seed(self.config.seed, *labels)

    def invite(self, role: str, members: Members, number: int) -> Members:
        """The members that this round samples."""
        return invited(self.config, role, members, number)

    def announce(self, decision: bool) -> bool:
        """Server 0's decision, on both servers."""
        return self._calls.announce(decision)

    def at_first_server(self, compute: Callable[[], Arrays]) -> Arrays:
        """Something to send to clients, which only server 0 does. Server 1 gets nothing."""
        return {} if self._server.party else compute()

    def once(self, name: tuple[str, Members], kind: Any, step: Callable[[], T], releases: int) -> T:
        """A step in which some members make so many releases of one allowance. A resumed run
        recalls its result, or if a crash cut it short, pays for it again out of what is left."""

        def pay() -> None:
            if releases and self.config.privacy.is_on:
                self.ask(partial(pay_again, allowance=name[0], releases=releases), name[1])

        return self._journal.once(name, kind, step, before_repeat=pay)

    # Asking clients.

    def ask(self, call: partial[Any], members: Members, kind: Any = None) -> dict[int, Any]:
        """The members' answers, in the clear: arrays, or anything that JSON can hold.

        With a `kind`, they are JSON, and one that is not of that type is left out.
        """
        replies = self._calls.collect(self._send(call, members, 1, reply="answer"))
        answers = answers_of(replies, kind)
        self._attendance.note(members, tuple(answers))
        if told := {client: answer for client, answer in answers.items() if answer is not None}:
            arrays = replies[min(told)].arrays or {"": np.empty(())}
            self._recorder.note("answer", call.func.__name__, tuple(told), arrays)
        return answers

    def hand_out(self, call: partial[None], members: Members, patiently: bool = True) -> Members:
        """Have the members run `call`, which returns nothing, and say who has.

        It reaches the late too, so that none can take a later task without it.
        """
        members = self._calls.enrolled(members)
        self._recorder.note_request(call, members)
        request = self._calls.send(members, call, "done")
        return tuple(self._calls.collect(request.patient() if patiently else request))

    def ask_one(self, call: partial[Any], members: Members) -> Any:
        """The answer of the first member that gives one."""
        for member in self._calls.present(members, 1):
            if answers := self.ask(call, (member,)):
                return answers[member]
        raise self._attendance.too_few(members)

    def means(self, sums: Sequence[Sum], reply: Reply = "mean") -> list[Average | None]:
        """Each secure mean of what the members' guards admit; None where too few contributed.

        All are asked for before any is waited for, so that clusters work at the same time.
        """
        quorum, calls = self.config.quorum, []
        sums = [terms._replace(plan=replace(terms.plan, quorum=quorum)) for terms in sums]
        for name, call, members, plan, weights, _ in sums:
            terms = {"allowance": name, "plan": plan.terms, "weighted": bool(weights)}
            calls.append(self._send(call, members, quorum, reply, **terms))
        return list(map(self._mean, calls, sums))

    def derived_sums(
        self,
        name: str,
        call: partial[Contribution],
        members: Members,
        bound: float = 1.0,
        rows: RowQuorum | None = None,
    ) -> Arrays | None:
        """Sums with no noise, within 2⁻²⁰·`bound` a client. Under privacy, only of `Derived`."""
        plan = MeanPlan(bound, len(members), resolution=bound * 2.0**-20)
        [average] = self.means([Sum(name, call, members, plan, rows=rows)])
        return average.sums if average else None

    def gather(self, call: partial[NDArray[np.float64]], members: Members) -> tuple[Rows, Members]:
        """The members' vectors, of at most unit length, as rows of a matrix; and whose they are."""
        request = self._send(call, members, len(members), reply="row")
        rows, present = self._aggregation.rows(self._server, request)
        self._attendance.note(members, present)
        if rows is None or len(present) < self.config.quorum:
            raise self._attendance.too_few(members)
        if isinstance(rows, np.ndarray):
            self._recorder.note("upload", call.func.__name__, present, {"row": rows[0]})
        return rows, present

    def average_first(self, needed: int, call: partial[Weights], members: Members) -> Weights:
        """The mean of the first models to reach server 0, in the clear, weighted by records.

        Server 1 gets nothing, and nor does server 0 if too few came.
        """
        request = self._send(call, members, self.config.quorum, reply="upload")
        sums, total, counted = Arrays(), 0, Members()
        if self._server.party == 0:
            asked, number, deadline = request
            uploads = self._server.arrivals(asked, round=number, deadline=deadline)
            sums, total, counted = add_up(filter(_is_model, uploads), self.census.training, needed)
            self._recorder.note("upload", call.func.__name__, counted, sums)
        counted = tuple(self._calls.tell_json(counted))
        self._attendance.note(members, counted)
        if len(counted) < self.config.quorum:
            self._attendance.note(members, None)
            return {}
        return as_weights({name: values / total for name, values in sums.items()})

    def wait_for(self, members: Members) -> None:
        """Give those who are late one more deadline to catch up."""
        self._calls.present(members, len(members))

    # Measuring and reporting.

    def accuracy(self, allowance: str, members: Members, model: Start | None) -> float | None:
        """On the members' validation records, if the privacy unit lets it be measured."""
        counts = self.curator.count(allowance, partial(validate, model=model), members)
        return min(max(counts.values[0] / counts.records, 0.0), 1.0) if counts else None

    def measure_progress(self, members: Members, number: int, model: Start | None) -> float | None:
        """`accuracy`, after some rounds of a final training and always after the last."""
        rounds = self.config.rounds
        if (rounds - number) % math.ceil(rounds / CHECKPOINTS):
            return None
        self._journal.account("final")
        accuracy = self.accuracy("progress", members, model)
        self._journal.account("progress")
        return accuracy

    def expect(self, rounds: int, clusters: list[Members]) -> None:
        """Announce work besides the final training, for the estimate of the time remaining."""
        self._journal.expected += rounds * sum(map(len, clusters))

    def end_round(
        self, role: str, members: Members, number: int, accuracy: float | None = None
    ) -> None:
        self._recorder.catch_up()
        absences = self._attendance.close_round(members)
        self._journal.report(role, members, number, accuracy, *absences)

    def too_few(self, members: Members) -> Exception:
        """The error for a step that cannot do without a quorum."""
        return self._attendance.too_few(members)

    def _send(
        self, call: partial[Any], members: Members, enough: int, reply: Reply, **terms: Any
    ) -> Call:
        present = self._calls.present(members, enough)
        if len(present) < min(enough, self.config.quorum):
            present = ()  # too few to be of use, so they need not pay
        self._recorder.note_request(call, present)
        return self._calls.send(present, call, reply, **terms)

    def _mean(self, call: Call, terms: Sum) -> Average | None:
        try:
            average = self._aggregation.mean(self._server, call, terms)
        except QuorumError:
            self._attendance.note(terms.members, None)
            return None
        self._attendance.note(terms.members, average.clients)
        self._recorder.note("sum", terms.name, average.clients, average.values, terms.plan.noise)
        return average


def _is_model(upload: tuple[int, Message]) -> bool:
    arrays = upload[1].arrays.values()
    return all(values.dtype == np.float32 and np.isfinite(values).all() for values in arrays)


@task
def validate(learner: Learner, *, model: Start | None) -> Contribution:
    return learner.guard.tally(learner.correct(model, "validation")[:, None])
