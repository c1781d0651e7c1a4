"""Leaving an MPI job, even if a rank of clients never does.

MPI_Finalize would wait for ever for that rank, so rank 0 must abort. But Open MPI may hang or crash
if other ranks are in MPI_Finalize by then, and some may still be saving their results. So:

1. Rank 0 tells the punctual ranks whether there are stragglers. If there are none, that is all.
2. Otherwise each of them, as it exits, tells rank 0 whether it failed, and sleeps.
3. Rank 0 aborts once it has heard from them all.
"""

import atexit
import math
import sys
from collections.abc import Collection

from secfl.parties.mpi_transport import ENDING, MpiNetwork
from secfl.parties.mpi_world import abort

# Constants, so that they outlive any send.
_NO, _YES = b"\0", b"\1"


def settle(network: MpiNetwork, stragglers: Collection[int], timeout: float) -> None:
    """Only rank 0 need know the `stragglers`. Handlers keep the network, whose buffers MPI uses."""
    comm, verdict = network.comm, bytearray(_YES if stragglers else _NO)
    punctual = set(range(1, comm.size)).difference(stragglers)
    if network.rank == 0:
        requests = [comm.Isend(_YES if stragglers else _NO, rank, ENDING) for rank in punctual]
    else:
        requests = [comm.Irecv(verdict, 0, ENDING)]
    # Server 1 times out if rank 0 stalls. A straggler that gets here after all awaits the abort.
    network.wait(lambda: network.mpi.Request.Testall(requests), math.inf)
    if verdict == _NO:
        comm.Free()
    elif network.rank == 0:
        atexit.register(_abort_last, network, punctual, timeout)
    else:
        atexit.register(_await_abort, network)


def _await_abort(network: MpiNetwork) -> None:
    sys.stdout.flush()
    network.comm.Send(_YES if _has_failed() else _NO, 0, ENDING)
    network.wait(lambda: False, math.inf)


def _abort_last(network: MpiNetwork, punctual: set[int], timeout: float) -> None:
    comm, mpi = network.comm, network.mpi
    failures = {rank: bytearray(_NO) for rank in punctual}
    requests = [comm.Irecv(failed, rank, ENDING) for rank, failed in failures.items()]
    report = "A client never finished, so secfl ends all ranks that are still running.\n"
    if not network.wait(lambda: mpi.Request.Testall(requests), timeout):
        abort(f"{report}Some were still at their own work after {timeout:g} s.\n")
    has_bystanders = comm.size < mpi.COMM_WORLD.size  # whose own work is cut short
    abort(report, int(_has_failed() or _YES in failures.values() or has_bystanders))


def _has_failed() -> bool:
    return hasattr(sys, "last_value")  # which an uncaught exception sets
