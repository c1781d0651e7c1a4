"""What the launcher starts on each rank: `secfl.experiment`, guarded until it has joined the job.

MPICH waits for ever for a rank that exits before that, but ends the job if one is killed.
"""

import os
import runpy
import signal
import sys

_SECONDS_TO_JOIN = 300

if __name__ == "__main__":
    try:
        signal.alarm(_SECONDS_TO_JOIN)
        from secfl.parties.mpi_world import load_mpi

        load_mpi()
        signal.alarm(0)
        runpy.run_module("secfl.experiment", run_name="__main__", alter_sys=True)
    except Exception as error:
        print(f"secfl: A rank could not start: {error!r}\n{'-' * 20}", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
