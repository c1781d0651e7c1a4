"""Running secfl in other processes."""

import signal
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE

from secfl.audit.folder import JSON
from secfl.errors import RunError
from secfl.run.launcher import mpiexec, python_command


def start_ranks(folder: Path, seed: int, quick: bool) -> int:
    """Run the audit under mpiexec, and return its exit status."""
    audit = ["-m", "secfl", "audit", f"--out={folder}", f"--seed={seed}", *["--quick"] * quick]
    command = [*mpiexec(), "-n", "3", *python_command(), *audit]
    # In a session of its own, Ctrl-C reaches only us, and the launcher's complaints are dropped.
    with subprocess.Popen(
        command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, text=True, start_new_session=True
    ) as job:
        try:
            output, errors = job.communicate()
        except KeyboardInterrupt:
            job.send_signal(signal.SIGINT)  # on which the ranks remove their shared memory
            job.communicate()
            raise
    sys.stdout.write(output)
    sys.stderr.write(errors)
    status = job.returncode
    if not status and not (folder / JSON).exists():  # MPICH can exit 0 from a job cut short
        raise RunError("The ranks ended before the audit did.")
    return status
