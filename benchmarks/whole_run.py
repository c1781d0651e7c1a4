"""The timings in docs/speed.md: each command from start to finish, as a user runs it.

python benchmarks/whole_run.py methods
python benchmarks/whole_run.py inputs
python benchmarks/whole_run.py commands
python benchmarks/whole_run.py round
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np

from secfl import Result
from secfl.outcome import Phase

HERE = Path(__file__).parent
CORES = os.cpu_count() or 1
LINKS = ((1e9, 0.001), (1e8, 0.05))
"""Bits a second, and seconds one way."""
HOPS = 5
"""In a request: to the clients and back, twice between the servers on who counts, and a notice."""
NONE, SHARED = "privacy.unit=none", f"--ranks={3 + CORES}"
FASHION = ("data.source=fashion-mnist", "method=fedavg")


def secfl(*args: object, env: dict[str, str] | None = None, fails: bool = False) -> float:
    started, command = time.perf_counter(), [sys.executable, "-m", "secfl", *map(str, args)]
    job = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
    if bool(job.returncode) != fails:
        sys.exit(job.stdout + job.stderr)
    return time.perf_counter() - started


def train(scratch: Path, *settings: str, watched: bool = False) -> tuple[Result, float, Counter]:
    """The run, its whole time, and its ranks' processor time by kind."""
    folder, times = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
    path = os.pathsep.join([str(HERE / "stopwatch"), *sys.path[1:]])
    env = {"PYTHONPATH": path, "STOPWATCH": str(times)} if watched else {}
    options = (s if s.startswith("--") else f"--set={s}" for s in settings)
    wall = secfl("train", *options, "--out", folder, env=env)
    spent = sum((Counter(json.loads(file.read_text())) for file in times.iterdir()), Counter())
    return Result.open(folder), wall, spent


def table(scratch: Path, runs: dict[str, tuple[str, ...]]) -> None:
    print(
        "| Run | Whole, s | Start-up | Learning | Cryptography | Waiting | Requests | Server rounds"
        " | MB | 1 Gbit/s, s | 100 Mbit/s, s |\n" + "|---" * 11 + "|"
    )
    for name, settings in runs.items():
        result, wall, spent = train(scratch, *settings, watched=True)
        phases = result.summary.phases
        total = sum((phase for key, phase in phases.items() if key != "start"), Phase())
        busy = [spent[kind] / CORES for kind in ("learning", "cryptography")]
        moved = total.uploaded + total.downloaded + total.servers
        hops = HOPS * total.requests + total.server_rounds
        seconds = (wall, wall - total.seconds, *busy, total.seconds - sum(busy))
        cells = [name, *(f"{s:.1f}" for s in seconds), total.requests, total.server_rounds]
        cells += [f"{moved / 1e6:,.0f}"]
        cells += [f"{wall + 8 * moved / rate + hops * delay:.0f}" for rate, delay in LINKS]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def methods(scratch: Path) -> None:
    runs = {"The default, on 11 ranks": ()}
    for method, unit in itertools.product(
        ("clustered", "fedavg", "local_dp", "distill", "local"), ("record", "client", "none")
    ):
        if unit != "client" or method in ("fedavg", "local_dp"):
            runs[f"`{method}`, `{unit}`"] = (f"method={method}", f"privacy.unit={unit}", SHARED)
    table(scratch, runs)


def inputs(scratch: Path) -> None:
    rng, wide = np.random.default_rng(0), scratch / "wide.csv"
    values = rng.normal(size=(2000, 2000)) * 10 ** rng.uniform(-2, 3, 2000)
    header = ",".join([*(f"c{column}" for column in range(2000)), "y"])
    np.savetxt(wide, np.c_[values, values[:, 0] > 0], "%.5g", ",", header=header, comments="")
    common = (*FASHION, "rounds=20", SHARED)
    runs = {
        "CSV, 2,000 × 2,000": (*common, f"data.source={wide}", "data.label=y", "data.classes=2"),
        "7,000 images": (*common, "data.records=7000"),
        "70,000 images": common,
        "7,000 images, the CNN": (*common, "data.records=7000", "model.name=cnn"),
        "7,000 images, 50 clients": (*common, "data.records=7000", "data.clients=50"),
        "The same, `clustered`": (
            *common, "data.records=7000", "data.clients=50", "method=clustered",
            "data.partition=label_shift",
        ),
    }  # fmt: skip
    table(scratch, runs)


def commands(scratch: Path) -> None:
    run, rng = train(scratch, SHARED)[0].folder, np.random.default_rng(0)
    for rows in (100, 100_000):
        np.savetxt(scratch / f"{rows}.csv", rng.integers(17, size=(rows, 64)), "%d", ",")
    timed = {
        "--help": lambda: secfl("--help"),
        "train, with a config error": lambda: secfl("train", "--set=round=3", fails=True),
        "train --dry-run": lambda: secfl("train", "--dry-run"),
        "predict, 100 rows": lambda: secfl("predict", run, "--client=0", scratch / "100.csv"),
        "predict, 1e5 rows": lambda: secfl("predict", run, "--client=0", scratch / "100000.csv"),
        "report": lambda: secfl("report", run),
        "audit DIR": lambda: secfl("audit", run, "--out", tempfile.mkdtemp(dir=scratch)),
    }
    print("| `secfl` | Seconds |\n|---|---|")
    for name, command in timed.items():
        print(f"| {name} | {median(command() for _ in range(3)):.2f} |", flush=True)


def hand_written(model: str, settings: tuple[str, ...], rounds: int) -> list[float]:
    """FedAvg as one would write it in torch, in one process with all the cores."""
    import torch

    from secfl.config.loading import load_config
    from secfl.data.partition import load_holdings
    from secfl.learning.models import build_model

    config = load_config(None, settings)
    holdings, schema = load_holdings(config.data, 0, range(config.data.clients))
    data = [
        (torch.from_numpy(schema.to_inputs(h.train.values)), torch.tensor(h.train.labels))
        for h in holdings.values()
    ]
    net = build_model(model, schema.shape, schema.classes, config.model.hidden)
    optimizer = torch.optim.SGD(net.parameters(), config.training.learning_rate)
    state, best = {k: v.clone() for k, v in net.state_dict().items()}, []
    for threads in (1, CORES):
        torch.set_num_threads(threads)
        times = []
        for _ in range(rounds):
            started, total = time.perf_counter(), dict.fromkeys(state, 0)
            for x, y in data:
                net.load_state_dict(state)
                for batch in torch.randperm(len(y)).split(config.training.batch_size):
                    optimizer.zero_grad()
                    torch.nn.functional.cross_entropy(net(x[batch]), y[batch]).backward()
                    optimizer.step()
                total = {k: total[k] + len(y) * v for k, v in net.state_dict().items()}
            state = {k: v / sum(len(y) for _, y in data) for k, v in total.items()}
            times.append(time.perf_counter() - started)
        best = min(best or times, times, key=median)
    return best


def one_round(scratch: Path) -> None:
    print("| Model | Records | Secure, s | Plain, s | Ratio | Torch loop, s |\n" + "|---" * 6 + "|")
    for model, records, rounds in (("mlp", 70_000, 10), ("cnn", 14_000, 5)):
        settings = (*FASHION, NONE, "data.clients=10", "training.epochs=1", f"model.name={model}")
        settings += ("training.learning_rate=0.05", f"data.records={records}", f"rounds={rounds}")
        times: dict[str, list[float]] = {"secure": [], "plain": []}
        for kind in [*times, *reversed(times)] * 4:  # in turns, so that a busy spell hits both
            result = train(scratch, *settings, f"aggregation={kind}", SHARED)[0]
            times[kind].append(float(np.median(np.diff([r.seconds for r in result.rounds()]))))
        secure, plain = map(median, times.values())
        ratios = np.divide(*times.values())
        ratio = f"{median(ratios):.3f} ({ratios.min():.2f} to {ratios.max():.2f})"
        loop = median(hand_written(model, settings, 3))
        cells = f"{secure:.3f} | {plain:.3f} | {ratio} | {loop:.3f}"
        print(f"| `{model}` | {records:,} | {cells} |", flush=True)


if __name__ == "__main__":
    parts = {"methods": methods, "inputs": inputs, "commands": commands, "round": one_round}
    parser = argparse.ArgumentParser(description="Whole commands, timed.")
    parser.add_argument("part", choices=parts)
    with tempfile.TemporaryDirectory() as folder:
        parts[parser.parse_args().part](Path(folder))
