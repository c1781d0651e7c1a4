"""`secfl predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from secfl.run.start_up import loading_for_good


def predict(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A finished run's folder.")],
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Records: CSV, TSV, NPY, NPZ or IDX.")
    ],
    client: Annotated[
        int | None,
        typer.Option(metavar="N", help="The client whose model answers, if there are several."),
    ] = None,
    decimal: Annotated[
        str | None,
        typer.Option(metavar="MARK", help="A table's decimal mark, if its numbers leave it open."),
    ] = None,
) -> None:
    """Print a label for each record in FILE, from a client's model."""
    from secfl.errors import printable
    from secfl.predict import predict_file

    if decimal not in (None, ".", ","):
        raise typer.BadParameter("it must be a point or a comma.", param_hint="--decimal")
    with loading_for_good():
        labels = predict_file(run, client, file, decimal)
    lines = {label: printable(" ".join(label.splitlines())) + "\n" for label in set(labels)}
    sys.stdout.writelines(map(lines.__getitem__, labels))
