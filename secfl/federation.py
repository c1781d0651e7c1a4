"""The clients as a method sees them from the servers: ask for a task, get only its aggregate."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from secfl.aggregation import AGGREGATIONS, Rows, add_up
from secfl.attendance import Attendance
from secfl.calls import Call, Calls, answers_of
from secfl.enrolment import Census
from secfl.journal import Journal
from secfl.means import Average, Sum
from secfl.openings import Audience, Kind, Opened, Recorder
from secfl.parties import Message, RowQuorum
from secfl.privacy.interface import Contribution
from secfl.privacy.sums import pay_again
from secfl.privacy.units import UNITS
from secfl.protocols import MeanPlan, QuorumError
from secfl.sampling import invited
from secfl.section import CHECKPOINTS
from secfl.seeds import derive_seed
from secfl.settings import Config
from secfl.tasks import Arrays, Members, Start, Weights, as_weights, describe, task

if TYPE_CHECKING:
    from secfl.learning.learner import Learner

T = TypeVar("T")


class Federation:
    """Both servers hold one and make the same calls. `secfl.worker` is the other end.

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
        self._secure, self._private = config.aggregation == "secure", config.privacy.unit != "none"
        self._attendance = Attendance(calls, config)
        self.expect(config.rounds, [self.clients])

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

    # Work that a resumed run does not repeat.

    def rounds(
        self,
        name: object,
        count: int,
        keep: Sequence[Arrays] = (),
        until: Callable[[], bool] = lambda: False,
    ) -> Iterator[int]:
        """Round numbers from 1. The dicts to `keep` are saved after each, and restored in place.

        Under privacy the round that a crash cut short may have been paid for, so it is skipped.
        So is one whose sum was opened: a second, with one client fewer, could be subtracted.
        """
        done = 0
        if saved := self._journal.recall(name):
            done = saved[0]
            for arrays, restored in zip(keep, saved[1], strict=True):
                arrays.update(restored)
            if (self._private or self._journal.lost_a_sum) and done < count and not until():
                done += 1
                self._journal.tally.skipped += 1
        self._journal.save(name, done, list(keep))
        while done < count and not until():
            yield (done := done + 1)
            self._journal.save(name, done, list(keep))

    def once(
        self,
        name: tuple[str, Members],
        kind: Any,
        step: Callable[[], T],
        releases: int,
    ) -> T:
        """The result of a step in which some members make so many releases of one allowance.

        If a crash cut it short it is paid for again, and all later releases get more noise.
        """
        journal, adapter = self._journal, TypeAdapter[T](kind)
        saved = journal.recall(name)
        if saved and saved[0]:
            return adapter.validate_python(saved[0][0])
        if saved and releases and self._private:
            self.ask(partial(pay_again, allowance=name[0], releases=releases), name[1])
        journal.save(name, [])
        result = step()
        journal.account(name[0])
        journal.save(name, [adapter.dump_python(result, mode="json")])
        return result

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
            self._note("answer", call.func.__name__, tuple(told), arrays)
        return answers

    def hand_out(self, call: partial[None], members: Members, patiently: bool = True) -> Members:
        """Have the members run `call`, which returns nothing, and say who has.

        It reaches the late too, so that none can take a later task without it.
        """
        members = tuple(member for member in members if member not in self._calls.unenrolled)
        if arrays := describe(call)[1]:
            self._note("request", call.func.__name__, members, arrays, to="clients")
        request = self._calls.send(members, call, reply="done")
        return tuple(self._calls.collect(request.patient() if patiently else request))

    def ask_one(self, call: partial[Any], members: Members) -> Any:
        """The answer of the first member that gives one."""
        for member in self._calls.present(members, 1):
            if answers := self.ask(call, (member,)):
                return answers[member]
        raise self._attendance.too_few(members)

    def means(self, sums: Sequence[Sum], reply: str = "mean") -> list[Average | None]:
        """Each secure mean of what the members' guards admit; None where too few contributed.

        All are asked for before any is waited for, so that clusters work at the same time.
        """
        quorum = self.config.quorum
        sums = [replace(terms, plan=replace(terms.plan, quorum=quorum)) for terms in sums]
        calls = []
        for terms in sums:
            how = {
                "allowance": terms.name,
                "plan": terms.plan.terms,
                "weighted": bool(terms.weights),
            }
            calls.append(self._send(terms.task, terms.members, quorum, reply=reply, **how))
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
            self._note("upload", call.func.__name__, present, {"row": rows[0]})
        return rows, present

    def average_first(self, needed: int, call: partial[Weights], members: Members) -> Weights:
        """The mean of the first models to reach server 0, in the clear, weighted by records.

        Server 1 gets nothing, and nor does server 0 if too few came.
        """
        request = self._send(call, members, self.config.quorum, reply="upload")
        sums, total, counted = Arrays(), 0, Members()
        if self._server.party == 0:
            asked, number, deadline = request
            uploads = filter(
                _is_model, self._server.arrivals(asked, round=number, deadline=deadline)
            )
            sums, total, counted = add_up(uploads, dict(enumerate(self.census.training)), needed)
            self._note("upload", call.func.__name__, counted, sums, to="server 0")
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

    def checkpoint(self, members: Members, number: int, model: Start | None) -> float | None:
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
        self._journal.report(
            role, members, number, accuracy, *self._attendance.close_round(members)
        )

    def too_few(self, members: Members) -> Exception:
        """The error for a step that cannot do without a quorum."""
        return self._attendance.too_few(members)

    def _send(self, call: partial[Any], members: Members, enough: int, **terms: object) -> Call:
        present = self._calls.present(members, enough)
        if arrays := describe(call)[1]:
            self._note("request", call.func.__name__, present, arrays, to="clients")
        # Too few to be of use are not asked, so that they do not pay.
        return self._calls.send(
            present if len(present) >= min(enough, self.config.quorum) else (), call, **terms
        )

    def _mean(self, call: Call, terms: Sum) -> Average | None:
        try:
            average = self._aggregation.mean(self._server, call, terms)
        except QuorumError:
            self._attendance.note(terms.members, None)
            return None
        self._attendance.note(terms.members, average.clients)
        kind: Kind = "sum" if self._secure else "upload"
        self._note(kind, terms.name, average.clients, average.values, terms.plan.noise)
        return average

    def _note(
        self,
        kind: Kind,
        name: str,
        clients: Members,
        arrays: Arrays,
        noise: float = 0.0,
        to: Audience | None = None,
    ) -> None:
        audience = to or ("servers" if self._secure else "server 0")
        shapes = {key: values.shape for key, values in arrays.items()}
        self._recorder.note(Opened(kind, name, audience, clients, shapes, noise))


def _is_model(upload: tuple[int, Message]) -> bool:
    arrays = upload[1].arrays.values()
    return all(values.dtype == np.float32 and np.isfinite(values).all() for values in arrays)


@task
def validate(learner: Learner, *, model: Start | None) -> Contribution:
    return learner.guard.tally(learner.correct(model, "validation")[:, None])
