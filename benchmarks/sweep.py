"""Looks for cliffs: every operation at every size, in both rings, beside CrypTen.

Usage: python3 benchmarks/sweep.py. All run with glibc told to keep freed memory.
"""

import jobs
from jobs import KEEP_MEMORY, environment, print_table, rough


def cell(results, name):
    return rough(results[name]["ms"]) if name in results else "–"


def main():
    environment.install_secfl()
    environment.install_crypten()
    ours = jobs.secfl(3, "sweep", 64, variables=KEEP_MEMORY)
    others = [
        jobs.secfl(3, "sweep", 32, variables=KEEP_MEMORY),
        jobs.secfl(None, "simulate", 64, variables=KEEP_MEMORY),
    ]
    crypten = jobs.crypten("TFP", "sweep", KEEP_MEMORY)  # its fastest setting
    leads = {name: crypten[name]["ms"] / ours[name]["ms"] for name in crypten}
    rows = [
        [
            *name.split("|"),
            *(cell(results, name) for results in (ours, *others, crypten)),
            f"{leads[name]:.1f}×" if name in leads else "–",
        ]
        for name in ours
    ]
    print(f"Milliseconds, on {jobs.machine()}. In 32 bits, – is a RangeError at any precision.")
    print_table(["Operation", "Size", "MPI", "MPI, 32 bits", "simulate", "CrypTen", "Lead"], rows)
    print("\nBehind CrypTen:", [name for name, lead in leads.items() if lead < 1] or "nowhere")

    large = [jobs.secfl(4, "large_clustering", *shape) for shape in [(1000, 5130), (20, 10**6)]]
    print_table(
        ["2-means", "ms", "Share, MB", "Server's peak, MB", "Before the input, MB"],
        [
            [name, *(rough(result[key]) for key in ("ms", "share", "peak", "idle"))]
            for results in large
            for name, result in results.items()
        ],
    )


if __name__ == "__main__":
    main()
