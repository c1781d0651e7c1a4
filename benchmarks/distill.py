"""The experiments behind docs/distill-results.md. Each runs `secfl train` over real MPI ranks.

python benchmarks/distill.py pfllib shards
python benchmarks/distill.py scarce
"""

import argparse
import tempfile
from pathlib import Path

from training import LAUNCH, Trials, compare

import secfl

ABLATIONS = {
    "no sharpness-aware step": "distill.sharpness=0",
    "no pull to prototypes": "distill.prototype_weight=0",
    "no sample weights": "distill.sample_weights=false",
    "τ fixed at 1": "distill.tau=1",
    "no pseudo samples": "distill.samples=0",
}
PRIVATE = ["privacy.unit=record", "training.learning_rate=0.2", "dp_sgd.learning_rate=0.3"]


def measure_bytes() -> None:
    """The difference between runs of two and three rounds, so that the start is not in it."""
    print("| Method | Model | From a client | To a client |\n|---|---|---|---|")
    for method in ("fedavg", "distill"):
        for name, hidden in (("mlp", 128), ("cnn", 128), ("wide_cnn", 512)):
            settings = {"method": method, "model.name": name, "model.hidden": hidden}
            settings |= {"data.clients": 3, "data.records": 900, "data.partition": "iid"}
            settings |= {"distill.samples": 200}  # the same in both runs
            phases = []
            for rounds in (2, 3):
                with tempfile.TemporaryDirectory() as out:
                    file = LAUNCH / "distill.toml"
                    run = secfl.train(file, settings | {"rounds": rounds}, out=Path(out), ranks=6)
                phases.append(run.summary.phases["final"])
            one = phases[1] - phases[0]
            print(f"| `{method}` | `{name}` | {one.uploaded // 3:,} | {one.downloaded // 3:,} |")


def main() -> None:
    parser = argparse.ArgumentParser(description="Long experiments with distill.")
    parser.add_argument("experiment", choices=["pfllib", "scarce", "ablation", "private", "bytes"])
    parser.add_argument("partition", nargs="?", default="shards", help="for pfllib")
    parser.add_argument("--seeds", type=int, default=3, help="how many, counting from 0")
    parser.add_argument("--ranks", type=int, default=5)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()

    def trials(name: str, *settings: str, file: str = "distill.toml") -> Trials:
        return Trials(name, file, [*settings, *args.set], args.ranks)

    match args.experiment:
        case "pfllib":
            partition = f"data.partition={args.partition}"
            runs = [
                trials(method, f"method={method}", partition, file="pfllib.toml")
                for method in ("distill", "clustered", "local", "fedavg")
            ]
        case "scarce":
            runs = [trials("distill"), trials("local", "method=local")]
        case "ablation":
            runs = [trials(name, setting) for name, setting in ABLATIONS.items()]
        case "private":
            runs = [trials("distill", *PRIVATE), trials("local", "method=local", *PRIVATE)]
        case _:
            return measure_bytes()
    return compare(runs, range(args.seeds))


if __name__ == "__main__":
    main()
