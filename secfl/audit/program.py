"""Auditing a user's program: its costs, what it opens, and whether what it assumes is true."""

import inspect
import threading
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from secfl.protocols import Cost, FixedPoint, Opening, Session, simulate
from secfl.protocols.ring import BLOCK, Ring, to_signed
from secfl.protocols.session import DEFAULT_CODEC
from secfl.protocols.simulation import TIMEOUT
from secfl.protocols.value import enclose

Program = Callable[[Session], object]


@dataclass(frozen=True)
class Assumption:
    """A range that one line of a program takes on trust, and the real values that it met."""

    place: str
    operation: str
    assumed: tuple[float, float]
    values: int = 0
    outside: int = 0
    smallest: float = np.inf
    largest: float = -np.inf


@dataclass(frozen=True)
class Findings:
    costs: dict[str, Cost]
    #: What each line of the program opened, and how many times.
    openings_at: dict[tuple[str, Opening], int]
    assumptions: list[Assumption]
    #: What the program raised.
    error: BaseException | None

    @property
    def cost(self) -> Cost:
        return sum(self.costs.values(), Cost())

    @property
    def openings(self) -> dict[Opening, int]:
        counts: Counter[Opening] = Counter()
        for (_, opening), times in self.openings_at.items():
            counts[opening] += times
        return dict(counts)


def audit_program(
    program: Program,
    *,
    opens: Collection[Opening] | None = None,
    codec: FixedPoint = DEFAULT_CODEC,
    block: int = BLOCK,
    timeout: float = TIMEOUT,
) -> Findings:
    """For a test: simulate a program, and raise `AssertionError` if a range it assumes is false.

    With `opens`, an opening that is not among them fails too.
    """
    __tracebackhide__ = True
    findings = examine(program, codec, block, timeout)
    faults = [
        f"{a.place}: {a.operation} takes values to lie in {as_range(*a.assumed)}, but {a.outside:,}"
        f" of {a.values:,} do not. They span {as_range(a.smallest, a.largest)}."
        for a in findings.assumptions
        if a.outside
    ]
    faults += [
        f"{place}: {opening} is not among those allowed."
        for place, opening in findings.openings_at
        if opens is not None and opening not in opens
    ]
    if faults:
        raise AssertionError("\n".join(faults)) from findings.error
    if findings.error:
        raise findings.error
    return findings


def examine(program: Program, codec: FixedPoint, block: int, timeout: float) -> Findings:
    """A program that raises is reported as far as it got: a false assumption may be the cause."""
    referee, sessions, error = _Referee(codec.ring_bits), {}, None

    def watched(mpc: Session) -> None:
        sessions[mpc.party], mpc.core.watcher = mpc, _Watcher(referee, mpc.party)
        program(mpc)

    try:
        simulate(watched, codec=codec, block=block, timeout=timeout)
    except (Exception, SystemExit) as raised:
        error = raised
    costs = sessions[0].costs if 0 in sessions else {}
    return Findings(costs, dict(referee.openings), [*referee.assumptions.values()], error)


class _Referee:
    """Is given both servers' shares, as nobody is outside a simulation."""

    def __init__(self, bits: int) -> None:
        self.openings: Counter[tuple[str, Opening]] = Counter()
        self.assumptions: dict[Assumption, Assumption] = {}
        self._bits, self._lock = bits, threading.Lock()
        self._waiting: dict[int, tuple[Assumption, Ring]] = {}

    def meet(self, number: int, claim: Assumption, share: Ring, scale: int) -> None:
        with self._lock:
            if number not in self._waiting:
                self._waiting[number] = claim, share
                return
            other_claim, other = self._waiting.pop(number)
            if (other_claim.assumed, other.shape) != (claim.assumed, share.shape):
                return  # the servers have parted, and their next message will say so
            units = to_signed(np.add(share.ravel(), other.ravel()), self._bits)
            low, high = enclose(*claim.assumed, scale)
            ends = (
                [float(end) * 2.0**-scale for end in (units.min(), units.max())]
                if units.size
                else []
            )
            so_far = self.assumptions.get(claim, claim)
            self.assumptions[claim] = replace(
                so_far,
                values=so_far.values + units.size,
                outside=so_far.outside + int(np.sum((units < low) | (units > high))),
                smallest=min([so_far.smallest, *ends]),
                largest=max([so_far.largest, *ends]),
            )


class _Watcher:
    def __init__(self, referee: _Referee, server: int) -> None:
        self._referee, self._server, self._assumed = referee, server, 0

    def opening(self, opening: Opening) -> None:
        if self._server == 0:
            self._referee.openings[_place(), opening] += 1

    def assumption(
        self, operation: str, share: Ring, interval: tuple[float, float], scale: int
    ) -> None:
        self._assumed += 1
        self._referee.meet(self._assumed, Assumption(_place(), operation, interval), share, scale)


def _place() -> str:
    """The line outside secfl that led here, and the function of secfl's that it called."""
    frame, called = inspect.currentframe(), ""
    while frame and str(frame.f_globals.get("__name__")).startswith("secfl."):
        called = frame.f_code.co_name
        frame = frame.f_back
    if frame is None:
        return called
    line = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
    return line if called in ("reveal", "assume_range", "from_share") else f"{line}, in {called}"


def as_range(low: float, high: float) -> str:
    return f"[{low:.7g}, {high:.7g}]" if low <= high else "no values"
