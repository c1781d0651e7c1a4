"""`secfl train`."""

from pathlib import Path
from typing import Annotated

import typer

from secfl.commands.ranks import is_rank


def train(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE.toml", help="The experiment's settings.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change one setting, as in rounds=20."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new run folder. Default: under runs/.")
    ] = None,
    ranks: Annotated[
        int | None,
        typer.Option(metavar="N", help="Processes to start. Default: 3, and one for each client."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan and the privacy budget, and stop.")
    ] = False,
) -> None:
    """Run an experiment, and save its models and metrics.

    It starts the MPI ranks itself, unless it was started by mpirun.
    """
    from secfl.config import load_config
    from secfl.display import progress, show_lines, show_summary
    from secfl.errors import ConfigError
    from secfl.run_folder import RunFolder

    config = load_config(file, overrides or ())
    if dry_run:
        if is_rank():
            raise ConfigError("--dry-run starts no ranks. Run it without mpirun.")
        from secfl.dry_run import describe
        from secfl.launcher import count_ranks

        show_lines(list(describe(config, count_ranks(config.data.clients, ranks))))
        return
    if is_rank():
        from secfl.experiment import run_rank

        if ranks is not None:
            raise ConfigError("Under mpirun, its -n sets the number of ranks. Leave out --ranks.")
        with progress(redraw=False) as watch:
            folder = run_rank(config, lambda: RunFolder.create(out, config), watch)
    else:
        from secfl.data.partition import load_holdings
        from secfl.launcher import launch, launch_command

        load_holdings(
            config.data, config.seed, clients=()
        )  # refuse bad data before any rank starts
        command = launch_command(config.data.clients, ranks)
        folder = RunFolder.create(out, config)
        with progress(redraw=True) as watch:
            launch(command, folder, watch)
    if folder:
        show_summary(folder)
