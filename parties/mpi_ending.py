"""Leaving an MPI job, even if a rank of clients never does.

MPI_Finalize would wait for ever for that rank, so rank 0 must abort. But Open MPI may hang or crash
if other ranks are in MPI_Finalize by then, and some may still be saving their results. So:

1. Rank 0 tells every rank whether there are stragglers. If there are none, that is all.
2. Each rank that hears of them says that it is still working, and at exit says how it ended.
3. Then it sleeps. Rank 0 aborts once all of those have ended.
"""

import atexit
import sys
import time
from collections.abc import Collection

from secfl.parties.mpi_transport import ENDING, MpiNetwork
from secfl.parties.mpi_world import abort
from secfl.protocols.errors import PeerError

_SUCCEEDED, _FAILED, _WORKING = range(3)
_TIME_TO_ANSWER = 0.5
_ABANDONED = "A client never finished, so secfl ends all ranks that are still running.\n"


def settle(
    network: MpiNetwork, has_stragglers: bool, refused: Collection[int], timeout: float
) -> None:
    """The arguments are rank 0's. Ranks whose link it `refused` would misread its word."""
    comm, verdict = network.comm, bytearray([has_stragglers])
    if network.rank == 0:
        ranks = set(range(1, comm.size)).difference(refused)
        requests = [comm.Isend(verdict, rank, ENDING) for rank in ranks]
    else:
        requests = [comm.Irecv(verdict, 0, ENDING)]
    is_patient = network.rank or not has_stragglers
    if is_patient and not network.wait(lambda: network.mpi.Request.Testall(requests), 3 * timeout):
        raise PeerError(f"the job did not end within {3 * timeout:g} s")
    if not verdict[0]:
        comm.Free()
    elif network.rank == 0:  # both keep the network, since MPI may still write to its buffers
        atexit.register(_abort_last, network, timeout)
    else:
        comm.Send(bytes([_WORKING]), 0, ENDING)
        atexit.register(_await_abort, network)


def _await_abort(network: MpiNetwork) -> None:
    sys.stdout.flush()
    network.comm.Send(bytes([_own_state()]), 0, ENDING)
    network.wait(lambda: False, float("inf"))


def _abort_last(network: MpiNetwork, timeout: float) -> None:
    comm, mpi, states = network.comm, network.mpi, {0: _own_state()}

    def have_ended() -> bool:
        while comm.Iprobe(mpi.ANY_SOURCE, ENDING, status := mpi.Status()):
            comm.Recv(state := bytearray(1), status.source, ENDING)
            states[status.source] = state[0]
        return time.monotonic() > earliest and _WORKING not in states.values()

    earliest = time.monotonic() + _TIME_TO_ANSWER
    network.wait(have_ended, timeout)
    has_bystanders = comm.size < mpi.COMM_WORLD.size  # whose own work is cut short
    abort(_ABANDONED, int(any(states.values()) or has_bystanders))


def _own_state() -> int:
    return _FAILED if hasattr(sys, "last_value") else _SUCCEEDED  # an uncaught exception sets it
