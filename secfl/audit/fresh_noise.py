"""Noise is never used twice, which would let an attacker subtract it."""

import numpy as np

from secfl.audit import chance
from secfl.audit.harness import Bench
from secfl.audit.releases import Spending, observe
from secfl.audit.report import Check, Row

NAME = "Fresh noise"
METHOD = (
    "Two releases of zeros by a client, and two by each server, are laid end to end. At every"
    " distance, the signs of two samples must agree as often as two coins do. That finds noise"
    " which repeats within a release, between releases, or between the servers."
)


def check(bench: Bench) -> Check:
    size, rng = 70_000 if bench.quick else 250_000, bench.rng(NAME)
    limit, rows = chance.limit(6 * size), []
    for spending in (Spending("client", 1), Spending("servers", 1)):
        releases = [observe(bench, spending, size, present=False) for _ in range(2)]
        noise = np.concatenate([part for seen in releases for part in seen.values()])
        signs = np.where(noise, np.sign(noise), rng.choice([-1, 1], len(noise)))
        spectrum = np.fft.rfft(signs, 2 * len(signs))
        surplus = np.rint(np.fft.irfft(np.abs(spectrum) ** 2)[1 : len(signs)])
        pairs = np.arange(len(signs) - 1, 0, -1)
        deviations = np.abs(chance.deviation((pairs + surplus) / 2, pairs, 1 / 2))
        worst, distance = float(deviations.max()), int(deviations.argmax()) + 1
        cells = {"Largest deviation": worst, "Limit": limit, "At distance": distance}
        rows.append(Row({"Noise from": f"the {spending.noised_by}", **cells}, ok=worst < limit))
    return Check(NAME, METHOD, f"no repeat in {6 * size:,} samples", rows, chance.FALSE_ALARM)
