import gzip
import json
import struct
import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from secfl.config.loading import load_config
from secfl.data.partition import load_holdings
from secfl.learning.architectures import build_network
from secfl.learning.learner import Learner


@pytest.fixture(scope="session")
def secfl():
    """Run the command line as a user does."""

    def run(*args, **options):
        command = [sys.executable, "-m", "secfl", *map(str, args)]
        return subprocess.run(command, capture_output=True, text=True, timeout=100, **options)

    return run


@pytest.fixture(scope="session")
def train(secfl, tmp_path_factory):
    """Train with these settings, and return the run folder and its summary."""

    def run(*settings, ranks=4, unit="none"):
        settings = (f"privacy.unit={unit}", *settings)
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
def learner_for():
    """Client 0 under these settings, and its records."""

    def make(*settings):
        config = load_config(None, settings)
        holdings, schema = load_holdings(config.data, config.seed, [0])
        model = build_network(config.model.of(0), config, schema)
        return Learner(0, holdings[0], schema, model, config), holdings[0]

    return make


@pytest.fixture(scope="session")
def gaussian_epsilon():
    """The ε of Gaussian releases at δ, by integrating over their total privacy loss."""

    def epsilon(multipliers, delta):
        mu = np.linalg.norm(1 / np.array(multipliers))

        def delta_at(epsilon):
            start = epsilon / mu - mu / 2  # in deviations of the loss, which is N(μ²/2, μ²)
            excess = lambda x: -np.expm1(-mu * x) * np.exp(-((start + x) ** 2) / 2)  # noqa: E731
            return integrate.quad(excess, 0, 40, epsabs=0)[0] / np.sqrt(2 * np.pi)

        return optimize.brentq(lambda e: delta_at(e) - delta, 0, mu * mu / 2 + 8 * mu)

    return epsilon


@pytest.fixture(scope="session")
def assert_noise():
    """That samples are N(0, deviation²) in mean and variance, with a false alarm in 1e9 runs."""

    def check(samples, deviation):
        count, standard = len(samples), np.asarray(samples) / deviation
        assert stats.chi2.ppf(1e-10, count) < standard @ standard < stats.chi2.isf(1e-10, count)
        assert abs(standard.sum()) < 6.5 * np.sqrt(count)

    return check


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
