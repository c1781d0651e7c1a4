"""Times secfl beside CrypTen, SPU and Flower, checks every result, and prints the ratios.

    python3 benchmarks/compare.py

It installs all four on first use. Every contender runs twice, and its better median counts.
"""

import os

import jobs
from jobs import KEEP_MEMORY, environment, print_table, rough

# Our workload: the peers' workload, and how many times faster than the fastest peer we aim to be.
TARGETS = {
    "one product": ("one product", 10),
    "product 1e6": ("product 1e6", 3),
    "dot product 1e6": ("dot product 1e6", 5),
    "matrix product 512": ("matrix product 512", 2),
    "matrix x vector 100x1e5": ("matrix x vector 100x1e5", 5),
    "x < y 1e6": ("x < y 1e6", 10),
    "x < y 1e6, full width": ("x < y 1e6, full width", 10),
    "aggregation": ("aggregation", 8),
    "aggregation, clients on one rank": ("aggregation", 8),
    "2-means": ("2-means", 5),
    "2-means, labels hidden": ("2-means", 2),
}
FLOWER_TARGET = 20


def best(runs):
    return {name: min((run[name] for run in runs), key=lambda r: r["ms"]) for name in runs[0]}


def our_run():
    one_rank = jobs.secfl(4, "aggregation")["aggregation"]
    return {
        **jobs.secfl(3, "headline"),
        **jobs.secfl(13, "aggregation"),
        "aggregation, clients on one rank": one_rank,
        **jobs.secfl(None, "processor"),
    }


def floor_ms(result, rates):
    """Generating, enciphering, copying and deciphering alone, spread evenly over the cores."""
    per_byte_moved = 2 / rates["cipher"] + 1 / rates["copy"]
    seconds = result["moved"] * per_byte_moved + result["generated"] / rates["generator"]
    return 1e3 * seconds / min(os.cpu_count(), 3)


def peer_cell(result):
    return rough(result["ms"]) + (f" ({result['wrong']} wrong)" if result["wrong"] else "")


def main():
    environment.install_secfl()
    environment.install_crypten()
    spu_python = environment.install_apart("spu", "spu==0.9.5")
    flower_python = environment.install_apart("flower", "flwr==1.42.0")

    ours, crypten, spu, flower = [], [], [], []
    for memory in ({}, KEEP_MEMORY):
        ours.append(our_run())
        crypten += [jobs.crypten(provider, "headline", memory) for provider in ("TTP", "TFP")]
        spu.append(jobs.results([spu_python, "run_spu.py"], memory))
        flower.append(jobs.results([flower_python, "run_flower.py"], memory))
    ours, crypten, spu, flower = map(best, (ours, crypten, spu, flower))
    rates = jobs.results([environment.PYTHON, "rates.py"])["rates"]

    rows = []
    for name, (theirs, target) in TARGETS.items():
        ms, floor = ours[name]["ms"], floor_ms(ours[name], rates)
        ratio = min(crypten[theirs]["ms"], spu[theirs]["ms"]) / ms
        peers = peer_cell(crypten[theirs]), peer_cell(spu[theirs])
        verdict = f"{target}×" + ("" if ratio >= target else ", missed")
        moved = rough(ours[name]["moved"] / 1e6)
        distance = f"{ms / floor:.1f}×" if floor > 0.1 else "–"
        rows.append([name, rough(ms), *peers, f"{ratio:.1f}×", verdict, moved, distance])
    print(f"Milliseconds, on {jobs.machine()}.")
    columns = [
        "Workload",
        "secfl",
        "CrypTen",
        "SPU",
        "Lead",
        "Target",
        "MB moved",
        "Over the floor",
    ]
    print_table(columns, rows)
    speeds = (f"{name} {rates[name] / 1e9:.0f} GB/s" for name in ("generator", "cipher", "copy"))
    print("\nThe floor:", ", ".join(speeds))

    mean, theirs = ours["processor time"], flower["processor time"]
    print_table(
        ["Mean of 10 × 1e6", "Processor ms", "Bytes a parameter", "Largest error"],
        [
            [name, rough(result["ms"]), f"{uploaded / 1e7:.4f}", f"{result['error']:.1e}"]
            for name, result, uploaded in [
                ("secfl", mean, ours["aggregation"]["uploaded"]),
                ("Flower SecAgg+", theirs, theirs["uploaded"]),
            ]
        ],
    )
    print(f"\nLead over Flower: {theirs['ms'] / mean['ms']:.1f}× (target {FLOWER_TARGET}×)")


if __name__ == "__main__":
    main()
