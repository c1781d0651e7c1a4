"""`secfl report`."""

from pathlib import Path
from typing import Annotated

import typer

_MAX_RUNS = 100


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Finished runs.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.html",
            help="The page. Default: DIR/report.html for one run, comparison.html for several.",
        ),
    ] = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save the plots here, as PDF files.")
    ] = None,
) -> None:
    """Compare finished runs in a table and on a page, or write one run's page again."""
    from secfl.disk import storage
    from secfl.disk.run_folder import RunFolder
    from secfl.errors import RunError, printable
    from secfl.report import PAGE
    from secfl.report.display import show_comparison, show_lines
    from secfl.report.reading import read_run

    if len(folders) > _MAX_RUNS:
        raise RunError(f"A report compares at most {_MAX_RUNS} runs, and {len(folders)} are named.")
    if out and out.suffix.lower() == ".pdf":
        raise RunError("The report is an HTML page. For its plots as PDF files, use --figures.")
    # As in runs/*, which also holds audits and runs that were stopped.
    if len(skipped := [path for path in folders if RunFolder(path).is_unfinished()]) < len(folders):
        show_lines(("Skipped", f"{printable(str(path))}: not a finished run") for path in skipped)
        folders = [path for path in folders if path not in skipped]
    names_clash = len({path.name for path in folders}) < len(folders)
    runs = [read_run(RunFolder(path), str(path) if names_clash else None) for path in folders]
    if out or len(runs) > 1:
        out = _spare(out or Path("comparison.html"))
    out = out or folders[0] / PAGE
    show_comparison(runs)

    from secfl.report.page import as_page, save_figures

    storage.replace(out, as_page(runs).encode())
    saved = [out, *(save_figures(runs, figures) if figures else ())]
    show_lines(("Saved", printable(str(path))) for path in saved)


def _spare(path: Path) -> Path:
    """`path`, if it is free or holds an earlier report."""
    from secfl.disk import storage
    from secfl.errors import RunError

    with storage.using(path):
        if not path.exists():
            return path
        if path.is_file():
            with path.open("rb") as file:
                if b'<style id="secfl-report">' in file.read(2**16):
                    return path
    raise RunError(f"{path} exists and is not a report. Name another file with --out.")
