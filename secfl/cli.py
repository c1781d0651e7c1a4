"""The `secfl` command. Each subcommand imports what it needs, so that help and errors are quick."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Private federated learning on two servers, over MPI.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, which may be secrets
    rich_markup_mode=None,
)

_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_LOCAL_RANK_VARIABLES = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")


@app.command()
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
        if _is_rank():
            raise ConfigError("--dry-run starts no ranks. Run it without mpirun.")
        from secfl.dry_run import describe
        from secfl.launcher import count_ranks

        show_lines(list(describe(config, count_ranks(config.data.clients, ranks))))
        return
    if _is_rank():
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


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A finished run's folder.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Images: CSV, TSV, NPY or IDX.")],
    client: Annotated[int, typer.Option(metavar="N", help="The client whose model answers.")],
) -> None:
    """Print a label for each image in FILE, from a client's model."""
    from secfl.predict import predict_file

    sys.stdout.writelines(f"{label}\n" for label in predict_file(run, client, file).tolist())


def main() -> None:
    # Before NumPy loads, and inherited by the ranks: they already fill the cores between them.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    from secfl.errors import printable
    from secfl.parties.mpi_world import leave_unless_first
    from secfl.protocols import SecflError

    try:
        app(prog_name="secfl")
    except SecflError as error:
        if _is_rank():  # the ranks on one machine read the same files, and meet the same error
            leave_unless_first(max(int(os.environ.get(name, 0)) for name in _LOCAL_RANK_VARIABLES))
        sys.exit(f"secfl: {printable(str(error))}")


def _is_rank() -> bool:
    return any(name in os.environ for name in _RANK_VARIABLES)
