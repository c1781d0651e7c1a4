"""The IDX format of MNIST and its relatives, plain or gzipped."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secfl.errors import DataError

MAX_BYTES = 2**30
"""The most that is read from one file, after decompression."""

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
