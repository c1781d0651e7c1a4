"""The IDX format of MNIST and its relatives, plain or gzipped."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secfl.errors import DataError

MAX_BYTES = 2**30
"""The most that is read from one file, after decompression."""

_IMAGES = re.compile(r"(.*)images([-.])idx3-ubyte(\.gz)?")
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Path, limit: int | None = None) -> tuple[NDArray[Any], int]:
    """The file's first `limit` records (all by default), and how many it holds."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic = file.read(4)
            if len(magic) < 4 or any(magic[:2]) or magic[2] not in _TYPES or not 0 < magic[3] <= 4:
                raise DataError(f"{path} is not an IDX file of one to four dimensions.")
            dtype = np.dtype(_TYPES[magic[2]])
            total, *shape = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))
            if 0 in shape:
                raise DataError(f"{path} declares records with no values.")
            count = total if limit is None else min(limit, total)
            record = math.prod(shape) * dtype.itemsize
            # Judged by the header, so that a gzip bomb is never expanded.
            if max(count, 1) * record > MAX_BYTES:
                raise DataError(f"{path} declares more than the limit of {MAX_BYTES:,} bytes.")
            body = file.read(count * record)
            # Reading past the end also makes gzip verify its checksum.
            if len(body) < count * record or (count == total and file.read(1)):
                raise DataError(f"{path} does not hold the {total:,} records that it declares.")
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise DataError(f"Cannot read {path}: {error}.") from None
    return np.frombuffer(body, dtype).reshape(count, *shape), total


def read_idx_folder(path: Path, limit: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
    """A folder's images and labels, pooled with the training set first; or one image file's."""
    images: list[NDArray[np.uint8]] = []
    labels: list[NDArray[np.int64]] = []
    for image_file, label_file in _pairs(path):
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
    return np.concatenate(images), np.concatenate(labels)


def _pairs(source: Path) -> list[tuple[Path, Path]]:
    single = _IMAGES.fullmatch(source.name)
    folder = source.parent if single else source
    try:
        names = sorted(path.name for path in folder.iterdir() if path.is_file())
    except OSError as error:
        raise DataError(
            f"{folder}: {error.strerror}. data.source must be digits, mnist, fashion-mnist, a file"
            " that ends in .csv, .tsv, .txt or .npz, a folder of IDX files, or module:factory."
        ) from None
    # Keyed by prefix: a file that was unpacked beside its archive counts once.
    pairs: dict[str, tuple[Path, Path]] = {}
    for match in filter(None, [single] if single else map(_IMAGES.fullmatch, names)):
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
