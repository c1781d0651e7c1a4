"""Loading MPI, and ending a job."""

import contextlib
import functools
import os
import re
import sys
import time
import warnings
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from secfl.protocols.errors import SecflError

#: What launchers tell their ranks: the size of the job, and the rank.
_LAUNCHERS = [("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"), ("PMI_SIZE", "PMI_RANK")]
_TIME_TO_PRINT = 0.1


@functools.cache
def load_mpi() -> ModuleType:
    try:
        with warnings.catch_warnings():  # its guess at a foreign launcher is checked below
            warnings.filterwarnings("ignore", "suspicious MPI")
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise SecflError(
            "no MPI library could be loaded. Install one with `pip install mpich`, or load your "
            "site's MPI module."
        ) from error
    for size, rank in _LAUNCHERS:
        if int(os.environ.get(size, 1)) > 1 and MPI.COMM_WORLD.size == 1:
            leave_unless_first(int(os.environ.get(rank, 0)))
            raise SecflError(
                f"the launcher started {os.environ[size]} ranks, but each is alone: this mpirun "
                f"does not belong to the {MPI.get_vendor()[0]} library that Python loaded. "
                "Use that library's own mpirun."
            )
    return MPI


def world_size() -> int:
    return int(load_mpi().COMM_WORLD.size)


def leave_unless_first(rank: int) -> None:
    """For a fault that every rank sees: only the first stays to report it."""
    if rank:
        time.sleep(10 * _TIME_TO_PRINT)  # some launchers end the job at the first failure
        raise SystemExit(1)


def abort(report: str, status: int = 1) -> NoReturn:
    """End every rank. Merely exiting would leave the others waiting for this one."""
    sys.stdout.flush()
    # A report may quote a user's text, which must not drive the terminal.
    sys.stderr.write("".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in report))
    sys.stderr.flush()
    time.sleep(_TIME_TO_PRINT)  # the launcher drops what it has not yet passed on
    unlink_shared_memory()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI's own notice would bury ours
    load_mpi().COMM_WORLD.Abort(status)
    raise SystemExit(status)


def unlink_shared_memory() -> None:
    """MPICH removes this job's segments only at a normal end. Ranks that have them keep them."""
    with contextlib.suppress(OSError):
        mapped = Path("/proc/self/maps").read_text()
        for segment in set(re.findall(r"/dev/shm/mpich_\w+$", mapped, re.MULTILINE)):
            Path(segment).unlink(missing_ok=True)
