"""What a method hands back, and what it reports on the way."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field

from secfl.tasks import Members, Start


@dataclass(frozen=True)
class Cluster:
    """Clients and the model that serves them; None where each has kept a model of its own."""

    members: Members
    model: Start | None


@dataclass(frozen=True)
class Gain:
    """One model's accuracy less another's on the same records, with its standard error."""

    mean: float = 0.0
    error: float = 0.0


@dataclass(frozen=True)
class Node:
    """A cluster that a search tried, scored on its members' validation records."""

    members: Members
    accuracy: float
    on_parent: Gain = Gain()
    on_sibling: Gain = Gain()
    children: list["Node"] = field(default_factory=list)
    stopped: str | None = None
    """Why the search went no further here."""


@dataclass(frozen=True)
class Outcome:
    clusters: list[Cluster]
    tree: Node | None = None
    converged: int | None = None
    """The round after which training stopped because the model had converged."""
    unplaced: Members = ()
    """Clients that missed a split, and were put on its larger side."""


@dataclass(frozen=True)
class Phase:
    """The cost of one kind of step."""

    seconds: float = 0.0
    uploaded: int = 0
    downloaded: int = 0
    servers: int = 0
    """Bytes among the servers and the dealer."""
    server_rounds: int = 0
    requests: int = 0
    """Round trips to clients."""

    def __add__(self, other: "Phase") -> "Phase":
        return Phase(*map(operator.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: "Phase") -> "Phase":
        return Phase(*map(operator.sub, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Round:
    """One line of metrics.jsonl."""

    role: str
    """`final` for the training whose model is served; a method names its other rounds."""
    clients: Members
    round: int
    accuracy: float | None
    """On the clients' validation records, where it was measured."""
    left_out: Members
    """Those whose values were not finite, or were beyond their bound."""
    late: Members
    """Those who were invited, but late or gone."""
    seconds: float
    done: int
    """Rounds so far, each counted once for every client in it."""
    expected: int
    """The same count for the whole run, as far as it is known."""


Watch = Callable[[Round], None]
