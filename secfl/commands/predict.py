"""`secfl predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def predict(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A finished run's folder.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Images: CSV, TSV, NPY or IDX.")],
    client: Annotated[int, typer.Option(metavar="N", help="The client whose model answers.")],
) -> None:
    """Print a label for each image in FILE, from a client's model."""
    from secfl.predict import predict_file

    sys.stdout.writelines(f"{label}\n" for label in predict_file(run, client, file).tolist())
