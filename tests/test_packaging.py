import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, as an installer would."""
    folder = tmp_path_factory.mktemp("dist")
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(command, check=True, capture_output=True, cwd=folder)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_every_module_under_one_name(wheel):
    modules = {
        path.relative_to(ROOT).as_posix().removeprefix("secfl/")
        for package in ("secfl", "protocols", "parties")
        for pattern in ("*.py", "*.html")
        for path in (ROOT / package).rglob(pattern)
    }
    packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {f"secfl/{name}" for name in [*modules, "py.typed"]}


def test_the_wheel_trains_from_another_folder(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")

    def python(*arguments):
        variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True, timeout=120)

    assert str(tmp_path) in python("-c", "import secfl.protocols as p; print(p.__file__)")
    settings = ["--set", "method=fedavg", "--set", "rounds=2"]
    python("-m", "secfl", "train", *settings, "--ranks", "4", "--out", "run")
    assert json.loads((tmp_path / "run/summary.json").read_text())["clusters"] == [list(range(8))]
