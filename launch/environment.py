"""Installs secfl and its peers inside the checkout. Needs only the standard library."""

import hashlib
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
PEERS = ROOT / ".peers"

SOURCES = ("secfl", "secfl/protocols", "secfl/parties")

TORCH = "torch==2.13.0"


def install_secfl(extras=""):
    if sys.version_info < (3, 11):  # noqa: UP036 - this runs before anything is installed
        sys.exit(f"secfl needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    _create(VENV)
    recipe = (ROOT / "setup.cfg").read_text()
    _pip_once(VENV, f"secfl{extras}", recipe, PYTHON, [TORCH, "--editable", f"{ROOT}{extras}"])
    # pip compiles no editable package, and every rank would do so where Python may not save it.
    subprocess.run([PYTHON, "-m", "compileall", "-q", *(ROOT / path for path in SOURCES)])


def install_crypten():
    if status := subprocess.call([PYTHON, "-m", "secfl", "audit", "--install-crypten"], cwd=ROOT):
        sys.exit(status)


def install_apart(name, requirement):
    """Install a peer in an environment of its own, and return its Python."""
    folder = PEERS / name
    _create(folder)
    _pip_once(folder, name, "", folder / "bin" / "python", [requirement])
    return folder / "bin" / "python"


def _create(folder):
    if not (folder / "bin" / "pip").exists():
        try:
            venv.create(folder, with_pip=True, symlinks=True)
        except subprocess.CalledProcessError:
            sys.exit("This Python cannot create environments. On Debian, install python3-venv.")


def _pip_once(folder, what, recipe, python, arguments):
    digest = hashlib.sha256(repr((recipe, arguments)).encode()).hexdigest()
    stamp = folder / f".installed-{what}"
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing {what} in {folder.relative_to(ROOT)} ...", file=sys.stderr, flush=True)
    pip = subprocess.run(
        [python, "-m", "pip", "install", "--quiet", *arguments], capture_output=True, text=True
    )
    if pip.returncode:
        sys.exit(f"{pip.stderr}\npip could not install {what}.")
    stamp.write_text(digest)
