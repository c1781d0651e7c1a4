"""NPZ files, factories and downloads."""

import hashlib
import http.server
import io
import socket
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from secfl.data import built_in
from secfl.data.partition import load_holdings
from secfl.data.settings import Data
from secfl.data.sources import load_source
from secfl.data.unlabelled import read_values
from secfl.errors import DataError

X, Y = np.arange(24.0).reshape(6, 4), np.array([0, 1, 2, 0, 1, 2])


def load(source, private=False, **settings):
    return load_source(Data(source=str(source), **settings).completed(private, False))


@pytest.mark.parametrize(
    ("arrays", "settings"),
    [
        ({"X": X, "y": Y}, {}),
        ({"arr_0": np.asfortranarray(X), "arr_1": Y.astype(">f4")}, {"classes": 3}),
        ({"data": X, "target": Y.astype("S1")}, {}),
        ({"x": X, "y": Y * 0, "grade": Y}, {"label": "grade"}),
        ({"x_test": X[4:], "y_test": Y[4:, None], "x_train": X[:4], "y_train": Y[:4, None]}, {}),
    ],
)
def test_an_npz_file_is_read_under_the_usual_names(tmp_path, arrays, settings):
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    records, schema = load(tmp_path / "a.npz", **settings)
    assert (records.values.tolist(), records.labels.tolist()) == (X.tolist(), Y.tolist())
    assert (schema.shape, schema.labels, schema.scales) == ((4,), ("0", "1", "2"), 4)
    assert read_values(tmp_path / "a.npz", schema).tolist() == X.tolist()


def test_colour_images_reach_the_model_channels_first_in_training_and_predicting(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(6, 5, 7, 3), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", images=images, labels=Y)
    np.save(tmp_path / "one.npy", images[0])
    records, schema = load(tmp_path / "a.npz")
    expected = np.moveaxis(images, 3, 1) / 255
    np.testing.assert_allclose(schema.to_inputs(records.values), expected, rtol=1e-6)
    one = read_values(tmp_path / "one.npy", schema)
    np.testing.assert_allclose(schema.to_inputs(one), expected[:1], rtol=1e-6)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X}, r"no array called y or labels.*\['x'\]"),
        ({"x": X, "y": Y[:5]}, "one label a record"),
        ({"x": X, "y": np.eye(3)[Y]}, "one label a record"),
        ({"x": np.where(X == 9, np.nan, X), "y": Y}, "record 3, value 2 is nan"),
        ({"x": X, "y": np.where(Y == 2, np.nan, Y)}, "label 3: the value is missing"),
        ({"x": X.astype(str), "y": Y}, "not numbers"),
        ({"x": X[:0], "y": Y[:0]}, "holds no records"),
        ({"x": X, "y": Y.astype(object)}, "would have to be unpickled"),
    ],
)
def test_an_unsuitable_npz_file_is_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(DataError, match=cause):
        load(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("rows", "cause"), [(2**40, "more than the limit"), (2**20, "does not hold")]
)
def test_an_npz_file_is_judged_by_its_headers_before_anything_is_allocated(tmp_path, rows, cause):
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        member, {"descr": "<f8", "fortran_order": False, "shape": (rows, 4)}
    )
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("x.npy", "y.npy"):
            archive.writestr(name, member.getvalue() + bytes(1000))
    with pytest.raises(DataError, match=cause):
        load(tmp_path / "a.npz")


def test_a_damaged_npz_file_is_refused_or_read_right(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=X, y=Y)
    whole, refused = (tmp_path / "a.npz").read_bytes(), 0
    for place in range(len(whole)):
        (tmp_path / "a.npz").write_bytes(
            whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]
        )
        try:
            assert load(tmp_path / "a.npz")[0].values.tolist() == X.tolist()
        except DataError:
            refused += 1
    assert refused > len(whole) / 2


FACTORIES = """
import torch
from torch.utils.data import Dataset, IterableDataset, TensorDataset

def tensors(client=0):
    return TensorDataset(torch.full((6, 2, 5), client, dtype=torch.bfloat16), torch.arange(6) % 2)

class Endless(IterableDataset):
    def __iter__(self):
        buffer = torch.zeros(2)
        while True:
            yield buffer.add_(1), "odd" if buffer[0] % 2 else "even"

class Failing(Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, number):
        return [1 / (number - 3)], 0

def ragged():
    return [([1, 2], 0), ([1], 1)]

def unlabelled():
    return TensorDataset(torch.ones(6, 2))
"""


@pytest.fixture
def factories(tmp_path, monkeypatch):
    (tmp_path / "my_records.py").write_text(FACTORIES)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_records", None)


@pytest.mark.usefixtures("factories")
def test_a_factory_gives_each_client_its_own_dataset_and_the_launcher_never_calls_it():
    data = Data(source="my_records:tensors({client})", classes=2).completed(True, False)
    load_holdings(data, 0, ())
    assert "my_records" not in sys.modules
    holdings, schema = load_holdings(data, 0, [2, 5])
    assert schema.shape == (2, 5)
    assert [set(schema.to_inputs(h.train.values).flat) for h in holdings.values()] == [{2}, {5}]
    assert read_values("my_records:tensors", schema).shape == (6, 10)


@pytest.mark.usefixtures("factories")
def test_an_endless_dataset_is_read_as_far_as_asked_and_each_item_is_copied():
    records, schema = load("my_records:Endless", records=3)
    assert records.values[:, 0].tolist() == [1, 2, 3]
    assert [schema.labels[label] for label in records.labels] == ["odd", "even", "odd"]


@pytest.mark.usefixtures("factories")
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Failing", "item 3 failed. ZeroDivisionError"),
        ("ragged", r"item 1 has shape \(1,\), not \(2,\)"),
        ("unlabelled", "item 0 is not a pair"),
        ("tensors", r'labels = \["0", "1"\]'),
    ],
)
def test_a_faulty_factory_is_named(name, cause):
    with pytest.raises(DataError, match=cause):
        load(f"my_records:{name}", private=True)


@pytest.fixture
def mirror(tmp_path, monkeypatch, write_idx):
    """A local server with four small files that pass for MNIST. Its `asked` lists the requests."""
    files = {}
    for name in built_in.FILES:
        array = np.ones((6, 2, 2), np.uint8) if "images" in name else Y.astype(np.uint8)
        files[f"/mnist/{name}"] = write_idx(tmp_path / name, array).read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(200 if self.path in files else 404)
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.asked, server.files = [], files
    url = f"http://127.0.0.1:{server.server_port}"
    digests = tuple(hashlib.sha256(content).hexdigest() for content in files.values())
    monkeypatch.setitem(built_in.DOWNLOADS, "mnist", built_in.Download(f"{url}/gone/", digests))
    monkeypatch.setattr(built_in, "INSTALLED", tmp_path / "installed")
    monkeypatch.setenv("SECFL_MIRROR", url)
    monkeypatch.setenv("SECFL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_ranks_that_start_together_download_each_file_once(mirror):
    with ThreadPoolExecutor(4) as pool:
        loaded = list(pool.map(load, ["mnist"] * 4))
    assert [(len(records), schema.classes) for records, schema in loaded] == [(12, 10)] * 4
    assert mirror.asked == list(mirror.files)


def test_a_download_with_the_wrong_checksum_is_not_kept(mirror, tmp_path):
    mirror.files[f"/mnist/{built_in.FILES[0]}"] += b"\0"
    with pytest.raises(DataError, match="checksum is wrong"):
        load("mnist")
    assert not list((tmp_path / "cache" / "mnist").iterdir())


def test_a_damaged_copy_is_downloaded_again(mirror):
    (built_in.fetch("mnist") / built_in.FILES[1]).write_bytes(b"damaged")
    assert load("mnist")[0].labels[:6].tolist() == Y.tolist()
    assert len(mirror.asked) == 5


def test_offline_the_error_says_where_to_put_the_files(mirror, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SECFL_MIRROR", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(
            DataError, match=r"cannot be reached\. Put the four files .*cache/mnist"
        ):
            load("mnist")


def test_an_installed_copy_is_used_without_a_download(mirror, tmp_path):
    (tmp_path / "installed" / "fashion-mnist").mkdir(parents=True)
    for name in built_in.FILES:
        Path(tmp_path, name).rename(tmp_path / "installed" / "fashion-mnist" / name)
    assert len(load("fashion-mnist")[0]) == 12
    assert not mirror.asked


def test_one_idx_file_is_read_with_the_labels_beside_it(idx_folder):
    assert len(load(idx_folder / "t10k-images-idx3-ubyte")[0]) == 100
