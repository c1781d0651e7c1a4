"""What the launcher starts on each rank: the experiment, guarded until it has joined the job.

MPICH waits for ever for a rank that exits before that, but ends the job if one is killed.
"""

import os
import signal
import sys
from pathlib import Path

from secfl.run.start_up import loading_for_good

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
CALLERS_PATH = "SECFL_PATH"
_SECONDS_TO_JOIN = 300

if __name__ == "__main__":
    # Last, so that a user's random.py does not hide the standard library's.
    sys.path += [p for p in os.environ.get(CALLERS_PATH, "").split(os.pathsep) if p]
    try:
        signal.alarm(_SECONDS_TO_JOIN)
        from secfl.parties.mpi_world import load_mpi

        load_mpi()
        signal.alarm(0)
        with loading_for_good():
            from secfl.run.experiment import join

        join(Path(sys.argv[1]))
    except Exception as error:
        print(f"secfl: A rank could not start: {error!r}\n{'-' * 20}", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
