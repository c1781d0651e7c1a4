import gzip
import struct

import numpy as np
import pytest
from sklearn.datasets import load_digits

from secfl.config.loading import load_config
from secfl.data.idx import read_idx
from secfl.data.partition import load_holdings
from secfl.data.settings import Data
from secfl.data.sources import load_source
from secfl.errors import DataError

PARTITIONS = ["iid", "dirichlet", "shards", "rotation", "label_shift", "label_swap"]


def settled(**settings):
    return Data(**settings).completed(private=False, needs_public=False)


def pooled(seed=0, **settings):
    """Each client's images and labels, its three parts together."""
    data = settled(**settings)
    holdings, _ = load_holdings(data, seed, range(data.clients))
    parts = [(h.train, h.validation, h.test) for h in holdings.values()]
    return [
        (np.concatenate([p.values for p in part]), np.concatenate([p.labels for p in part]))
        for part in parts
    ]


def test_the_digits_are_scikit_learns():
    records, schema = load_source(settled())
    np.testing.assert_array_equal(records.values, load_digits().images)
    np.testing.assert_array_equal(records.labels, load_digits().target)
    assert (schema.white, schema.classes) == (16, 10)


@pytest.mark.parametrize("partition", ["iid", "dirichlet", "shards"])
def test_each_record_goes_to_one_client_and_one_part(partition):
    digits = load_digits()
    dealt = [
        (image.tobytes(), label)
        for images, labels in pooled(partition=partition)
        for image, label in zip(images, labels, strict=True)
    ]
    images = [image.tobytes() for image in digits.images.astype(np.uint8)]
    assert sorted(dealt) == sorted(zip(images, digits.target, strict=True))


def test_planted_partitions_transform_client_i_as_group_i_mod_groups():
    plain = pooled(partition="iid")
    rotated, shifted, swapped = (pooled(partition=name, groups=4) for name in PARTITIONS[3:])
    for client, (images, labels) in enumerate(plain):
        group = client % 4
        swap = np.arange(10)
        swap[[2 * group, 2 * group + 1]] = 2 * group + 1, 2 * group
        np.testing.assert_array_equal(rotated[client][0][0], np.rot90(images[0], group))
        np.testing.assert_array_equal(rotated[client][1], labels)
        np.testing.assert_array_equal(shifted[client][1], (labels + group) % 10)
        np.testing.assert_array_equal(swapped[client][1], swap[labels])


def test_shards_and_a_small_alpha_leave_each_client_few_classes():
    def top_two(**settings):
        counts = [np.sort(np.bincount(labels, minlength=10)) for _, labels in pooled(**settings)]
        return np.mean([count[-2:].sum() / count.sum() for count in counts])

    assert top_two(partition="shards", clients=10) > 0.9
    assert top_two(partition="dirichlet", alpha=0.05) > 0.7
    assert top_two(partition="dirichlet", alpha=100) < 0.3


@pytest.mark.parametrize("partition", PARTITIONS)
def test_a_holding_depends_on_the_seed_and_not_on_who_shares_the_rank(partition):
    def images(seed, clients):
        return load_holdings(settled(partition=partition), seed, clients)[0][5].test.values

    assert np.array_equal(images(1, [5]), images(1, range(8)))
    assert not np.array_equal(images(1, [5]), images(2, [5]))


@pytest.mark.parametrize("fractions", [{}, {"validation": 0.01, "test": 0.98}])
def test_three_records_make_one_of_each_part(fractions):
    holding = load_holdings(settled(records=24, **fractions), 0, [0])[0][0]
    assert (len(holding.train), len(holding.validation), len(holding.test)) == (1, 1, 1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"records": 23}, "Client 7 would hold 2 of the 23"),
        ({"records": 8}, "Client 0 would hold 1 "),
        ({"partition": "dirichlet", "alpha": 0.001, "clients": 50}, "hold [012] .*data.alpha"),
        ({"partition": "shards", "shards": 300}, "cannot give 8 clients 300 shards"),
        ({"records": 2000}, "holds only 1,797"),
        ({"partition": "rotation", "groups": 5}, "at most 4"),
        ({"partition": "label_swap", "groups": 6}, "at most 5"),
        ({"source": "digitz"}, "must be digits, mnist"),
    ],
)
def test_a_partition_that_cannot_be_made_is_refused(settings, cause):
    with pytest.raises(DataError, match=cause):
        load_holdings(settled(**settings), 0, [])


def test_an_idx_folder_is_pooled_with_the_training_set_first(idx_folder):
    packed = idx_folder / "train-images-idx3-ubyte.gz"
    unpacked = gzip.decompress(packed.read_bytes())
    packed.with_suffix("").write_bytes(unpacked)  # beside its archive: must not count twice
    everything, schema = load_source(settled(source=str(idx_folder)))
    assert everything.values.shape == (400, 6, 8)
    assert everything.values[:300].tobytes() == unpacked[16:]
    assert (everything.values[np.arange(400), everything.labels] == 255).all()
    assert (schema.white, schema.classes) == (255, 6)
    for count in (10, 300, 350):
        first, _ = load_source(settled(source=str(idx_folder), records=count))
        np.testing.assert_array_equal(first.values, everything.values[:count])


def test_labels_must_match_the_images(idx_folder, write_idx):
    labels = write_idx(idx_folder / "t10k-labels-idx1-ubyte", np.zeros(99, np.uint8))
    with pytest.raises(DataError, match="must hold 100 integers"):
        load_source(settled(source=str(idx_folder)))
    labels.unlink()
    with pytest.raises(DataError, match="no t10k-labels-idx1-ubyte beside it"):
        load_source(settled(source=str(idx_folder)))


HEADER = struct.pack(">HBBII", 0, 8, 2, 2, 3)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a", b"", "not an IDX file"),
        ("a", b"label,pixel", "not an IDX file"),
        ("a", HEADER[:6], "Cannot read"),
        ("a", HEADER + bytes(5), "does not hold the 2 records"),
        ("a", HEADER + bytes(7), "does not hold the 2 records"),
        ("a.gz", gzip.compress(HEADER + bytes(6))[:-6], "Cannot read"),
        ("a.gz", gzip.compress(struct.pack(">HBBII", 0, 8, 2, 2**31, 784)), "limit"),
    ],
    ids=["empty", "text", "short-header", "short", "long", "cut-archive", "bomb"],
)
def test_a_damaged_idx_file_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=cause):
        read_idx(tmp_path / name)


def test_under_privacy_the_labels_do_not_decide_the_number_of_classes(idx_folder):
    def classes(*settings):
        data = load_config(None, [f"data.source={idx_folder}", *settings]).data
        return load_holdings(data, 0, [])[1].classes

    assert (classes("privacy.unit=none"), classes(), classes("data.classes=7")) == (6, 10, 7)
    with pytest.raises(DataError, match="not one of the 5 classes"):
        classes("data.classes=5")
