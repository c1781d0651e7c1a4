"""Finished runs as pages. Drawing loads matplotlib, so `page` is imported only when needed."""

from pathlib import Path

from secfl.disk import storage
from secfl.disk.run_folder import RunFolder

PAGE = "report.html"


def write_report(folder: RunFolder) -> Path:
    """Write a finished run's page into its folder."""
    from secfl.report.page import as_page
    from secfl.report.reading import read_run

    path = folder.path / PAGE
    storage.replace(path, as_page([read_run(folder)]).encode())
    return path
