"""Times `secfl audit`, and counts how often the honest code passes it in a row.

Usage: python benchmarks/audit.py [RUNS]. Each run has new inputs. It stops at the first failure.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KINDS = {
    "quick, one process": ["--quick"],
    "quick, MPI": ["--quick", "--mpi"],
    "full, one process": [],
    "full, MPI": ["--mpi"],
}


def processor_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def audit(options):
    """Seconds on the clock, and of the processor in all processes."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "secfl", "audit", *options, "--out", out]
        start, used = time.monotonic(), processor_seconds()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode or json.loads(Path(out, "audit.json").read_text())["status"] != "passed":
            sys.exit(done.stdout + done.stderr)
        return time.monotonic() - start, processor_seconds() - used


if __name__ == "__main__":
    times = {kind: [] for kind in KINDS}
    for run in range(int(sys.argv[1]) if sys.argv[1:] else 20):
        for kind, options in KINDS.items():
            times[kind].append(audit(options))
            clock, processor = times[kind][-1]
            print(f"{run + 1}. {kind}: passed in {clock:.1f} s ({processor:.1f})", flush=True)
    print("\n| Audit | Passed | Fastest | Median | Slowest | Processor |\n" + "|---" * 6 + "|")
    for kind, found in times.items():
        clock, processor = zip(*found, strict=True)
        seconds = min(clock), statistics.median(clock), max(clock), statistics.median(processor)
        print(f"| {kind} | {len(found)} | " + " | ".join(f"{s:.1f}" for s in seconds) + " |")
