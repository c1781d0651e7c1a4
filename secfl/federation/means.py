"""A mean as the servers ask for it, and as they get it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from secfl.protocols import MeanPlan
from secfl.tasks import Arrays, Members

if TYPE_CHECKING:
    from secfl.parties import RowQuorum


class Sum(NamedTuple):
    """A weighted mean for the servers to ask of some clients."""

    name: str
    """What is released: under privacy, the allowance that pays for it."""
    task: partial[Any]
    members: Members
    plan: MeanPlan
    weights: Sequence[int] | None = None
    """By client number."""
    rows: RowQuorum | None = None


@dataclass(frozen=True)
class Average:
    values: Arrays
    clients: Members
    """Those who were counted."""

    @property
    def sums(self) -> Arrays:
        """Where the weights were equal."""
        return {name: values * len(self.clients) for name, values in self.values.items()}
