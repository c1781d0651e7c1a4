"""Every client paid for each noised sum that it is in, at no less noise than the sum had."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

from secfl.audit.report import Check, Row
from secfl.audit.run_record import Record
from secfl.config.method import method_plan
from secfl.config.settings import Config
from secfl.federation.openings import declared
from secfl.methods import METHODS
from secfl.privacy import prototypes
from secfl.privacy.ledger import Budget, Release
from secfl.privacy.mechanisms import MARGIN

NAME = "Ledgers"
METHOD = (
    "For each noised sum that names a client, its ledger must hold a release of that name, and"
    " claim no more noise than the servers' record shows. For each upload it must hold one that"
    " the client noised. It may hold more, since a late release is paid for too. Parts and sampling"
    " rates must be those of the budget, and the client's own ledger must equal the servers' copy."
)

_TOLERANCE = 1 - 1e-9

#: How many releases had each noise multiplier.
Levels = Counter[float]


def check(record: Record) -> Check:
    config, budget = record.config, method_plan(record.config).budget
    noised = {name for (_, name), terms in declared(config).items() if terms.noised}
    sensitivities = _sensitivities(config)
    sums: defaultdict[int, defaultdict[str, Levels]] = defaultdict(lambda: defaultdict(Counter))
    uploads: Counter[int] = Counter()
    for opened, times in record.openings:
        sensitivity = sensitivities.get(opened.name)
        level = opened.noise / (MARGIN * sensitivity) if sensitivity else math.inf
        for client in opened.clients:
            if opened.kind == "sum" and opened.name in noised:
                sums[client][opened.name][level] += times
            elif opened.kind == "upload":
                uploads[client] += times
    rows = []
    for client, releases in record.ledgers.items():
        faults = [*_faults(releases, budget, sums[client], uploads[client])]
        faults += ["its two copies differ"] if client in record.differing else []
        summed = sum(levels.total() for levels in sums[client].values())
        cells = {"Releases": releases.total(), "Noised sums": summed, "Uploads": uploads[client]}
        name = f"client {client}"
        rows.append(Row({"Ledger": name, **cells, "Fault": "; ".join(faults)}, ok=not faults))
    paid = sum(releases.total() for releases in record.ledgers.values())
    finding = f"{paid:,} releases cover all that was opened" if rows else "there are no ledgers"
    return Check(NAME, METHOD, finding, rows)


def _sensitivities(config: Config) -> dict[str, float]:
    """Those that follow from the config. Of other sums, only the number is checked."""
    if config.method not in METHODS:
        return {}
    clip = config.dp_sgd.clip if config.privacy.unit == "record" else config.privacy.update_clip
    gradients = dict.fromkeys(("final", "probe", "signature"), clip)
    return gradients | {"means": prototypes.SENSITIVITY, "score": 1.0, "progress": 1.0}


def _faults(
    releases: Counter[Release], budget: Budget, sums: dict[str, Levels], uploads: int
) -> Iterator[str]:
    paid: defaultdict[str, Levels] = defaultdict(Counter)
    for release, count in releases.items():
        allowance = budget.get(release.allowance)
        if allowance and release.part == allowance.part and release.rate >= allowance.rate:
            paid[release.allowance][release.multiplier] += count
        else:
            yield f"a {release.allowance} release is not as budgeted"
    for name, levels in sums.items():
        if not _covers(paid[name], levels):
            yield f"a {name} sum is unpaid, or has less noise than was paid for"
    if uploads > sum(paid[name].total() for name in budget if budget[name].by_client):
        yield "an upload is unpaid"


def _covers(paid: Levels, opened: Levels) -> bool:
    """Whether each opening has a payment of its own, for as little noise or less."""
    events = [(level * _TOLERANCE, -count) for level, count in paid.items()] + [*opened.items()]
    return all(debt <= 0 for debt in accumulate(count for _, count in sorted(events)))
