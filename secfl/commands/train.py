"""`secfl train`."""

from pathlib import Path
from typing import Annotated

import typer

from secfl.commands.options import Overrides, SettingsFile
from secfl.commands.ranks import is_rank
from secfl.run.start_up import loading_for_good


def train(
    file: SettingsFile = None,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new run folder. Default: under runs/.")
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Finish the run that was stopped in DIR.")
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
    from secfl.config.loading import load_config
    from secfl.errors import ConfigError, printable

    if resume and out:
        raise ConfigError("--resume names the run's folder. Leave out --out.")
    if resume and not file:  # under mpirun, other machines may have no such folder: give the file
        from secfl.disk.run_folder import RunFolder

        file = (RunFolder(resume) if is_rank() else RunFolder.reopen(resume)).config
    config = load_config(file, overrides or ())
    if is_rank() and dry_run:
        raise ConfigError("--dry-run starts no ranks. Run it without mpirun.")
    if is_rank() and ranks is not None:
        raise ConfigError("Under mpirun, its -n sets the number of ranks. Leave out --ranks.")
    if dry_run:
        from secfl.report.display import show_lines
        from secfl.run.launcher import count_ranks

        with loading_for_good():
            from secfl.run.dry_run import describe

        show_lines(list(describe(config, count_ranks(config.data.clients, ranks))))
        return
    from secfl.report.display import progress, show_summary

    try:
        with progress(redraw=not is_rank()) as watch:
            if is_rank():
                from secfl.run.experiment import run_rank

                folder = run_rank(config, resume or out, bool(resume), watch)
            else:
                from secfl.api import start

                folder = start(config, resume or out, bool(resume), ranks, watch)
    except KeyboardInterrupt as interrupt:
        for note in getattr(interrupt, "__notes__", ()):
            typer.echo(f"secfl: {printable(note)}", err=True)
        raise typer.Exit(130) from None
    if folder:
        show_summary(folder)
