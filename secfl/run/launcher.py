"""Starting an experiment's ranks on this machine, and watching them to the end."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from secfl.disk.run_folder import RunFolder
from secfl.errors import RunError, printable
from secfl.outcome import Round
from secfl.parties.mpi_world import load_mpi
from secfl.parties.roster import FIRST_HOST
from secfl.run.rank import CALLERS_PATH, ONE_THREAD

_CLIENT_RANK_BYTES = 150 * 2**20
"""What a rank needs for Python and torch alone."""

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 3.0
_PR_SET_PDEATHSIG = 1


def count_ranks(clients: int, ranks: int | None) -> int:
    """One rank a client by default."""
    fewest, most = FIRST_HOST + 1, FIRST_HOST + clients
    ranks = most if ranks is None else ranks
    if not fewest <= ranks <= most:
        raise RunError(
            f"Two servers, a dealer and {clients} clients need {fewest} to {most} ranks,"
            f" not {ranks}."
        )
    return ranks


def launch_command(clients: int, ranks: int | None) -> list[str]:
    """The command that starts the ranks, but for the run folder."""
    ranks = count_ranks(clients, ranks)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if (ranks - FIRST_HOST) * _CLIENT_RANK_BYTES > memory:
        raise RunError(
            f"{ranks} ranks would not fit in {memory / 2**30:.0f} GiB of memory. Let clients share"
            f" ranks, as with --ranks {FIRST_HOST + (os.cpu_count() or 1)}."
        )
    return [*mpiexec(), "-n", str(ranks), *python_command(), "-m", "secfl.run.rank"]


def python_command() -> list[str]:
    """-P keeps a user's random.py out of a child, unless this secfl itself came from there."""
    return [sys.executable] if Path(__file__).parents[2] == Path.cwd() else [sys.executable, "-P"]


def launch(command: list[str], folder: RunFolder, watch: Callable[[Round], None]) -> None:
    """Run the job, passing each new round that it records to `watch`."""
    offset, running = folder.read_metrics()[1], True
    earlier = folder.log.stat().st_size if folder.log.exists() else 0  # before it was resumed
    with _job([*command, str(folder.path.absolute())], folder.log) as job:
        while running:
            with suppress(subprocess.TimeoutExpired):
                job.wait(_POLL_SECONDS)
            running = job.returncode is None
            rounds, offset = folder.read_metrics(offset)
            for metrics in rounds:
                watch(metrics)
    said = folder.log.read_bytes()[earlier:].decode(errors="replace").strip()
    # MPICH can exit 0 from a job that was cut short, so the summary is the proof.
    if job.returncode or not folder.summary.exists():
        # A rank's own report, without the banner that Open MPI adds to an abort.
        report = re.search(r"^secfl: (.*?)(^-{20}|\Z)", said, re.MULTILINE | re.DOTALL)
        cause = report[1] if report else f"The job ended early (status {job.returncode}).\n{said}"
        raise RunError(cause.strip())
    if said:
        lines = dict.fromkeys(said.splitlines())  # both servers give the same warnings
        print(printable("\n".join(lines)), file=sys.stderr)


@contextmanager
def _job(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """A running mpiexec that does not outlive the block, even if we are told to stop."""
    with _interrupted_by_signals(), log.open("ab") as output:
        # In a session of its own, Ctrl-C reaches only us, and not each rank with a traceback.
        job = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=_environment(),
            start_new_session=True,
            preexec_fn=_ending_with_us(),
        )
        try:
            yield job
        finally:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
                job.send_signal(number)
                with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                    job.wait(_GRACE_SECONDS)


@contextmanager
def _interrupted_by_signals() -> Iterator[None]:
    """Being told to stop is like Ctrl-C. The caller's own handlers stand, as does nohup's."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, signal.default_int_handler)
                    restore.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _environment() -> dict[str, str]:
    """Ranks fill the cores between them, so each has one thread. They find the caller's modules."""
    path = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
    return ONE_THREAD | os.environ | {CALLERS_PATH: path}


def _ending_with_us() -> Callable[[], object] | None:
    """On Linux, a call that has a child told to stop when we die, even of SIGKILL."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))


def mpiexec() -> list[str]:
    """The launcher of the library that mpi4py loads. Another's would start N jobs of one rank."""
    import mpi4py

    mpi4py.rc(initialize=False, finalize=False)
    vendor = load_mpi().get_vendor()[0]
    open_mpi = vendor == "Open MPI"
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    names = ["mpiexec", "mpiexec.openmpi" if open_mpi else "mpiexec.hydra"]
    for path in filter(None, (shutil.which(n, path=folder) for folder in folders for n in names)):
        version = subprocess.run([path, "--version"], capture_output=True, check=False)
        marks = (b"Open MPI", b"OpenRTE", b"open-mpi")
        if version.returncode or any(mark in version.stdout for mark in marks) != open_mpi:
            continue
        if not open_mpi:
            return [path]
        as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
        return [path, "--oversubscribe", "--bind-to", "none", *as_root]
    raise RunError(
        f"mpi4py uses {vendor}, but no mpiexec of {vendor} is on the PATH."
        " Add it, or start the ranks yourself: mpirun -n N secfl train"
    )
