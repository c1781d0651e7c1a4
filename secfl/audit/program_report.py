"""`secfl audit module:program`: finding the program, and its findings as checks."""

import importlib
import importlib.util
import sys
import traceback
from dataclasses import astuple
from pathlib import Path

from secfl.audit.program import Findings, Program, as_range, examine
from secfl.audit.report import Check, Row
from secfl.errors import ConfigError
from secfl.protocols import FixedPoint
from secfl.protocols.ring import BLOCK
from secfl.protocols.simulation import TIMEOUT

_PACKAGE = str(Path(__file__).parents[1])
_COST_TITLES = "Rounds", "Bytes from server 0", "From server 1", "From the dealer"


def check_program(target: str, codec: FixedPoint) -> list[Check]:
    findings = examine(load_program(target), codec, BLOCK, TIMEOUT)
    return [_ending(findings), _assumptions(findings), _openings(findings), _costs(findings)]


def load_program(target: str) -> Program:
    """From `module:name`, `file.py:name`, or `file.py` for one named `program`."""
    source, _, name = (f"{target}:program" if target.endswith(".py") else target).rpartition(":")
    if not source:
        raise ConfigError(
            f"{target} is not a run's folder. Name a program as module:name or file.py:name."
        )
    path = Path(source)
    if source.endswith(".py") and not path.is_file():
        raise ConfigError(f"There is no file {source}.")
    # As Python does for a script or a module, so that the program finds its neighbours.
    sys.path.insert(0, str(path.absolute().parent if source.endswith(".py") else Path.cwd()))
    try:
        if source.endswith(".py"):
            spec = importlib.util.spec_from_file_location("audited_program", path)
            assert spec
            assert spec.loader
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"Cannot import {source}: {_describe(error)}") from None
    program: Program | None = getattr(module, name, None)
    if not callable(program):
        raise ConfigError(
            f"{source} has no function named {name!r}. Name one, as in {source}:NAME."
        )
    return program


def _describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith((_PACKAGE, "<frozen"))]
    own = [frame for frame in own if frame.filename != importlib.__file__]
    where = f" (at {Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}"


def _ending(findings: Findings) -> Check:
    method = "Both servers and the dealer run the program in one process, on its own inputs."
    error = findings.error
    row = Row({"Outcome": _describe(error) if error else "both servers finished"}, ok=not error)
    return Check("The run", method, row.name, [row])


def _assumptions(findings: Findings) -> Check:
    method = (
        "assume_range and from_share take a range on trust, and later results are wrong if it is"
        " false. Here the two shares are added up and compared with it. That covers this run's"
        " inputs only, and the ranges found are those of its real values."
    )
    rows = [
        Row(
            {
                "Where": a.place,
                "Operation": a.operation,
                "Assumed": as_range(*a.assumed),
                "Found": as_range(a.smallest, a.largest),
                "Outside": f"{a.outside:,} of {a.values:,}",
            },
            ok=not a.outside,
        )
        for a in findings.assumptions
    ]
    if not rows:
        return Check("Assumed ranges", method, "none", [Row({"Where": "nowhere"})])
    return Check("Assumed ranges", method, f"{len(rows)} listed, and all hold", rows, listed=True)


def _openings(findings: Findings) -> Check:
    method = (
        "Every array that was opened with no mask on it, and to whom. Whether those servers may"
        " learn it is for the program's owner to judge."
    )
    rows = [
        Row(
            {
                "Where": place,
                "Operation": operation,
                "Shape": str(shape),
                "To": "both servers" if to is None else f"server {to}",
                "Times": times,
            }
        )
        for (place, (operation, shape, to)), times in findings.openings_at.items()
    ]
    if not rows:
        return Check("Openings", method, "none", [Row({"Where": "nowhere"})])
    times = sum(findings.openings_at.values())
    return Check(
        "Openings", method, f"{times:,} in all, listed for you to judge", rows, listed=True
    )


def _costs(findings: Findings) -> Check:
    method = "The rounds between the servers, and the bytes that each party sent, by operation."
    total = findings.cost
    costs = sorted(findings.costs.items(), key=lambda item: -item[1].bytes)
    rows = [
        Row({"Operation": name, **dict(zip(_COST_TITLES, astuple(cost), strict=True))})
        for name, cost in [*costs, ("in all", total)]
    ]
    return Check(
        "Costs", method, f"{total.rounds:,} rounds, {total.bytes:,} bytes", rows, listed=True
    )
