"""Installing CrypTen in a folder of its own.

It cannot be an extra, since it requires a name that no longer exists. It also claims top-level
names such as `benchmarks` and `test`, so only child processes put the folder on their path.
"""

import os
import subprocess
import sys
from pathlib import Path

from secfl.errors import RunError

VERSION = "0.4.1"
_STAMP = f".installed-{VERSION}"


def folder() -> Path:
    """Inside the Python environment, so that it goes when that does."""
    default = Path(sys.prefix, "share", "secfl", "crypten")
    return Path(os.environ.get("SECFL_CRYPTEN") or default).absolute()


def is_installed() -> bool:
    return (folder() / _STAMP).exists()


def install() -> None:
    if is_installed():
        return
    try:
        folder().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(
            f"Cannot create {folder()}: {error.strerror}. Name another folder in SECFL_CRYPTEN."
        ) from None
    print(f"Installing CrypTen {VERSION} in {folder()} ...", file=sys.stderr, flush=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder())]
    for wanted in (["omegaconf"], ["--no-deps", f"crypten=={VERSION}"]):
        done = subprocess.run([*pip, *wanted], capture_output=True, text=True, check=False)
        if done.returncode:
            raise RunError(f"pip could not install CrypTen.\n{done.stderr.strip()}")
    (folder() / _STAMP).touch()
