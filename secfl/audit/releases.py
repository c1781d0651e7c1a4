"""Running the noise mechanisms under a real ledger, and what an attacker sees of them."""

from typing import Literal, NamedTuple

import numpy as np

from secfl.audit import wire
from secfl.audit.client_jobs import mean_job
from secfl.audit.harness import Bench
from secfl.config.section import QUORUM
from secfl.config.settings import Privacy
from secfl.privacy import mechanisms
from secfl.privacy.ledger import Allowance, Ledger
from secfl.protocols.ring import Array

_ALLOWANCE, _SENSITIVITY = "audit", 0.5


class Spending(NamedTuple):
    """A whole budget, spent on equal releases."""

    noised_by: Literal["client", "servers"]
    epsilon: float
    releases: int = 1
    rate: float = 1.0

    @property
    def privacy(self) -> Privacy:
        return Privacy(epsilon=self.epsilon)


def observe(bench: Bench, spending: Spending, size: int, present: bool) -> dict[str, Array]:
    """By attacker, the sum of the releases. Each value has a record's largest effect, or none."""
    rate = spending.rate
    ledger = Ledger(spending.privacy, {_ALLOWANCE: Allowance(1.0, spending.releases, rate=rate)})
    totals: dict[str, Array] = {}
    for _ in range(spending.releases):
        values = np.zeros(size)
        values[mechanisms.poisson_sample(size, rate) if rate < 1 else ...] = present * _SENSITIVITY
        bounded = mechanisms.Bounded({"a client's noise": values}, _SENSITIVITY, rate=rate)
        multiplier = ledger.multiplier(_ALLOWANCE)
        if spending.noised_by == "client":
            seen = mechanisms.add_noise(ledger, _ALLOWANCE, bounded, multiplier)
        else:
            seen = _seen_by_servers(bench, ledger, bounded, multiplier)
        totals = {attacker: totals.get(attacker, 0) + part for attacker, part in seen.items()}
    return totals


def _seen_by_servers(
    bench: Bench, ledger: Ledger, bounded: mechanisms.Bounded, multiplier: float
) -> dict[str, Array]:
    """Each server adds the other's noised share, from the wire, to its own share before noise."""
    size = bounded.size
    plan = mechanisms.sum_plan(_SENSITIVITY, multiplier, [1] * QUORUM, size)
    [update] = mechanisms.entrust(ledger, _ALLOWANCE, bounded, plan).values()
    views = bench.one(mean_job(plan, [update] + [np.zeros(size)] * (QUORUM - 1)))
    (word, scale), seen = plan.real_lane, {}
    for server, own in enumerate([wire.expansions(views, 0, (0,)), wire.uploaded(views[1])]):
        other = np.concatenate([exchange[1 - server] for exchange in wire.rounds(views)])
        total = np.sum([part.view(word)[:size] for part in (*own, other)], 0, word)
        seen[f"the sum, to server {server}"] = total.view(f"i{word.itemsize}") / scale
    return seen
