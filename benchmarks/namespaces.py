"""One experiment on one machine, then across three network namespaces by MPI and by TLS.

    sudo python benchmarks/namespaces.py

Each namespace stands for a machine: it has its own address, host name and working folder. It needs
Linux, root and iproute2, and removes what it made.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import jobs
import numpy as np
from safetensors.numpy import load_file

from secfl.run.launcher import mpiexec

CLIENTS = 6
#: With no noise, only the rounding of shares may differ from one run to the next.
SETTINGS = f"""
rounds = 10
data = {{ clients = {CLIENTS}, groups = 2 }}
privacy.unit = "none"
clustered.noise = 0
"""
SECFL = [sys.executable, "-m", "secfl"]
PREFIX = f"secfl{os.getpid()}-"
#: Addresses set aside for benchmarks (RFC 2544). They are reachable only among the namespaces.
HOSTS = {"198.18.0.1": ["server0"], "198.18.0.2": ["server1"]}
HOSTS["198.18.0.3"] = ["dealer", *(f"client{number}" for number in range(CLIENTS))]
FIRST = next(iter(HOSTS))
#: Stands in for ssh: enter HOST COMMAND... UCX is kept from finding a way round the network.
ENTER = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
export UCX_TLS=tcp,self
exec ip netns exec {prefix}$host unshare --uts --ipc --mount sh -c \\
    "hostname $host && mount --bind {root}/$host {root}/here && cd {root}/here && $*"
"""


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


def build_network(stack):
    """A namespace for each host, and one for the switch between them."""
    for name in ["switch", *HOSTS]:
        ip(f"netns add {PREFIX}{name}")
        stack.callback(ip, f"netns delete {PREFIX}{name}")
    switch = f"-n {PREFIX}switch link"
    ip(f"{switch} add bridge0 up type bridge")
    for number, host in enumerate(HOSTS):
        ip(f"{switch} add port{number} type veth peer name eth0 netns {PREFIX}{host}")
        ip(f"{switch} set port{number} master bridge0 up")
        for words in (f"addr add {host}/24 dev eth0", "link set eth0 up", "link set lo up"):
            ip(f"-n {PREFIX}{host} {words}")


def bytes_on_the_network():
    command = ["ip", "-n", f"{PREFIX}switch", "-json", "-stats", "link"]
    ports = json.loads(subprocess.check_output(command))
    return sum(p["stats64"]["rx"]["bytes"] for p in ports if p["ifname"].startswith("port"))


def run_together(root, commands):
    """Each (host, command) at once."""
    parties = [
        subprocess.Popen(
            [root / "enter", host, *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        for host, command in commands
    ]
    if any([party.wait() for party in parties]):  # noqa: C419 - each is waited for
        sys.exit("That run failed.")


def alone(root):
    run_together(root, [(FIRST, [*SECFL, "train", "experiment.toml", "--out=alone"])])


def by_mpi(root):
    launcher = mpiexec()
    if "--oversubscribe" in launcher:  # Open MPI
        line, options = "{} slots={}\n", ["--mca", "plm_rsh_agent", root / "enter", "--hostfile"]
    else:
        line, options = "{}:{}\n", ["-launcher", "ssh", "-launcher-exec", root / "enter", "-f"]
    (root / "hostfile").write_text("".join(line.format(h, len(r)) for h, r in HOSTS.items()))
    launcher += [*options, root / "hostfile", "-n", 3 + CLIENTS]
    run_together(root, [(FIRST, [*launcher, *SECFL, "train", "experiment.toml", "--out=by_mpi"])])


def by_tls(root):
    for host, roles in HOSTS.items():
        parties = [f"{role}={host}:7400" if "server" in role else role for role in roles]
        run_together(root, [(host, [*SECFL, "keys", *parties])])
    roster = "".join(entry.read_text() for entry in root.glob("*/*.pub"))
    for host in HOSTS:
        (root / host / "roster.toml").write_text(roster)
    command = ["experiment.toml", "--out=by_tls"]
    parties = [(host, role) for host, roles in HOSTS.items() for role in roles]
    run_together(root, [(host, [*SECFL, "party", role, *command]) for host, role in parties])


def results(folder):
    models = sorted(folder.glob("models/*.safetensors"))
    weights = [array.ravel() for model in models for array in load_file(model).values()]
    return json.loads((folder / "summary.json").read_text()), np.concatenate(weights)


def main():
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        build_network(stack)
        (root / "enter").write_text(ENTER.format(prefix=PREFIX, root=root))
        (root / "enter").chmod(0o755)
        (root / "here").mkdir()
        for host in HOSTS:
            (root / host).mkdir()
            (root / host / "experiment.toml").write_text(SETTINGS)
        rows = []
        for run in (alone, by_mpi, by_tls):
            before = bytes_on_the_network()
            run(root)
            moved = bytes_on_the_network() - before
            summary, weights = results(root / FIRST / run.__name__)
            reference, expected = results(root / FIRST / "alone")
            assert run is alone or moved > 1e6, "this run did not cross the network"
            assert summary["clusters"] == reference["clusters"]
            figures = [summary["clusters"], f"{summary['accuracy']:.2%}"]
            figures += [f"{np.abs(weights - expected).max():.2g}", f"{moved / 1e6:.0f}"]
            rows.append([run.__name__, *figures])
        header = [
            "Run",
            "Clusters",
            "Accuracy",
            "Largest difference in a weight",
            "MB on the network",
        ]
        jobs.print_table(header, rows)


if __name__ == "__main__":
    main()
