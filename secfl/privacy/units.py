"""The values of `privacy.unit`, each with its two halves."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from secfl.config.settings import Config
from secfl.privacy import client_level, record_level, unprotected
from secfl.privacy.interface import Curator, Guard, MeanPlanner
from secfl.privacy.ledger import Ledger

if TYPE_CHECKING:
    from secfl.federation.clients import Federation


class Unit(NamedTuple):
    curator: Callable[[Federation], Curator]
    guard: Callable[[Config, Ledger], Guard]
    mean_plan: MeanPlanner


UNITS = {
    "record": Unit(record_level.Curator, record_level.Guard, record_level.mean_plan),
    "client": Unit(client_level.Curator, client_level.Guard, client_level.mean_plan),
    "none": Unit(unprotected.Curator, unprotected.Guard, unprotected.mean_plan),
}
