"""The ε of each client's releases, worked out again."""

import functools
from collections import Counter
from typing import get_args

from secfl.audit.composition import composed_epsilon
from secfl.audit.report import Check, Plot, Row, Series
from secfl.audit.run_record import Record
from secfl.privacy.ledger import Part

NAME = "ε, recomputed"
METHOD = (
    "Each client's releases are composed from their noise multipliers and sampling rates, with none"
    " of the ledger's code: exactly for full batches, and by Rényi divergences for sampled ones. A"
    " record is for training or for validation, so each part must be within the claim on its own. A"
    " lower figure is no better guarantee: noise levels may depend on earlier outputs, and then"
    " only the cap is proved."
)


def check(record: Record) -> Check:
    privacy = record.config.privacy

    @functools.cache  # most clients' ledgers are alike
    def epsilon(releases: frozenset[tuple[tuple[float, float], int]]) -> float:
        return composed_epsilon(dict(releases), privacy.delta)

    spent: dict[Part, list[float]] = {part: [] for part in get_args(Part)}
    rows = []
    for client, releases in record.ledgers.items():
        for part, found in spent.items():
            levels: Counter[tuple[float, float]] = Counter()
            for release, count in releases.items():
                levels[release.multiplier, release.rate] += count * (release.part == part)
            found.append(epsilon(frozenset((+levels).items())))
        cells = {f"ε of {part} records": found[-1] for part, found in spent.items()}
        holds = max(cells.values()) <= privacy.epsilon
        rows.append(Row({"Ledger": f"client {client}", **cells, "Claimed": privacy.epsilon}, holds))
    if not rows:
        return Check(NAME, METHOD, "there are no ledgers", [])
    clients = [float(client) for client in record.ledgers]
    series = [Series(f"{part} records", clients, found, "points") for part, found in spent.items()]
    ends = [clients[0] - 0.5, clients[-1] + 0.5]
    series.append(Series("the claim", ends, [privacy.epsilon] * 2, "limit"))
    plot = Plot("What each client's releases add up to.", "client", "ε", series)
    most = max(map(max, spent.values()))
    finding = f"at most {most:.6g}, against a claim of {privacy.epsilon:g}"
    return Check(NAME, METHOD, finding, rows, plots=[plot])
