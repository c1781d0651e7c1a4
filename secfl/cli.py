"""The `secfl` command."""

import gc
import os
import sys

import typer

from secfl.commands.audit import audit
from secfl.commands.keys import keys
from secfl.commands.party import party
from secfl.commands.predict import predict
from secfl.commands.ranks import is_rank, local_rank
from secfl.commands.report import report
from secfl.commands.train import train
from secfl.run.rank import ONE_THREAD

app = typer.Typer(
    help="Private federated learning on two servers, over MPI or TLS.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, which may be secrets
    rich_markup_mode=None,
)
app.command()(train)
app.command()(report)
app.command()(predict)
app.command()(audit)
app.command()(party)
app.command()(keys)


def main() -> None:
    # Before NumPy loads: ranks already fill the cores between them.
    os.environ.update(ONE_THREAD | os.environ)
    try:
        app(prog_name="secfl")
    except Exception as error:
        from secfl.errors import printable
        from secfl.protocols import SecflError

        if not isinstance(error, SecflError):
            raise
        if is_rank():  # the ranks on one machine read the same files, and meet the same error
            from secfl.parties.mpi_world import leave_unless_first

            leave_unless_first(local_rank())
        sys.exit(f"secfl: {printable(str(error))}")
    finally:
        gc.freeze()  # searching for garbage at exit would take a tenth of a second
