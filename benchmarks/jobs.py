"""Starting the contenders, and reading what they report."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "launch"))
import environment  # noqa: E402

#: Peers are also timed with glibc told to keep freed memory, which speeds them up.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def results(command, variables=None):
    """The results that a command reports, by name."""
    variables = os.environ | {"OMP_NUM_THREADS": "1"} | (variables or {})
    print("running", *(Path(str(word)).name for word in command), file=sys.stderr, flush=True)
    job = subprocess.run(
        [str(word) for word in command], cwd=HERE, env=variables, capture_output=True, text=True
    )
    lines = [line[7:] for line in job.stdout.splitlines() if line.startswith("RESULT ")]
    if job.returncode or not lines:
        sys.exit(f"{job.stdout}{job.stderr}\nThat job failed.")
    return {result["name"]: result for result in map(json.loads, lines)}


def secfl(ranks, *arguments, variables=None):
    """Our results, which must each be within the error that we state for them."""
    launcher = [environment.PYTHON.with_name("mpiexec"), "-n", ranks] if ranks else []
    found = results([*launcher, environment.PYTHON, "run_secfl.py", *arguments], variables)
    for name, result in found.items():
        if result["error"] > result["stated"]:
            sys.exit(f"secfl is wrong: {name} errs by {result['error']}, not {result['stated']}")
    return found


def crypten(provider, suite, variables):
    return results([environment.PYTHON, "run_crypten.py", provider, suite], variables)


def print_table(header, rows):
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")


def rough(number):
    """Three significant digits."""
    return f"{float(f'{number:.3g}'):,g}"


def machine():
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
