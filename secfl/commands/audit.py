"""`secfl audit`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from secfl.commands.ranks import is_rank


def audit(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[TARGET]",
            help="A run's folder, or a program as module:name or file.py:name. Default: secfl.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For audit.json and audit.html. Default: under runs/."),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Every check, on less data.")] = False,
    seed: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Repeat the inputs. Masks and noise never repeat."),
    ] = None,
    mpi: Annotated[
        bool, typer.Option("--mpi", help="Start three MPI ranks for the servers and the dealer.")
    ] = False,
    ring_bits: Annotated[
        int | None, typer.Option(metavar="N", help="For a program. Default: 64.")
    ] = None,
    fraction_bits: Annotated[
        int | None, typer.Option(metavar="N", help="For a program. Default: 20.")
    ] = None,
    trust_method: Annotated[
        bool, typer.Option("--trust-method", help="For a run: import its own method's module.")
    ] = False,
    install_crypten: Annotated[
        bool,
        typer.Option("--install-crypten", help="Install CrypTen for the cross-check, and stop."),
    ] = False,
) -> None:
    """Test that the protocols, a program or a run open only what they say.

    The audit of secfl itself also checks results and noise. It runs in one process, unless it is
    given --mpi or was started by mpirun -n 3. The exit status is 1 if a check fails.
    """
    from secfl.errors import ConfigError

    widths = {"ring_bits": ring_bits, "fraction_bits": fraction_bits}
    ring = {name: bits for name, bits in widths.items() if bits is not None}
    if target is not None and (quick or mpi or is_rank() or seed is not None):
        raise ConfigError("--quick, --seed, --mpi and mpirun are for the audit of secfl itself.")
    is_run = target is not None and os.path.isdir(target)  # noqa: PTH112 - never raises
    if trust_method and not is_run:
        raise ConfigError("--trust-method is for the audit of a run's folder.")
    if ring and (target is None or is_run):
        raise ConfigError("--ring-bits and --fraction-bits are for the audit of a program.")

    import secrets
    from contextlib import nullcontext

    from secfl.audit import folder, ranks, subjects, terminal
    from secfl.audit.children import start_ranks
    from secfl.audit.crypten.install import install
    from secfl.audit.harness import in_process
    from secfl.protocols import FixedPoint

    if install_crypten:
        install()
        return
    seed = secrets.randbelow(10**6) if seed is None else seed
    if mpi and not is_rank():
        raise typer.Exit(start_ranks(folder.prepare(out), seed, quick))

    with ranks.joined() if is_rank() else nullcontext(in_process) as run:
        if run is None:
            return
        place = out and folder.prepare(out)
        if target and is_run:
            report = subjects.audit_run(Path(target), trust_method)
        elif target is not None:
            report = subjects.audit_named_program(target, FixedPoint(**ring))
        else:
            with terminal.progress() as announce:
                report = subjects.audit_secfl(run, seed, quick, announce)
        place = place or folder.prepare(None)
        folder.save(report, place)
    terminal.show(report, str(place / folder.PAGE))
    raise typer.Exit(int(report.status == "failed"))
