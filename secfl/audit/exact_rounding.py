"""Truncation rounds up as often as it should, so that errors do not pile up."""

import numpy as np

from secfl.audit import chance
from secfl.audit.harness import Bench
from secfl.audit.integers import as_words, split
from secfl.audit.report import Check, Row
from secfl.audit.ring_jobs import ring_job, sum_of_shares

NAME = "Unbiased rounding"
METHOD = (
    "One value is truncated many times. The share of results that are rounded up must be the"
    " value's fraction, whether its shares are random or one server holds it all."
)

_SHIFT = 20
_VALUES = (0.25, -0.25, 1000.5, 0.9375, -7.96875)


def check(bench: Bench) -> Check:
    rng, size = bench.rng(NAME), 1 << (15 if bench.quick else 19)
    limit, rows = chance.limit(2 * len(_VALUES)), []
    for value in _VALUES:
        words = as_words(np.array([int(value * 2**_SHIFT)]), 64).repeat(size)
        for kind, shares in (("random", split(rng, words)), ("lopsided", (words, 0 * words))):
            views = bench.one(ring_job("truncation", 64, [shares], recorded=False, shift=_SHIFT))
            ups = np.array(np.count_nonzero(sum_of_shares(views).view(np.int64) > value))
            deviation = abs(float(chance.deviation(ups, size, value % 1)))
            cells = {"Rounded up": float(ups / size), "Expected": value % 1, "Deviation": deviation}
            name = f"{value:g} in {kind} shares"
            rows.append(Row({"Value": name, **cells, "Limit": limit}, deviation < limit))
    return Check(
        NAME, METHOD, f"no bias in {size * len(rows):,} truncations", rows, chance.FALSE_ALARM
    )
