"""The same raw shares through secfl and through real two-party CrypTen."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from secfl.audit.crypten.install import is_installed
from secfl.protocols import FixedPoint, share, simulate, two_means

CODEC = FixedPoint(64, 16)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    if not is_installed():
        pytest.fail("CrypTen is not installed. Run the tests with `python3 launch/test.py`.")
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("crypten")
    groups = (np.arange(12) >= 7).astype(int)
    rows = rng.normal(size=(2, 200))[groups] + rng.normal(size=(12, 200))
    plain = {"x": rng.uniform(-1, 1, 1000), "y": rng.uniform(-1, 1, 1000)}
    plain["rows"] = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    shares = {name: share(CODEC.encode(values)) for name, values in plain.items()}

    def ours(function, *names, **options):
        def program(mpc):
            return function(*(mpc.from_share(shares[n][mpc.party], **options) for n in names))

        return simulate(program, codec=CODEC)

    def export_product(mpc):
        x, y = (mpc.from_share(shares[name][mpc.party], bound=1) for name in "xy")
        given = {name: pair[mpc.party] for name, pair in shares.items()}
        np.savez(folder / f"given{mpc.party}", product=(x * y).share, **given)

    simulate(export_product, codec=CODEC)
    script = Path(__file__).with_name("crypten_side.py")
    subprocess.run([sys.executable, script, folder], check=True, timeout=120)
    theirs = [dict(np.load(folder / f"results{rank}.npz")) for rank in (0, 1)]
    units = {name: CODEC.encode(values).view(np.int64) for name, values in plain.items()}
    return SimpleNamespace(ours=ours, theirs=theirs[0], both=theirs, units=units, groups=groups)


def test_crypten_reconstructs_our_shares(case):
    assert np.array_equal(case.theirs["x"], case.units["x"])
    exact = case.units["x"] * case.units["y"]
    assert np.abs((case.theirs["our product"] << 16) - exact).max() < 2**16


def test_we_compute_on_cryptens_shares(case):
    def program(mpc):
        tensor = torch.from_numpy(case.both[mpc.party]["their share"])
        x = mpc.from_share(tensor, bound=1, fraction_bits=16)
        return (x * mpc.input([2.0, 3.0], owner=0, bound=4)).reveal()

    assert simulate(program).tolist() == [1.5, -1.5]


def test_beaver_dot_and_matrix_products_agree_bit_for_bit(case):
    whole = {"bound": 2**16, "fraction_bits": 0}
    dot = case.ours(lambda x, y: (x @ y).reveal(), "x", "y", **whole)
    assert dot == case.theirs["ring dot"] == case.units["x"] @ case.units["y"]
    product = case.ours(
        lambda x, y: (x.reshape(20, 50) @ y.reshape(50, 20)).reveal(), "x", "y", **whole
    )
    assert np.array_equal(product, case.theirs["ring matmul"])


def test_fixed_point_dot_products_agree_within_their_roundings(case):
    ours = case.ours(lambda x, y: (x @ y).reveal(), "x", "y", bound=1) / CODEC.unit
    assert abs(ours - case.units["x"] @ case.units["y"] * CODEC.unit) < 1
    assert abs(ours - case.theirs["dot"]) <= 1 + 1000  # CrypTen rounds each term


def test_comparisons_agree(case):
    ours = case.ours(lambda x, y: (x < y).reveal(), "x", "y", bound=1)
    assert np.array_equal(ours, case.theirs["less"])


def test_clusterings_agree(case):
    ours = case.ours(two_means, "rows", bound=1)
    assert ours.tolist() == case.theirs["labels"].tolist() == case.groups.tolist()
