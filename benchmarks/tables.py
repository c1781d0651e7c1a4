"""Tables: the accuracy on scikit-learn's two, and how long large ones take to load."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from secfl.data.partition import load_holdings
from secfl.data.settings import Data

ROOT = Path(__file__).parents[1]
SETTINGS = {
    "No privacy": ["privacy.unit=none"],
    "ε = 8": [],
    "ε = 3": ["privacy.epsilon=3"],
    "ε = 8, not scaled": ["data.scaling=none"],
}
FORMS = {
    "plain": lambda text: text,
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "a cell missing in each row": lambda text: text.replace(",0.5,", ",,"),
}


def write(path: Path, rows: int, columns: int, form: str) -> None:
    """A hundred random rows, over and over."""
    values = np.random.default_rng(0).lognormal(size=(100, columns)).round(4)
    values[:, 1] = 0.5
    header = ",".join([*(f"x{column}" for column in range(columns)), "class\n"])
    block = "".join(
        f"{','.join(map(str, r))},{'ab'[n % 2]}\n" for n, r in enumerate(values.tolist())
    )
    path.write_text(FORMS[form](header) + FORMS[form](block) * (rows // 100))


def accuracy(seeds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def python(*args: object) -> None:
            command = [sys.executable, *map(str, args)]
            subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=300)

        def score(table: str, settings: list[str]) -> float:
            out = Path(tempfile.mkdtemp(dir=folder))
            options = ["--ranks=4", f"--out={out}", *(f"--set={s}" for s in settings)]
            python("-m", "secfl", "train", ROOT / "launch" / f"{table}.toml", *options)
            return 100 * json.loads((out / "summary.json").read_text())["accuracy"]

        python(ROOT / "examples" / "save_tables.py")
        print("| Setting | Breast cancer | Wine |\n|---|---|---|")
        for name, settings in SETTINGS.items():
            cells = []
            for table in "breast-cancer", "wine":
                scores = [score(table, [*settings, f"seed={seed}"]) for seed in range(seeds)]
                cells.append(f"{np.mean(scores):.1f} ({min(scores):.1f} to {max(scores):.1f})")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


def speed() -> None:
    """In processor time, beside NumPy's `loadtxt` on the numbers alone."""
    print("| Table | Form | Size | secfl | `loadtxt` |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        data = Data(source=str(path), label="class", labels=["a", "b"], missing="fill")
        for rows, columns in (1_000_000, 30), (1000, 20_000):
            for form in FORMS:
                write(path, rows, columns, form)
                started = time.process_time()
                load_holdings(data, 0, [0])
                ours, theirs = time.process_time() - started, ""
                if form == "plain":
                    np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(columns))
                    theirs = f"{time.process_time() - started - ours:.1f} s"
                size = f"{path.stat().st_size / 1e6:.0f} MB"
                print(f"| {rows:,} × {columns:,} | {form} | {size} | {ours:.1f} s | {theirs} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["accuracy", "speed"])
    parser.add_argument("--seeds", type=int, default=5, help="how many, counting from 0")
    args = parser.parse_args()
    if args.experiment == "accuracy":
        accuracy(args.seeds)
    else:
        speed()
