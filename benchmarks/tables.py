"""How long large tables take to load, beside NumPy's `loadtxt` on the same numbers."""

import tempfile
import time
from pathlib import Path

import numpy as np

from secfl.data.partition import load_holdings
from secfl.data.settings import Data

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


def main() -> None:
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
    main()
