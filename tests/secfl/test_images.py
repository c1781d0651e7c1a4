from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

from secfl.data.schema import Schema
from secfl.data.unlabelled import read_values
from secfl.errors import DataError

DIGITS = Schema(shape=(1, 8, 8), labels=tuple("0123456789"), white=16)
PIXELS = load_digits().data[:3].astype(np.uint8)
NAMES = [f"pixel{number}" for number in range(64)]


def table(header=None, cell="{}", sep=",", before=(), after=(), end="\n"):
    rows = [[*before, *map(cell.format, row), *after] for row in PIXELS.tolist()]
    return "".join(sep.join(map(str, row)) + end for row in [*([header] if header else []), *rows])


TABLES = {
    "bare": table(),
    "tabs": table(sep="\t"),
    "numpy": "# saved by numpy\n" + table(cell="{:.18e}", sep=" "),
    "aligned": table(cell="{:3d}", sep=" "),
    "padded": table(NAMES, sep=", "),
    "pandas": table(["", *range(64)], before=[7]),
    "pandas-without-index": table(list(range(64))),
    "pandas-with-target": table([*range(64), "target"], after=[3]),
    "kaggle": table(["label", *NAMES], before=["Ankle boot"]),
    "unfilled-labels": table([*NAMES, "Label"], after=[""]),
    "r": table(['""', *(f'"V{n + 1}"' for n in range(64))], before=['"1"']),
    "excel": "\ufeffsep=;\r\n" + table(NAMES, cell="{},0", sep=";", end="\r\n") + ";;;\r\n",
    "title": "Digits, scanned in May\n\n" + table(NAMES, after=[""], end="\n\n"),
    "notes": table([*NAMES, "notes"], after=["blurred"]),
    "sorted-by-name": "".join(
        ",".join(str(row[column]) for column in np.argsort(NAMES)) + "\n"
        for row in [NAMES, *PIXELS]
    ),
    "sklearn": table([f"pixel_{n // 8}_{n % 8}" for n in range(64)] + ["target"], after=[1]),
    "old-mac": table(end="\r"),
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_are_read_as_people_save_them(tmp_path, form):
    path = tmp_path / "images.CSV"
    path.write_bytes(TABLES[form].encode())
    np.testing.assert_array_equal(read_values(path, DIGITS), PIXELS)


BAD_TABLES = {
    "65 columns of values, but the model takes 64": table(before=[3]),
    "row 4: 2 cells, but the table has 64": table() + "1,2\n",
    "row 1: 2 columns": "1,2\n" + table(),
    "row 2, column 'pixel0': 'O' is not a number": table(NAMES).replace("\n0,", "\nO,", 1),
    "row 1, column 1: the value is missing": table()[1:],
    "out of order": table([f"x{n % 8}y{n // 8}" for n in range(64)]),
    "row 1, column 1: 'x' is not a number": table(["x"] * 64),
    "row 4, column 1: the value is missing": table() + "nan" + table()[1:],
    "image 1, pixel 3 is 50, but the model takes values from 0 to 16": table(cell="{}0"),
    "looks scaled to 0..1": table(cell="{}e-2"),
    "holds no records": ",".join(NAMES),
    "holds no row of 64 numbers": "",
}


@pytest.mark.parametrize("cause", BAD_TABLES)
def test_a_doubtful_table_is_refused_with_its_place(tmp_path, cause):
    path = tmp_path / "images.csv"
    path.write_text(BAD_TABLES[cause])
    with pytest.raises(DataError, match=cause):
        read_values(path, DIGITS)


@pytest.mark.parametrize(
    "array",
    [
        PIXELS,
        PIXELS.astype(">f8").reshape(3, 8, 8),
        np.asfortranarray(PIXELS.reshape(3, 1, 8, 8)),
        PIXELS.astype(np.float16).reshape(3, 8, 8, 1),
        PIXELS[0],
        PIXELS[0].reshape(8, 8),
    ],
)
def test_npy_images_are_read_in_any_usual_layout(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_array_equal(
        read_values(tmp_path / "a.npy", DIGITS), PIXELS[: array.size // 64]
    )


@pytest.mark.parametrize("dtype", ["u1", "i4", "f4"])
@pytest.mark.parametrize("name", ["t10k-images-idx3-ubyte.gz", "a.idx"])
def test_idx_images_are_read(tmp_path, write_idx, name, dtype):
    path = write_idx(tmp_path / name, PIXELS.reshape(3, 8, 8).astype(dtype))
    np.testing.assert_array_equal(read_values(path, DIGITS), PIXELS)


@pytest.mark.parametrize(
    ("array", "cause"),
    [(PIXELS.T, r"shape \(64, 3\)"), (PIXELS.astype(str), "not numbers"), (-1.0 * PIXELS, "is -5")],
)
def test_an_unsuitable_array_is_refused(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(DataError, match=cause):
        read_values(tmp_path / "a.npy", DIGITS)


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    np.save(tmp_path / "a.npy", np.array([Trap()]))
    with pytest.raises(DataError, match="not an NPY array of numbers"):
        read_values(tmp_path / "a.npy", DIGITS)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("scale", "right", "wrong", "cause"),
    [
        ({"centres": (0.3,), "spreads": (0.4,)}, PIXELS / 16, 15 * PIXELS, "trained on 0.3 ± 0.4"),
        ({"centres": (70.0,), "spreads": (90.0,)}, 15 * PIXELS, PIXELS / 16, "trained on 70 ± 90"),
        ({}, PIXELS / 16, PIXELS.astype(np.uint8), "holds bytes"),
    ],
)
def test_images_on_another_scale_than_in_training_are_refused(tmp_path, scale, right, wrong, cause):
    schema, path = replace(DIGITS, white=None, **scale), tmp_path / "a.npy"
    np.save(path, right)
    np.testing.assert_array_equal(read_values(path, schema), right)
    np.save(path, wrong)
    with pytest.raises(DataError, match=cause):
        read_values(path, schema)
