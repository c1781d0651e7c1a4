import gzip
import json
import struct
import subprocess
import sys

import numpy as np
import pytest


@pytest.fixture(scope="session")
def secfl():
    """Run the command line as a user does."""

    def run(*args, **options):
        command = [sys.executable, "-m", "secfl", *map(str, args)]
        return subprocess.run(command, capture_output=True, text=True, timeout=100, **options)

    return run


@pytest.fixture(scope="session")
def train(secfl, tmp_path_factory):
    """Train with these settings on two client ranks, and return the run folder and its summary."""

    def run(*settings, ranks=5):
        out = tmp_path_factory.mktemp("run")
        job = secfl("train", *(f"--set={s}" for s in settings), "--out", out, "--ranks", ranks)
        assert job.returncode == 0, job.stderr
        return out, json.loads((out / "summary.json").read_text())

    return run


@pytest.fixture(scope="session")
def default_run(secfl, tmp_path_factory):
    """`secfl train` with no arguments: the process, and the folder that it made."""
    cwd = tmp_path_factory.mktemp("default")
    (cwd / "random.py").write_text("raise SystemExit('a rank imported the user\\'s file')")
    job = subprocess.run(
        [sys.executable, "-P", "-m", "secfl", "train"], capture_output=True, text=True, cwd=cwd
    )
    assert job.returncode == 0, job.stderr
    (folder,) = (cwd / "runs").iterdir()
    return job, folder


@pytest.fixture(scope="session")
def write_idx():
    def write(path, array):
        code = {"u1": 0x08, "i4": 0x0C, "f4": 0x0D}[array.dtype.str[1:]]
        header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
        content = header + array.astype(array.dtype.newbyteorder(">")).tobytes()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
        return path

    return write


@pytest.fixture
def idx_folder(tmp_path, write_idx):
    """300 + 100 images of 6 × 8 pixels; class k lights row k."""
    rng = np.random.default_rng(0)
    folder = tmp_path / "my images"
    folder.mkdir()
    for prefix, count, suffix in (("train", 300, ".gz"), ("t10k", 100, "")):
        labels = rng.integers(6, size=count, dtype=np.uint8)
        images = rng.integers(100, size=(count, 6, 8), dtype=np.uint8)
        images[np.arange(count), labels] = 255
        write_idx(folder / f"{prefix}-images-idx3-ubyte{suffix}", images)
        write_idx(folder / f"{prefix}-labels-idx1-ubyte{suffix}", labels)
    return folder
