"""The experiments behind docs/training-results.md. Each runs `secfl train` over real MPI ranks.

python benchmarks/training.py digits
python benchmarks/training.py groups rotation
python benchmarks/training.py overhead
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median

from secfl.config.loading import load_config
from secfl.disk.run_folder import RunFolder
from secfl.disk.summary import Summary

LAUNCH = Path(__file__).parents[1] / "launch"


class Trials:
    """One experiment, run once for each seed that is added."""

    def __init__(self, name: str, file: str, settings: list[str], ranks: int | None) -> None:
        self.name, self._file, self._settings, self._ranks = name, LAUNCH / file, settings, ranks
        self.summaries: list[Summary] = []
        self.walls: list[float] = []

    def add(self, seed: int) -> None:
        options = [f"--set={setting}" for setting in [*self._settings, f"seed={seed}"]]
        options += [f"--ranks={self._ranks}"] if self._ranks else []
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "secfl", "train", str(self._file), "--out", out]
            started = time.perf_counter()
            job = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
            self.walls.append(time.perf_counter() - started)
            if job.returncode:
                sys.exit(job.stderr)
            self.summaries.append(self.read(RunFolder(Path(out))))

    def read(self, folder: RunFolder) -> Summary:
        return folder.read_summary()

    def row(self) -> str:
        data = load_config(self._file, self._settings).data
        groups = data.groups if data.planted else 1
        planted = [tuple(range(group, data.clients, groups)) for group in range(groups)]
        runs = self.summaries
        accuracies = [100 * run.accuracy for run in runs]
        cells = [
            self.name,
            f"{sum(run.clusters == planted for run in runs)} of {len(runs)}",
            f"{mean(accuracies):.1f} ({min(accuracies):.1f} to {max(accuracies):.1f})",
            f"{median(run.seconds for run in runs):.2f}",
            f"{median(self.walls):.1f}",
            f"{median(run.traffic.uploaded for run in runs) / 1e6:.1f}",
        ]
        return f"| {' | '.join(cells)} |"


def compare(experiments: list[Trials], seeds: range) -> None:
    """Print a table. The experiments take turns, so that a busy spell does not hit only one."""
    for seed in seeds:
        for trials in experiments:
            trials.add(seed)
    print("| Run | Planted groups | Accuracy, % | Rounds, s | Whole command, s | Uploads, MB |")
    print("|---|---|---|---|---|---|")
    print(*(trials.row() for trials in experiments), sep="\n")


def differences(ours: Trials, reference: Trials) -> None:
    pairs = list(zip(ours.summaries, reference.summaries, strict=True))
    same = sum(first.clusters == second.clusters for first, second in pairs)
    gap = max(100 * abs(first.accuracy - second.accuracy) for first, second in pairs)
    ratios = [first.seconds / second.seconds for first, second in pairs]
    print(
        f"\n{ours.name} against {reference.name}: the same clusters in {same} of {len(pairs)};"
        f" accuracy at most {gap:.2f} points apart; rounds take {median(ratios):.3f} times as long"
        f" ({min(ratios):.3f} to {max(ratios):.3f})."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Long training experiments.")
    parser.add_argument("experiment", choices=["digits", "groups", "baselines", "overhead"])
    parser.add_argument("partition", nargs="?", default="rotation", help="of Fashion-MNIST")
    parser.add_argument("--seeds", type=int, default=10, help="how many, counting from 0")
    parser.add_argument("--ranks", type=int, help="default: one for each client")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()

    def digits(name: str, file: str, *settings: str) -> Trials:
        return Trials(name, file, ["privacy.unit=none", *settings, *args.set], args.ranks)

    def fashion(name: str, *settings: str) -> Trials:
        return digits(name, "fashion-mnist.toml", f"data.partition={args.partition}", *settings)

    methods = ["fedavg", "local"]
    match args.experiment:
        case "digits":
            experiments = [
                digits("clustered", "digits.toml"),
                *(digits(method, "digits.toml", f"method={method}") for method in methods),
                digits("clustered as described", "as-described.toml"),
                digits("clustered, four groups", "four-groups.toml"),
            ]
        case "groups":
            experiments = [fashion("clustered")]
            if args.partition != "iid":
                experiments.append(fashion("true groups", "clustered.true_groups=true"))
        case "baselines":
            experiments = [fashion(method, f"method={method}") for method in methods]
        case _:
            experiments = [
                fashion(aggregation, f"aggregation={aggregation}", "clustered.noise=0")
                for aggregation in ("secure", "plain")
            ]
    compare(experiments, range(args.seeds))
    if args.experiment in ("groups", "overhead") and len(experiments) == 2:
        differences(*experiments)


if __name__ == "__main__":
    main()
