"""How time and the servers' memory grow with the clients and the model. See docs/deployment.md.

python benchmarks/scale.py [mean] [tls] [train]
"""

import json
import math
import multiprocessing
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from secfl.parties import TlsLinks, make_keys, run_federation
from secfl.parties.tls_roster import role_of
from secfl.protocols import MeanPlan

#: Clients, their ranks, and values.
MEANS = [
    (10, 10, 10**6),
    (100, 100, 10**6),
    (1000, 10, 10**6),
    (4, 4, 25 * 10**6),
    (12, 12, 25 * 10**6),
]
ROUNDS = 3
#: Clients, and their ranks. Each client has 60 records.
TRAININGS = [(100, 10), (1000, 10)]


def peak_megabytes(process="self"):
    status = Path(f"/proc/{process}/status").read_text()
    return round(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024e-6)


def play(clients, values, comm=None):
    """One party of a few means, after one to warm up. Server 0 prints the figures."""
    plan = MeanPlan(bound=1, clients=clients, resolution=1e-5)

    def server(server):
        seconds, idle = [], peak_megabytes()
        for round in range(ROUNDS + 1):
            start = time.perf_counter()
            server.send(None, {})
            mean = server.mean(plan, round=round, deadline=math.inf)
            seconds.append(time.perf_counter() - start)
            error = max(
                abs(end - (clients - 1) / 4096) for end in (mean.value.min(), mean.value.max())
            )
            assert not mean.left_out
            assert error <= mean.error
            del mean
        mine = [idle, peak_megabytes() - idle]
        both = [server.mpc.input(mine, owner=k, bound=10**6, integer=True) for k in (0, 1)]
        memory = ["{} + {}".format(*figures.reveal()) for figures in both]
        if server.party == 0:
            print(json.dumps([statistics.median(seconds[1:]), *memory]), flush=True)

    def client(client):
        update = np.empty(values, np.float32)
        for round in range(ROUNDS + 1):
            client.receive()
            for one in client:
                update[:] = one.number / 2048
                one.share(update, plan, round=round)

    run_federation(server, client, clients=clients, comm=comm)


def play_over_tls(clients, hosts, values):
    """Every party as a process of this machine."""
    with tempfile.TemporaryDirectory() as folder:
        roles, roster = [role_of(rank) for rank in range(3 + hosts)], Path(folder, "roster.toml")
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            servers = [f"server{k}=127.0.0.1:{s.getsockname()[1]}" for k, s in enumerate((a, b))]
        roster.write_text("".join(p.read_text() for p in make_keys(servers + roles[2:], folder)))
        links = [TlsLinks(role, roster, Path(folder, f"{role}.key")) for role in roles]
        parties = [
            multiprocessing.Process(target=play, args=(clients, values, one)) for one in links
        ]
        for party in parties:
            party.start()
        for party in parties:
            party.join()


def means(over_tls):
    from secfl.run.launcher import mpiexec

    rows = []
    for clients, hosts, values in MEANS[:2] if over_tls else MEANS:
        launcher = [] if over_tls else [*mpiexec(), "-n", 3 + hosts]
        work = ["--tls", clients, hosts, values] if over_tls else ["--rank", clients, values]
        command = map(str, [*launcher, sys.executable, __file__, *work])
        seconds, *peaks = json.loads(subprocess.check_output(list(command)))
        per_upload = f"{1e3 * seconds / clients / (values / 1e6):.1f}"
        rows.append([f"{clients:,}", hosts, f"{values:,}", f"{seconds:.2f}", per_upload, *peaks])
    header = ["Clients", "Their ranks", "Values", "Seconds a mean", "ms a million values sent"]
    return [*header, "Server 0, MB", "Server 1, MB"], rows


def peaks_of_servers(folder):
    """The rank and peak memory of each server of a run under MPICH."""
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if folder.encode() in (process / "cmdline").read_bytes():
                rank = re.search(
                    rb"\0PMI_RANK=([01])\0", b"\0" + (process / "environ").read_bytes()
                )
                if rank:
                    yield int(rank[1]), peak_megabytes(process.name)
        except (OSError, TypeError):  # it has ended
            continue


def trainings():
    rows = []
    for clients, hosts in TRAININGS:
        settings = ["method=fedavg", "privacy.unit=none", "data.source=fashion-mnist"]
        settings += [
            "data.partition=iid",
            f"data.clients={clients}",
            f"data.records={60 * clients}",
        ]
        with tempfile.TemporaryDirectory() as folder:
            command = [
                sys.executable,
                "-m",
                "secfl",
                "train",
                f"--ranks={3 + hosts}",
                f"--out={folder}",
            ]
            command += [f"--set={setting}" for setting in [*settings, f"rounds={ROUNDS}"]]
            peaks = {}
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as job:
                while job.poll() is None:
                    peaks |= peaks_of_servers(folder)
                    time.sleep(0.2)
            summary = json.loads(Path(folder, "summary.json").read_text())
        seconds, accuracy = f"{summary['seconds'] / ROUNDS:.1f}", f"{summary['accuracy']:.1%}"
        rows.append([f"{clients:,}", hosts, seconds, accuracy, peaks[0], peaks[1]])
    return [
        "Clients",
        "Their ranks",
        "Seconds a round",
        "Accuracy",
        "Server 0, MB",
        "Server 1, MB",
    ], rows


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--rank", *sizes]:
            play(*map(int, sizes))
        case ["--tls", *sizes]:
            play_over_tls(*map(int, sizes))
        case names:
            import jobs

            tables = {"mean": lambda: means(False), "tls": lambda: means(True), "train": trainings}
            for name in names or tables:
                jobs.print_table(*tables[name]())
