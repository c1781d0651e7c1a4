"""The record of what a run opened, to whom and of what shape; and what its method may open."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from secfl.config.method import method_plan
from secfl.config.settings import Config
from secfl.protocols import Opening, Session
from secfl.tasks import Arrays, Members, describe

Kind = Literal["sum", "shares", "answer", "upload", "request"]
"""A secure sum; something else that the servers opened from shares; what each client answered or
uploaded in the clear; or arrays that server 0 sent to clients."""

Audience = Literal["servers", "server 0", "server 1", "clients"]


@dataclass(frozen=True)
class Opened:
    """One line of openings.jsonl. It holds no value."""

    kind: Kind
    name: str
    to: Audience
    clients: Members
    shapes: Mapping[str, tuple[int, ...]]
    noise: float = 0.0
    """The standard deviation that each server added to a sum."""


class Recorder:
    def __init__(self, mpc: Session, config: Config, write: Callable[[Opened], None]) -> None:
        self._mpc, self._write, self._seen = mpc, write, Counter[Opening]()
        self._secure = config.aggregation == "secure"

    def note(
        self, kind: Kind, name: str, clients: Members, arrays: Arrays, noise: float = 0.0
    ) -> None:
        """Without secure aggregation, a sum is its clients' uploads, and server 1 sees nothing."""
        kind = "upload" if kind == "sum" and not self._secure else kind
        readers: Audience = "servers" if self._secure and kind != "upload" else "server 0"
        self.catch_up(in_sum=kind == "sum")
        shapes = {key: values.shape for key, values in arrays.items()}
        self._write(
            Opened(kind, name, "clients" if kind == "request" else readers, clients, shapes, noise)
        )

    def note_request(self, call: partial[Any], clients: Members) -> None:
        if arrays := describe(call)[1]:
            self.note("request", call.func.__name__, clients, arrays)

    def catch_up(self, in_sum: bool = False) -> None:
        """Whatever the session has opened meanwhile, so that a method cannot open it unrecorded."""
        now = Counter(self._mpc.openings)
        new, self._seen = list((now - self._seen).elements()), now
        if in_sum:  # its real values and its integers, which the sum's own line stands for
            means = [opening for opening in new if opening.operation == "mean"]
            for opening in means[:2]:
                new.remove(opening)
        for name, shape, to in new:
            audience: Audience = "servers" if to is None else "server 1" if to else "server 0"
            self._write(Opened("shares", name, audience, (), {"": shape}))


@dataclass(frozen=True)
class Declared:
    to: Audience
    noised: bool = False


def declared(config: Config) -> dict[tuple[Kind, str], Declared]:
    """All that the servers may learn of clients in a run with this config."""
    plan, private = method_plan(config), config.privacy.is_on
    secure = config.aggregation == "secure"
    everyone = Declared("servers" if secure else "server 0")
    noised = [name for name, allowance in plan.budget.items() if not allowance.by_client]
    sums = dict.fromkeys(noised, private) | dict.fromkeys(("test", *plan.derived), False)
    clear = in_the_clear(config)
    allowed: dict[tuple[Kind, str], Declared] = {
        ("answer", name): everyone for reply, name in clear if reply == "answer"
    }
    allowed |= {("upload", name): Declared("server 0") for name in plan.uploads}
    if secure:
        allowed |= {("sum", name): Declared("servers", noise) for name, noise in sums.items()}
        allowed |= {("shares", name): Declared(to) for name, to in plan.reveals.items()}
    else:
        allowed |= {("upload", name): everyone for name in (*sums, *plan.rows)}
    return allowed


def in_the_clear(config: Config) -> set[tuple[str, str]]:
    """The replies that do not pass a client's guard, each with the task that it may come from."""
    plan = method_plan(config)
    answers = ["introduce", "export", *plan.answers]
    answers += ["quote", "draw_weights", "releases_made"] if config.privacy.is_on else []
    answers += ["accuracy_on_test"] if config.shows_client_accuracy else []
    tasks = {
        "answer": answers,
        "upload": plan.uploads,
        "row": plan.rows,
        "test": ["scores_on_test"],
    }
    return {(reply, name) for reply, names in tasks.items() for name in names}
