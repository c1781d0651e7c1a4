"""The jobs that the tests start under mpiexec. Usage: programs.py NAME [ARGUMENT...]"""

import gc
import json
import logging
import math
import os
import signal
import sys
import time
import tracemalloc
import zlib
from types import SimpleNamespace

import numpy as np

from secfl.parties import inbox, mpi_transport, run_federation, run_mpi
from secfl.parties.liveness import Watch
from secfl.parties.roster import Roster
from secfl.protocols import MeanPlan, RangeError, two_means


def show(result):
    if result is not None:
        os.write(1, json.dumps(result, default=lambda a: a.tolist()).encode() + b"\n")


def world():
    from mpi4py import MPI

    return MPI.COMM_WORLD


def arithmetic(mpc):
    """Also run by `simulate`, for comparison."""
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 200_000))
    x = mpc.input(a if mpc.party == 0 else None, owner=0, bound=1.0)
    y = mpc.input(b if mpc.party == 1 else None, owner=1, bound=1.0)
    rows = np.repeat(np.eye(2), 3, 0)
    return {
        "dot": (x @ y).reveal(),
        "below": (x < y).sum().reveal(),
        "products": (x * y).sum().reveal(),
        "labels": two_means(mpc.input(rows, owner=1, bound=1)),
        "costs": {name: vars(cost) for name, cost in mpc.costs.items()},
    }


def plain_run():
    show(run_mpi(arithmetic))


def beside_the_application():
    """Two sessions on halves of the job, while the application's own messages are in flight."""
    comm = world().Split(world().rank % 2)
    letter = comm.isend(f"from {comm.rank}", (comm.rank + 1) % 3, tag=0)
    value = 2 + world().rank % 2

    def power(n):
        return run_mpi(lambda mpc: (mpc.input(value, owner=0, bound=4) ** n).reveal(), comm)

    results = [power(2), power(3)]
    show([world().rank, results, comm.recv(tag=0)])
    letter.wait()


def crossing_messages(*sizes):
    """Both servers send everything before either receives anything."""
    network = mpi_transport.MpiNetwork(world(), Roster(3), timeout=60)
    watch = Watch(network, world().rank, Roster(3), timeout=60, terms=b"none")
    watch.greet()
    if world().rank < 2:
        link = watch.links[1 - world().rank]
        sent = []
        for size in map(int, sizes):
            message = np.resize(np.random.default_rng(size).integers(0, 256, 9973, np.uint8), size)
            sent.append((size, zlib.crc32(message)))
            link.send(message.data)
        show(sent == [(len(m), zlib.crc32(m)) for m in (link.receive() for _ in sent)])
    watch.finish(list(watch.links))


def eavesdropped():
    """Whether a recognisable message can be seen in what MPI carries."""
    seen, send = [], mpi_transport.MpiWire.post
    mpi_transport.MpiWire.post = lambda link, m: (seen.append(bytes(m)), send(link, m))

    def client(client):
        client.send({"word": "swordfish"}, {"a": np.frombuffer(b"swordfish" * 2000, np.uint8)})
        return [sum(map(len, seen)) > 36_000, any(b"swordfish" in frame for frame in seen)]

    show(run_federation(lambda s: s.receive(0).header, client, clients=1))


def weighted_mean():
    """Client 3 has a NaN. The rest also share a row each, and read the mean back."""
    plan = MeanPlan(bound=10, clients=5, max_weight=5)

    def server(server):
        mean = server.mean(plan)
        server.send(None, {"counted": mean.clients}, mean.value)
        rows = server.gather([4, 0, 2], bound=5)
        return {"left out": mean.left_out, "weight": mean.weight, "rows": rows.reveal()}

    def client(client):
        for n in client.numbers:
            try:
                client[n].share(
                    {"w": np.full(3000, np.nan if n == 3 else n, "f4")}, plan, weight=n + 1
                )
            except RangeError:
                client[n].abstain()
        header, arrays = client.receive()
        for n in sorted({0, 2, 4} & set(client.numbers)):
            client[n].share_row([n, -n], bound=5)
        return {**header, "mean": np.unique(arrays["w"])}

    show(run_federation(server, client, clients=5))


def many_uploads(clients):
    plan = MeanPlan(bound=1, clients=int(clients))

    def server(server):
        tracemalloc.start()
        mean = server.mean(plan)
        peak = tracemalloc.get_traced_memory()[1]
        return {"peak": peak, "mean": mean.value.max(), "uploaded": server.uploaded}

    def client(client):
        for one in client:
            one.share(np.full(100_000, 0.5, np.float32), plan)

    show(run_federation(server, client, clients=plan.clients))


def mishap(what):
    plan = MeanPlan(bound=1, clients=3)

    def server(server):
        if what == "both servers raise":
            server.mpc.input(0, owner=0, bound=1e7) ** 2
        if what == "bad input":
            server.mpc.input(31337, owner=1, bound=1)
        if what == "skipped reveal" and server.party == 0:
            server.mpc.input(0, owner=0, bound=1).reveal()
        if what == "server stalls" and server.party == 1:
            time.sleep(60)
        server.mean(plan)

    def client(client):
        odd = client.numbers == (1,)
        actions = {
            "client raises": lambda: 1 / 0,
            "client exits": sys.exit,
            "client stalls": lambda: time.sleep(60),
            "other shape": lambda: client.share([0, 0], plan),
            "other plan": lambda: client.share(0, MeanPlan(bound=2, clients=3)),
            "stale round": lambda: client.share(0, plan, round=7),
            "wrong call": lambda: client.send({}),
            "client forgets": lambda: None,
            "below quorum": client.abstain,
            "one too many": lambda: [client.share(0, plan) for _ in range(2)],
        }
        actions[what]() if odd and what in actions else client.share(0, plan)

    print(f"pid {os.getpid()}\n", end="", flush=True)
    run_federation(server, client, clients=3, timeout=2 if "stalls" in what else 60)


def long_idle():
    """The dealer and client 1 hear nothing for far longer than the deadline, but work goes on."""

    def server(server):
        for _ in range(30):
            server.receive(0)
        server.send([1], {"done": True})

    def client(client):
        if client.numbers == (1,):
            return client.receive().header
        for _ in range(30):
            time.sleep(0.1)
            client.send({})
        return None

    world().Barrier()
    show(run_federation(server, client, clients=2, timeout=1))


def first_come():
    """Client 0 waits to be called, so the others must be heard before it."""

    def server(server):
        if server.party == 0:
            arrivals = server.arrivals(round=0, deadline=None)
            early = sorted(next(arrivals)[0] for _ in range(2))
            server.send([0], {})
            return [early, next(arrivals)[0]]
        return None

    def client(client):
        if client.number == 0:
            client.receive()
        client.send({}, to=[0])

    show(run_federation(server, client, clients=3))


def stalls(size="500000", deadline="1"):
    """Clients 0 and 1 stall for good, in mid-upload and mid-download. Client 2 is a round late."""
    plan, size, deadline = MeanPlan(bound=10, clients=6), int(size), float(deadline)

    def server(server):
        means = []
        for round in range(3):
            ready = server.available()
            server.send(ready, {"round": round}, {"model": np.zeros(size, np.float32)})
            mean = server.mean(plan, ready, round=round, deadline=deadline if round else math.inf)
            means.append([mean.clients, np.unique(mean.value.round(5))])
        server.send(None, {})
        return means

    def poll_until_a_large_frame(wire, limit, poll=mpi_transport.MpiWire.poll):
        frame = poll(wire, limit)
        if wire._frame is not None or len(frame or b"") > size:
            os.kill(os.getpid(), signal.SIGSTOP)
        return frame

    def client(client):
        number = client.number
        while (round := client.receive().header.get("round")) is not None:
            if (round, number) == (1, 0):
                mpi_transport.MpiWire.is_full = lambda _: False  # or it would finish the upload
                client.share(np.full(size, number, np.float32), plan, round=round)
                os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(1.5 * deadline * ((round, number) == (1, 2)))
            client.share(np.full(size, number, np.float32), plan, round=round)
            if number == 1:
                mpi_transport.MpiWire.poll = poll_until_a_large_frame
        return f"client {number} is done"

    inbox._GRACE = 1.5 * deadline
    show(f"pid {os.getpid()}")
    show(run_federation(server, client, clients=6, timeout=60))


def work_after_a_stall():
    """Client 0 saves its results slowly, and then fails."""
    inbox._GRACE, plan = 0.5, MeanPlan(bound=1, clients=4)

    def client(client):
        time.sleep(3600 * (client.number == 3))
        client.share(1.0, plan, round=1)
        return client.number

    if run_federation(lambda s: s.mean(plan, round=1, deadline=1.5), client, clients=4) == 0:
        time.sleep(0.7)
        show("saved")
        raise OSError("the disk is full")


def share_then_work():
    mpi_transport._LINGER = 1.0  # on a busy machine a server may be slow to start
    plan = MeanPlan(bound=1, clients=3)

    def server(server):
        server.send(None, {})
        show(server.mean(plan, round=1, deadline=1.5).clients)

    def client(client):
        client.receive()
        time.sleep(0.2)
        client.share(np.zeros(100_000, np.float32), plan, round=1)
        time.sleep(1.5)

    run_federation(server, client, clients=3)


def hard_means():
    """Wide values; heavy and unequal weights; clients that reach one server only, or are stale."""
    logging.disable()
    plans = [MeanPlan(1000, 6), MeanPlan(2, 6, 60_000), MeanPlan(9, 6, 1e7), MeanPlan(9, 6)]
    values = [[0.5, 9, 1000], [2] * 6, [9, 1, 1], range(6)]
    weights = [[1] * 3, [60_000] * 6, [1, 1e7, 1e7], [1] * 6]

    def server(server):
        means = [
            server.mean(plan, range(len(values[round])), round=round, deadline=30)
            for round, plan in enumerate(plans)
        ]
        return [[mean.value.min(), mean.value.max(), mean.left_out] for mean in means]

    def client(client):
        for round, plan in enumerate(plans):
            for n in (n for n in client.numbers if n < len(values[round])):
                one, update = client[n], np.full(50_000, values[round][n])
                if round == 3 and n < 2:
                    one._servers = [*one._servers]
                    one._servers[n] = SimpleNamespace(send=id)
                one.share(update, plan, weights[round][n], round=round - ((round, n) == (3, 2)))

    show(run_federation(server, client, clients=6))


def processor_share_while_waiting():
    def program(mpc):
        start = time.process_time()
        time.sleep(mpc.party * 1.0)
        mpc.input(0, owner=0, bound=1)
        return time.process_time() - start

    show(run_mpi(program))


if __name__ == "__main__":
    gc.freeze()  # a quicker exit
    globals()[sys.argv[1]](*sys.argv[2:])
