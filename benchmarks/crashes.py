"""SIGKILL a rank at random moments, resume each time, and check the files and the budget.

python benchmarks/crashes.py --kills 20
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from safetensors.numpy import load_file

SECFL = [sys.executable, "-m", "secfl"]


def ranks_of(folder: Path) -> list[int]:
    """The processes that the launcher started for this folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words = (process / "cmdline").read_bytes().split(b"\0")
            is_rank = b"PMI_RANK=" in (process / "environ").read_bytes()
        except OSError:
            continue
        if is_rank and os.fsencode(folder) in words:
            found.append(int(process.name))
    return found


def check_files(folder: Path) -> None:
    """Raises if one cannot be read. Only the last line of a log may be cut short."""
    for path in folder.rglob("*.safetensors"):
        load_file(path)
    for path in folder.rglob("*.jsonl"):
        for line in path.read_bytes().split(b"\n")[:-1]:
            json.loads(line)


def crash_until_done(folder: Path, settings: list[str], kills: int, rng: random.Random) -> int:
    """Returns the kills made. Each comes within half a second of the job's first new round."""
    metrics, made = folder / "metrics.jsonl", 0
    while not (folder / "summary.json").exists():
        size = metrics.stat().st_size if metrics.exists() else 0
        how = [f"--resume={folder}"] if metrics.exists() else [f"--out={folder}", *settings]
        command = [*SECFL, "train", *how, "--ranks=5"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
            killed = False
            if made < kills:
                start_up = time.monotonic() + (rng.uniform(0.3, 2) if rng.random() < 0.2 else 1e9)
                while job.poll() is None and time.monotonic() < start_up:
                    if metrics.exists() and metrics.stat().st_size > size:
                        time.sleep(rng.uniform(0, 0.5))
                        break
                    time.sleep(0.01)
                if killed := bool(ranks := ranks_of(folder)):
                    os.kill(rng.choice(ranks), signal.SIGKILL)
            said = job.communicate()[0].decode()
        if job.returncode and not killed:
            sys.exit(said)
        made += killed
        check_files(folder)
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description="Crash and resume runs until so many kills.")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    rng, left = random.Random(args.seed), args.kills
    while left:
        with tempfile.TemporaryDirectory() as parent:
            folder = Path(parent, "run")
            left -= (made := crash_until_done(folder, [f"--set={s}" for s in args.set], left, rng))
            summary = json.loads((folder / "summary.json").read_text())
            audit = subprocess.run([*SECFL, "audit", folder], capture_output=True, cwd=parent)
            if audit.returncode:
                sys.exit(audit.stdout.decode())
            facts = {key: summary[key] for key in ("skipped", "clusters", "accuracy")}
            print(f"{made} kills, and the run passes its audit: {facts}", flush=True)


if __name__ == "__main__":
    main()
