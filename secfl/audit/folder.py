"""Where a report goes: audit.json for programs, and audit.html for people."""

import dataclasses
import os
import tempfile
import time
from pathlib import Path

from pydantic_core import to_json

from secfl.audit.report import CAVEAT, FORMAT, Report
from secfl.errors import RunError

JSON, PAGE = "audit.json", "audit.html"


def prepare(path: Path | None) -> Path:
    """A folder that can take a report, checked before the work is done."""
    try:
        if path is None:
            Path("runs").mkdir(exist_ok=True)
            name = time.strftime("%Y%m%d-%H%M%S-audit-")
            return Path("runs", Path(tempfile.mkdtemp(prefix=name, dir="runs")).name)
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise RunError(f"Cannot write in {path or 'runs'}: {error.strerror}.") from None
    if any(os.path.lexists(path / name) for name in (JSON, PAGE)):
        raise RunError(f"{path} holds an audit, which is never overwritten. Choose another --out.")
    return path


def save(report: Report, folder: Path) -> None:
    """The JSON comes last, so that it proves a finished audit."""
    from secfl.audit.page import as_page

    content = {
        "format": FORMAT,
        "subject": report.subject,
        "status": report.status,
        "verdict": report.verdict,
        "false_alarm": report.false_alarm,
        "caveat": CAVEAT,
        "facts": report.facts,
        "checks": [
            {"status": check.status, **dataclasses.asdict(check), "finding": check.summary}
            for check in report.checks
        ],
    }
    try:
        (folder / PAGE).write_text(as_page(report), encoding="utf-8", errors="replace")
        (folder / JSON).write_bytes(to_json(content, indent=1, inf_nan_mode="strings"))
    except OSError as error:
        raise RunError(f"Cannot write in {folder}: {error.strerror}.") from None
