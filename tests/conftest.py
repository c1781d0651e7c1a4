import gc
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


def pytest_collection_finish():
    """Or every full collection of garbage would search torch's objects."""
    gc.freeze()


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture(scope="session")
def mpirun():
    """Run `python ARGS...` as real MPI ranks and return the finished process."""

    def run(ranks, *args, timeout=120, env=None, cwd=None):
        command = [Path(sys.executable).with_name("mpiexec"), "-n", ranks, sys.executable, *args]
        with subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "OMP_NUM_THREADS": "1", **(env or {})},
            cwd=cwd,
            start_new_session=True,
        ) as job:
            try:
                out, err = job.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                os.killpg(job.pid, signal.SIGTERM)
                raise
        return subprocess.CompletedProcess(command, job.returncode, out, err)

    return run


@pytest.fixture
def free_ports():
    """Two ports of the loopback interface, for a test's own servers."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]
