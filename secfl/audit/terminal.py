"""A report on standard output, and progress on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from secfl.audit.report import CAVEAT, Check, Report, as_text
from secfl.errors import printable

_COLOURS = {"passed": "green", "failed": "red", "not run": "yellow", "incomplete": "yellow"}
_MOST_ROWS = 30
_WIDTH = 100  # where there is no terminal to ask


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda name: None
        return
    with console.status("") as status:
        yield lambda name: status.update(Text(name))


def show(report: Report, saved: str) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH
    console.print(printable(f"Audit of {report.subject}"), style="bold")
    table = _table("Check", "Result", "Finding")
    for check in report.checks:
        status = Text(check.status, _COLOURS[check.status])
        table.add_row(check.name, status, printable(check.summary))
    console.print(table)
    for check in report.checks:
        if check.listed or check.failures:
            _show_rows(console, check)
    console.print(report.verdict, style=f"bold {_COLOURS[report.status]}")
    if report.false_alarm:
        console.print(f"Chance alone fails right code with probability under {report.odds}.")
    console.print(CAVEAT)
    if "Seed" in report.facts:
        console.print(f"Repeat these inputs with --seed {report.facts['Seed']}.")
    console.print(printable(f"Saved in {saved}"), soft_wrap=True)


def _show_rows(console: Console, check: Check) -> None:
    rows = sorted(check.rows, key=lambda row: row.ok) if check.listed else check.failures
    table = _table(*rows[0].cells)
    for row in rows[:_MOST_ROWS]:
        cells = (printable(as_text(cell)) for cell in row.cells.values())
        table.add_row(*cells, style=None if row.ok else "red")
    more = f": the first {_MOST_ROWS} of {len(rows):,}" if len(rows) > _MOST_ROWS else ""
    console.print(check.name + more, style="bold")
    console.print(table)


def _table(*titles: str) -> Table:
    return Table(
        *(Column(title, overflow="fold") for title in titles), box=box.SIMPLE_HEAD, pad_edge=False
    )
