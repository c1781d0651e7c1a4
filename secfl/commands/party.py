"""`secfl party`."""

from pathlib import Path
from typing import Annotated

import typer

from secfl.commands.options import Overrides, SettingsFile

_WAY_ON = (
    "\nTo resume the run, start every party again. Give server 0 and each client its run folder as"
    " --resume DIR, if it has made one."
)


def party(
    role: Annotated[
        str,
        typer.Argument(
            metavar="ROLE", help="server0, server1, dealer, client0, client1 and so on."
        ),
    ],
    file: SettingsFile = None,
    roster: Annotated[
        Path, typer.Option(metavar="FILE", help="Every party's entry from `secfl keys`.")
    ] = Path("roster.toml"),
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="This party's key. Default: ROLE.key.")
    ] = None,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="This party's folder. Default: under runs/.")
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="DIR", help="In place of --out, to finish a stopped run.")
    ] = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for the others to connect.")
    ] = 600,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="For a server. Default: its address in the roster."),
    ] = None,
) -> None:
    """Play one role in an experiment, over mutual TLS.

    Each party runs this on its own machine, with the same settings and roster, in any order.
    """
    import logging

    from secfl.config.loading import load_config
    from secfl.errors import ConfigError, RunError
    from secfl.parties import TlsLinks
    from secfl.parties.job import describe_error
    from secfl.parties.roster import FIRST_HOST
    from secfl.report.display import progress, show_summary
    from secfl.run.experiment import run_rank

    if out and resume:
        raise ConfigError("--resume names the folder already. Leave out --out.")
    config = load_config(file, overrides or ())
    links = TlsLinks(role, roster, key, wait=wait, listen=listen)
    if (listed := links.size - FIRST_HOST) != config.data.clients:
        raise ConfigError(
            f"data.clients is {config.data.clients}, but the roster {roster} lists {listed}."
        )
    if config.data.kind != "built-in" and not config.data.own_files:
        raise ConfigError(
            "A plain data.source is one file that all clients divide. Give each its own, as in"
            ' source = "data-{client}.csv", or on its machine source = {3 = "mine.csv"}.'
        )
    _check_folder(links.rank, out, resume)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("secfl").setLevel(logging.INFO)
    try:
        with progress(redraw=False) as watch:
            folder = run_rank(config, resume or out, bool(resume), watch, links)
    except KeyboardInterrupt:
        typer.echo(f"secfl: Stopped.{_WAY_ON * links.has_started}", err=True)
        raise typer.Exit(130) from None
    except Exception as error:
        raise RunError(f"{describe_error(error)}{_WAY_ON * links.has_started}") from None
    if folder:
        show_summary(folder)
    else:
        typer.echo("The run has finished. Server 0 has its results.", err=True)


def _check_folder(rank: int, out: Path | None, resume: Path | None) -> None:
    """Before the wait for the others. A new budget is never the server's choice alone."""
    from secfl.disk.client_folder import unfinished
    from secfl.disk.run_folder import RunFolder
    from secfl.errors import RunError
    from secfl.parties.roster import FIRST_HOST

    client = rank - FIRST_HOST
    if rank == 0 and resume:
        RunFolder.reopen(resume)
    if rank == 0 and out and RunFolder(out).is_taken():
        raise RunFolder(out).taken_error()
    if client >= 0 and resume and not RunFolder(resume).client(client).is_dir():
        raise RunError(
            f"{resume} holds no ledger of client {client}. If it never began, use --out."
        )
    if client >= 0 and not (out or resume) and (stopped := unfinished(client)):
        raise RunError(
            f"{stopped[-1]} is unfinished. Give it as --resume, or choose an --out for a new run,"
            " which spends a new budget."
        )
