"""The public data sets that `data.source` knows by name."""

import fcntl
import importlib.util
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from secfl.errors import DataError

FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


class Download(NamedTuple):
    url: str
    sha256: tuple[str, ...]
    """Of each of `FILES`."""


DOWNLOADS = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion-mnist": Download(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
    ),
}

INSTALLED = Path("/usr/share/datasets")
"""Debian's packages. Their archives are packed anew, so the published checksums do not fit."""


def read_digits() -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    # The table behind sklearn's load_digits(). Importing sklearn would cost each rank 0.7 s.
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise DataError("The digits come with scikit-learn, which is not installed.")
    path = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    table = np.loadtxt(path, delimiter=",", dtype=np.uint8)
    return table[:, :-1].reshape(-1, 8, 8), table[:, -1]


def fetch(name: str) -> Path:
    """The folder that holds the data set's files, after downloading any that it lacks."""
    if all((INSTALLED / name / file).is_file() for file in FILES):
        return INSTALLED / name
    import pooch

    mirror = os.environ.get("SECFL_MIRROR")
    url = f"{mirror.rstrip('/')}/{name}/" if mirror else DOWNLOADS[name].url
    folder = Path(os.environ.get("SECFL_CACHE") or pooch.os_cache("secfl")).expanduser() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise DataError(f"Cannot use {folder}: {error.strerror}. Set SECFL_CACHE.") from None
    try:
        # Ranks that start together take turns. On a file system without locks each downloads,
        # which is still safe: pooch moves a file into place only once it is checked.
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        for file, digest in zip(FILES, DOWNLOADS[name].sha256, strict=True):
            try:
                pooch.retrieve(url + file, f"sha256:{digest}", file, folder)
            except (OSError, ValueError) as error:
                raise DataError(
                    f"Cannot download {url}{file}: {_cause(error)}. Put the four files of {name} in"
                    f" {folder}, or set SECFL_MIRROR, or give data.source a folder that has them."
                ) from None
    finally:
        os.close(lock)
    return folder


def _cause(error: Exception) -> str:
    import requests

    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server cannot be reached"
    return str(error) if isinstance(error, OSError) else "its checksum is wrong, so it was dropped"
