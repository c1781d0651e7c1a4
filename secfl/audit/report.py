"""What an audit found, as data. The terminal, the JSON file and the page all show this."""

from dataclasses import dataclass, field
from decimal import ROUND_UP, Context
from typing import Literal

Status = Literal["passed", "failed", "not run"]
Cell = str | int | float

FORMAT = 1
CAVEAT = (
    "Tests are evidence, not proof. They can find a fault, and cannot rule one out. The guarantees"
    " rest on the security arguments, and hold only for two servers that follow the protocol and"
    " a dealer who colludes with neither."
)


@dataclass(frozen=True)
class Row:
    """One case of a check. The first cell names it."""

    cells: dict[str, Cell]
    ok: bool = True

    @property
    def name(self) -> str:
        return str(next(iter(self.cells.values())))


@dataclass(frozen=True)
class Series:
    label: str
    x: list[float] | list[str]
    y: list[float]
    style: Literal["line", "points", "limit"] = "line"


@dataclass(frozen=True)
class Plot:
    caption: str
    x_label: str
    y_label: str
    series: list[Series]
    logarithmic: bool = False


@dataclass(frozen=True)
class Check:
    name: str
    #: What is tested, and how.
    method: str
    #: The result in a line.
    finding: str
    #: With none, the check was not run, and `finding` says why.
    rows: list[Row]
    #: The most likely that chance alone fails this check for right code.
    false_alarm: float = 0.0
    plots: list[Plot] = field(default_factory=list)
    #: Whether the rows are the point, so that they are shown even when they pass.
    listed: bool = False

    @property
    def failures(self) -> list[Row]:
        return [row for row in self.rows if not row.ok]

    @property
    def status(self) -> Status:
        return "failed" if self.failures else "passed" if self.rows else "not run"

    @property
    def summary(self) -> str:
        if not (failures := self.failures):
            return self.finding
        named = "; ".join(row.name for row in failures[:3]) + ("; …" if len(failures) > 3 else "")
        return f"{len(failures)} of {len(self.rows)} failed: {named}"


@dataclass(frozen=True)
class Report:
    subject: str
    checks: list[Check]
    #: What was audited, and how to do it again.
    facts: dict[str, Cell]

    @property
    def status(self) -> Literal["passed", "failed", "incomplete"]:
        if self._named("failed"):
            return "failed"
        return "incomplete" if self._named("not run") else "passed"

    @property
    def false_alarm(self) -> float:
        return sum(check.false_alarm for check in self.checks)

    @property
    def odds(self) -> str:
        """`false_alarm`, rounded up to one digit."""
        return f"{Context(prec=1, rounding=ROUND_UP).create_decimal(self.false_alarm):e}"

    @property
    def verdict(self) -> str:
        passed, failed, not_run = map(self._named, ("passed", "failed", "not run"))
        parts = [f"Failed: {', '.join(failed)}." if failed else f"{self.status.capitalize()}:"]
        parts += [f"{len(passed)} of {len(self.checks)} checks passed."]
        parts += [f"Not run: {', '.join(not_run)}."] if not_run else []
        return " ".join(parts)

    def _named(self, status: str) -> list[str]:
        return [check.name for check in self.checks if check.status == status]


def as_text(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.4g}"
    return f"{cell:,}" if isinstance(cell, int) else cell
