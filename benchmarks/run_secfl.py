"""Times secfl for compare.py and sweep.py. Encryption, the dealer and truncation are included."""

import re
import sys
import time
from pathlib import Path

import numpy as np
import sweep_workloads
import workloads

from secfl.parties import run_federation, run_mpi
from secfl.protocols import FixedPoint, Generator, MeanPlan, RangeError, Shared, simulate, two_means
from secfl.protocols.aggregation import RunningSum, mask_update

PLAN = MeanPlan(bound=1.0, clients=workloads.CLIENTS)
WARM_UPS = 3  # until the kernels are loaded


def barrier(mpc):
    mpc.core.begin("barrier")
    mpc.core.exchange()


def bytes_generated(run):
    """What this server draws from the generator during a call."""
    sizes, stream = [], Generator.stream
    Generator.stream = lambda self, number, size: sizes.append(size) or stream(self, number, size)
    run()
    Generator.stream = stream
    return sum(sizes)


def measure(mpc, name, run, expected, calls=1, repeats=5, with_floor=False):
    for _ in range(WARM_UPS):
        before = mpc.cost
        result = run()
        if (mpc.cost - before).bytes > 2e8:  # one such call loads every kernel
            break
    cost = mpc.cost - before
    more = {"stated": getattr(result, "error", 0), "moved": cost.bytes, "rounds": cost.rounds}
    if with_floor:
        # Server 1 expands what server 0 does, less the corrections. The dealer expands both.
        more["generated"] = 2 * (2 * bytes_generated(run) - cost.dealer)
    result = result.reveal() if isinstance(result, Shared) else result
    repeats = 1 if cost.bytes > 1e9 else repeats  # these take seconds
    ms = workloads.median_ms(run, lambda: barrier(mpc), calls, repeats)
    if mpc.party == 0:
        workloads.report(name, ms, result, expected, **more)


def measure_operation(mpc, name, operation, **options):
    operands = [mpc.input(array, owner=0, bound=operation.bound) for array in operation.inputs()]
    # A comparison is exact on the encoded numbers, so those are what it is checked against.
    expected = operation.run(*(operand.reveal() for operand in operands))
    calls = workloads.calls_for(operation)
    measure(mpc, name, lambda: operation.run(*operands), expected, calls, **options)


def headline(mpc):
    for name, operation in workloads.HEADLINE.items():
        measure_operation(mpc, name, operation, with_floor=True)
    rows, groups = workloads.points()
    secret = mpc.input(rows, owner=0, bound=1.0)
    like_peers = {
        "min_size": 1,
        "starts": 1,
        "iterations": workloads.ITERATIONS,
        "open_labels": True,
    }
    for name, options in [("2-means", like_peers), ("2-means, labels hidden", {})]:
        measure(mpc, name, lambda o=options: two_means(secret, **o), groups, with_floor=True)


def aggregation():
    """A round is timed from the servers' call for uploads until the mean is open."""
    updates = workloads.updates()

    def server(server):
        def one_round():
            server.send(None, {"again": True})
            return server.mean(PLAN)

        mean = one_round()
        own = server.mpc.input(server.uploaded, owner=0, bound=2**40, integer=True).reveal()
        uploaded, opened = server.uploaded + int(own), server.mpc.costs["mean"].bytes
        for _ in range(WARM_UPS):
            one_round()
        ms = workloads.median_ms(one_round, lambda: barrier(server.mpc))
        server.send(None, {"again": False})
        if server.party == 1:
            sizes = {"uploaded": uploaded, "moved": uploaded + opened, "generated": 2 * uploaded}
            exact = updates.mean(0, float)
            workloads.report("aggregation", ms, mean.value, exact, stated=mean.error, **sizes)

    def client(client):
        while client.receive().header["again"]:
            for number in client.numbers:
                client[number].share(updates[number], PLAN)

    run_federation(server, client, clients=workloads.CLIENTS)


def processor():
    """The processor time of one secure mean, with all parties in this process and no transport."""
    updates, uploads = workloads.updates(), []

    def one_round(mpc):
        if mpc.party == 0:
            uploads[:] = [mask_update(update, PLAN) for update in updates]
        barrier(mpc)
        total = RunningSum(uploads[0].layout, PLAN)
        for upload in uploads:
            total.add_masked(upload.masked) if mpc.party else total.add_seed(upload.seed)
        return total.open(mpc.core)

    def program(mpc):
        mean = one_round(mpc)
        return mean, workloads.median_ms(lambda: one_round(mpc), clock=time.process_time)

    mean, ms = simulate(program)
    workloads.report("processor time", ms, mean.value, updates.mean(0, float), stated=mean.error)


def sweep(run, ring_bits):
    """In 32 bits, each case gets the most fraction bits that its range allows, up to 12."""
    for (name, size), operation in sweep_workloads.cases():

        def program(mpc, label=f"{name}|{size}", operation=operation):
            try:
                measure_operation(mpc, label, operation, repeats=3)
            except RangeError:
                return False
            return True

        for bits in [operation.fraction_bits] if ring_bits == 64 else range(12, 3, -2):
            if run(program, codec=FixedPoint(ring_bits, bits)):
                break


def run_in_step(program, codec):
    """`run_mpi`, after which the dealer knows the result too."""
    from mpi4py import MPI

    return MPI.COMM_WORLD.bcast(run_mpi(program, codec=codec))


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-6


def large_clustering(n, d):
    """The rows come from a client, so a server never holds anything but its share."""
    groups = (np.arange(n) >= 0.7 * n).astype(int)

    def server(server):
        warm_up = server.mpc.input(np.zeros((300, 300)), owner=0, bound=1)
        _ = warm_up @ warm_up
        idle, rows = megabytes("VmRSS"), server.gather()
        start = time.perf_counter()
        labels = two_means(rows)
        ms = (time.perf_counter() - start) * 1e3
        if server.party == 1:  # which also takes the dealer's corrections
            memory = {"share": n * d * 8 / 1e6, "peak": megabytes("VmHWM"), "idle": idle}
            workloads.report(f"{n:,} × {d:,}", ms, labels, groups, stated=0, **memory)

    def client(client):
        rng = np.random.default_rng(0)
        centres = rng.normal(size=(2, d))
        for number in client.numbers:
            row = centres[groups[number]] + rng.normal(size=d)
            client[number].share_row(row / np.linalg.norm(row))

    run_federation(server, client, clients=n)


if __name__ == "__main__":
    {
        "headline": lambda: run_mpi(headline),
        "aggregation": aggregation,
        "processor": processor,
        "sweep": lambda bits: sweep(run_in_step, bits),
        "simulate": lambda bits: sweep(simulate, bits),
        "large_clustering": large_clustering,
    }[sys.argv[1]](*map(int, sys.argv[2:]))
