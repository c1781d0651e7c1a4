"""Where each rank's time goes, in milliseconds a call. Profiling adds about a fifth.

.venv/bin/mpiexec -n 3 .venv/bin/python benchmarks/profile_ranks.py "matrix x vector 100x1e5"
.venv/bin/mpiexec -n 4 .venv/bin/python benchmarks/profile_ranks.py aggregation
"""

import cProfile
import pstats
import sys
from collections import Counter

import workloads
from mpi4py import MPI

from secfl.parties import run_federation
from secfl.protocols import MeanPlan

CALLS = 100
# The profiler cannot see into MPI or NumPy's operators, whose time goes to the calling function.
KINDS = {
    "AES": ("encrypt_into", "decrypt_into"),
    "MPI calls": ("mpi_transport", "monotonic"),
    "waiting": ("sched_yield", "sleep"),
}


def main(name):
    plan, updates = MeanPlan(bound=1, clients=workloads.CLIENTS), workloads.updates()
    profile = cProfile.Profile()

    def server(server):
        if name in workloads.HEADLINE:
            operation = workloads.HEADLINE[name]
            operands = [
                server.mpc.input(x, owner=0, bound=operation.bound) for x in operation.inputs()
            ]
        for _ in range(CALLS):
            operation.run(*operands) if name in workloads.HEADLINE else server.mean(plan)

    def client(client):
        for number in client.numbers * CALLS:
            client[number].share(updates[number], plan)

    clients = 0 if name in workloads.HEADLINE else plan.clients
    run_federation(server, client, clients=clients)  # loads the kernels
    profile.runcall(run_federation, server, client, clients=clients)
    spent = Counter()
    for function, (_, _, seconds, *_) in pstats.Stats(profile).stats.items():
        kinds = (kind for kind, marks in KINDS.items() if any(m in str(function) for m in marks))
        spent[next(kinds, "arithmetic and Python")] += seconds * 1e3 / CALLS
    for rank, times in enumerate(MPI.COMM_WORLD.gather(spent) or ()):
        print(f"rank {rank}:", ", ".join(f"{kind} {ms:.1f}" for kind, ms in sorted(times.items())))


if __name__ == "__main__":
    main(sys.argv[1])
