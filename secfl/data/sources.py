"""The labelled images that an experiment divides: the embedded digits, or an IDX folder."""

import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secfl.data.idx import read_idx
from secfl.data.settings import MAX_CLASSES, Data
from secfl.errors import DataError

_IMAGES = re.compile(r"(.*)images([-.])idx3-ubyte(\.gz)?")


@dataclass(frozen=True)
class Schema:
    """What is public about the records: enough to build a model and to feed it."""

    height: int
    width: int
    white: int
    """The largest value that a pixel can take; the smallest is 0."""
    classes: int

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one record, as a model takes it."""
        return 1, self.height, self.width

    def to_inputs(self, pixels: NDArray[Any]) -> NDArray[np.float32]:
        """Raw pixels as a model's inputs: n × 1 × height × width, from 0 to 1."""
        scaled: NDArray[np.float32] = np.divide(pixels, self.white, dtype=np.float32, order="C")
        return scaled.reshape(-1, *self.shape)


@dataclass(frozen=True)
class Records:
    values: NDArray[Any]
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: slice | NDArray[np.intp]) -> "Records":
        return Records(self.values[index], self.labels[index])


def load_source(data: Data) -> tuple[Records, Schema]:
    """The first `data.records` records of `data.source`."""
    if data.source == "digits":
        records, white = _digits()[: data.records], 16
    else:
        records, white = _idx_folder(Path(data.source), data.records), 255
    if len(records) < (data.records or 0):
        raise DataError(
            f"data.records is {data.records:,}, but {data.source} holds only {len(records):,}."
        )
    classes = int(records.labels.max(initial=0)) + 1
    if data.classes and classes > data.classes:
        raise DataError(
            f"{data.source} has labels beyond the {data.classes} classes that data.classes allows."
            " Raise it: under privacy it is not taken from the records."
        )
    classes = data.classes or classes
    if records.labels.min(initial=0) < 0 or not 2 <= classes <= MAX_CLASSES:
        raise DataError(
            f"The labels in {data.source} must count from 0, with 2 to {MAX_CLASSES} classes."
        )
    _, height, width = records.values.shape
    return records, Schema(height, width, white, classes)


def _digits() -> Records:
    # The table behind sklearn's load_digits(). Importing sklearn would cost each rank 0.7 s.
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise DataError("The digits come with scikit-learn, which is not installed.")
    path = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    table = np.loadtxt(path, delimiter=",", dtype=np.uint8)
    return Records(table[:, :-1].reshape(-1, 8, 8), table[:, -1].astype(np.int64))


def _idx_folder(folder: Path, limit: int | None) -> Records:
    """The folder's image and label files, pooled with the training set first."""
    images: list[NDArray[np.uint8]] = []
    labels: list[NDArray[np.int64]] = []
    for image_file, label_file in _idx_pairs(folder):
        wanted = None if limit is None else limit - sum(map(len, labels))
        pixels, pixel_count = read_idx(image_file, wanted)
        classes, class_count = read_idx(label_file, wanted)
        if pixels.ndim != 3 or pixels.dtype != np.uint8:
            raise DataError(f"{image_file} must hold n × height × width unsigned bytes.")
        if classes.ndim != 1 or classes.dtype.kind == "f" or class_count != pixel_count:
            raise DataError(f"{label_file} must hold {pixel_count:,} integers, one an image.")
        if images and pixels.shape[1:] != images[0].shape[1:]:
            raise DataError(f"The images in {image_file} differ in size from the folder's others.")
        images.append(pixels)
        labels.append(classes.astype(np.int64))
    return Records(np.concatenate(images), np.concatenate(labels))


def _idx_pairs(folder: Path) -> list[tuple[Path, Path]]:
    try:
        names = sorted(path.name for path in folder.iterdir() if path.is_file())
    except OSError as error:
        raise DataError(
            f'data.source must be "digits" or a folder of IDX files. {folder}: {error.strerror}.'
        ) from None
    # Keyed by prefix: a file that was unpacked beside its archive counts once.
    pairs: dict[str, tuple[Path, Path]] = {}
    for match in filter(None, map(_IMAGES.fullmatch, names)):
        if match[1].startswith("."):  # macOS leaves "._" companions on other file systems
            continue
        stem = f"{match[1]}labels{match[2]}idx1-ubyte"
        label_name = next((name for name in (stem, f"{stem}.gz") if name in names), None)
        if label_name is None:
            raise DataError(f"{folder / match[0]} has no {stem} beside it.")
        pairs.setdefault(match[1], (folder / match[0], folder / label_name))
    if not pairs:
        raise DataError(f"{folder} holds no file named like train-images-idx3-ubyte[.gz].")
    return [pairs[prefix] for prefix in sorted(pairs, key=lambda name: "train" not in name)]
