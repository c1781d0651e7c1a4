"""What a method hands back, and what it reports on the way."""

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
    seconds: float
    done: int
    """Rounds so far, each counted once for every client in it."""
    expected: int
    """The same count for the whole run, as far as it is known."""
