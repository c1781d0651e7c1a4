"""What a computation costs, as data."""

from collections import defaultdict
from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    """Rounds between the servers, and the payload bytes that each party sends."""

    rounds: int = 0
    server0: int = 0
    server1: int = 0
    dealer: int = 0

    @property
    def bytes(self) -> int:
        return self.server0 + self.server1 + self.dealer

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.rounds + other.rounds,
            self.server0 + other.server0,
            self.server1 + other.server1,
            self.dealer + other.dealer,
        )

    def __mul__(self, times: int) -> "Cost":
        return Cost(*(times * count for count in vars(self).values()))

    def __sub__(self, other: "Cost") -> "Cost":
        return self + other * -1


class Meter:
    """Adds up costs under the name of the operation in progress."""

    def __init__(self) -> None:
        self.operation = "setup"
        self._counts: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0, 0, 0])

    def round(self) -> None:
        self._counts[self.operation][0] += 1

    def sent(self, server: int, size: int) -> None:
        self._counts[self.operation][1 + server] += size

    def dealt(self, size: int, operation: str | None = None) -> None:
        self._counts[operation or self.operation][3] += size

    def costs(self) -> dict[str, Cost]:
        return {name: Cost(*counts) for name, counts in self._counts.items() if any(counts)}
