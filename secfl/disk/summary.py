"""What a finished run says of itself."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from secfl.config.settings import Model
from secfl.data.schema import Schema
from secfl.outcome import Node, Phase
from secfl.privacy.guarantee import Guarantee
from secfl.tasks import Members


@dataclass(frozen=True)
class Traffic:
    """Bytes from clients, to clients, and among the servers and the dealer."""

    uploaded: int
    downloaded: int
    servers: int


class Summary(BaseModel, frozen=True):
    """summary.json. Raise `format` when a file in the folder changes its meaning."""

    format: Literal[1] = 1
    method: str
    aggregation: str
    accuracy: float
    balanced_accuracy: float
    tested: int
    client_accuracy: dict[int, float] | None
    clusters: list[Members]
    epsilon: float | None
    privacy: Guarantee | None
    tree: Node | None
    unplaced: Members
    left_out: dict[int, int]
    late: dict[int, int]
    gone: dict[int, str]
    skipped: int
    resumed: int
    converged: int | None
    seconds: float
    traffic: Traffic
    phases: dict[str, Phase]
    model: Model
    inputs: Schema
