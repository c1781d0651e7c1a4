"""The arguments with which every command that runs an experiment reads its settings."""

from pathlib import Path
from typing import Annotated

import typer

SettingsFile = Annotated[
    Path | None, typer.Argument(metavar="FILE.toml", help="The experiment's settings.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one setting, as in rounds=20."),
]
