"""What can be audited. Each subject gives a report that says which code it is about."""

import hashlib
import platform
import time
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from secfl import parties, protocols
from secfl.audit.harness import Bench, Runner, in_process
from secfl.audit.report import Cell, Check, Report
from secfl.protocols import FixedPoint


def audit_secfl(run: Runner, seed: int, quick: bool, announce: Callable[[str], None]) -> Report:
    from secfl.audit.suite import run_suite

    facts: dict[str, Cell] = {
        "Depth": "quick" if quick else "full",
        "Parties": "one process" if run is in_process else "three MPI ranks, on encrypted links",
        "Seed": seed,
    }
    return _report("secfl", lambda: run_suite(Bench(run, seed, quick), announce), facts)


def audit_named_program(target: str, codec: FixedPoint) -> Report:
    from secfl.audit.program_report import check_program

    ring = f"{codec.ring_bits} bits, of which {codec.fraction_bits} are fraction bits"
    return _report(target, lambda: check_program(target, codec), {"Ring": ring})


def audit_run(path: Path, trust_method: bool) -> Report:
    from secfl.audit.run import check_run
    from secfl.audit.run_record import read_record

    record = read_record(path, trust_method)
    facts: dict[str, Cell] = {"Method": record.config.method, "Clients": record.config.data.clients}
    return _report(f"the run in {path}", lambda: check_run(record), facts)


def _report(subject: str, work: Callable[[], list[Check]], facts: dict[str, Cell]) -> Report:
    start = time.monotonic()
    checks = work()
    libraries = (f"{name} {version(name)}" for name in ("numpy", "numba", "cryptography"))
    return Report(
        subject,
        checks,
        {
            **facts,
            "Date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            "Seconds": round(time.monotonic() - start, 1),
            "Version": f"secfl {version('secfl')}",
            "Source SHA-256": _digest(),
            "Platform": f"Python {platform.python_version()} on {platform.system()}"
            f" {platform.machine()}; {', '.join(libraries)}",
        },
    )


def _digest() -> str:
    """The same for a checkout and for the wheel that is built from it."""
    package = Path(__file__).parents[1]
    files = {path.relative_to(package).as_posix(): path for path in package.rglob("*.py")}
    for module in (protocols, parties):  # links in a checkout, which rglob does not follow
        folder = Path(module.__path__[0])
        files |= {f"{folder.name}/{path.name}": path for path in folder.glob("*.py")}
    listing = (
        f"{hashlib.sha256(files[name].read_bytes()).hexdigest()}  {name}\n"
        for name in sorted(files)
    )
    return hashlib.sha256("".join(listing).encode()).hexdigest()
