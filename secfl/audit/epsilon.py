"""An attack on the noise mechanisms as they are implemented, and the ε that it proves."""

import numpy as np
from scipy.special import betaincinv, ndtri

from secfl.audit import chance
from secfl.audit.composition import epsilon_of
from secfl.audit.harness import Bench
from secfl.audit.releases import Spending, observe
from secfl.audit.report import Check, Plot, Row, Series
from secfl.protocols.ring import Array

NAME = "Empirical ε"
METHOD = (
    "A ledger calibrates the noise, and the real mechanism releases a long vector with and without"
    " one record's largest effect. Each coordinate is a trial, in which an attacker guesses by a"
    " threshold. Clopper-Pearson limits on its true and false alarms give a lower bound on ε, which"
    " must not exceed the claim. The same counts bound the noise itself, and so give a much closer"
    " bound for noise that is Gaussian."
    " A server attacks the secure sum with its own noise taken out."
)

_PILOT = 4096
_THRESHOLDS = np.arange(0, 5.01, 0.25)  # in standard deviations of the output without the record


def check(bench: Bench) -> Check:
    trials = 1 << (18 if bench.quick else 21)
    cases = [Spending("client", 1), Spending("client", 8), Spending("client", 1, releases=4)]
    cases += [Spending("servers", 1)]
    cases += [] if bench.quick else [Spending("servers", 8), Spending("client", 1, rate=0.25)]
    # Up to two attackers a case, two tails, and a limit for each of two rates.
    risk = chance.FALSE_ALARM / (len(cases) * 8 * len(_THRESHOLDS))
    rows, series = [], []
    for case in cases:
        privacy = case.privacy
        without, within = (
            observe(bench, case, trials + _PILOT, present) for present in (False, True)
        )
        for attacker in without:
            bounds, mu = _attack(without[attacker], within[attacker], privacy.delta, risk)
            bound, name = float(bounds.max()), _title(attacker, case)
            # A sampled release is a mixture of Gaussians, of which mu says nothing.
            closer = epsilon_of(mu, privacy.delta) if case.rate == 1 else None
            cells = {"Claimed ε": privacy.epsilon, "Lower bound": bound}
            holds = max(bound, closer or 0) <= privacy.epsilon
            rows.append(Row({"Mechanism": name, **cells, "If Gaussian": closer or ""}, holds))
            series.append(Series(name, _THRESHOLDS.tolist(), (bounds / case.epsilon).tolist()))
    series.append(Series("the claim", [0.0, float(_THRESHOLDS[-1])], [1.0, 1.0], "limit"))
    caption = "The ε that each attack proves, over the claimed ε. Above 1, the claim is false."
    plot = Plot(caption, "threshold, in standard deviations", "proved ε / claimed ε", series)
    finding = f"no attack beats the claimed ε, in {trials:,} trials each"
    return Check(NAME, METHOD, finding, rows, chance.FALSE_ALARM, [plot], listed=True)


def _attack(without: Array, within: Array, delta: float, risk: float) -> tuple[Array, float]:
    """The ε that each threshold proves, and the least that the means lie apart in deviations.

    The pilot trials place the thresholds, and are not counted.
    """
    spread = float(without[:_PILOT].std())
    epsilons, mus = [], []
    for sign, null, other in ((1, without, within), (-1, within, without)):
        cuts = sign * null[:_PILOT].mean() + (spread or 1e-9) * _THRESHOLDS
        trials = len(null) - _PILOT
        false, true = (_beyond(sign * x[_PILOT:], cuts) for x in (null, other))
        most_false = 1 - _least_rate(trials - false, trials, risk)
        least_true = _least_rate(true, trials, risk)
        epsilons.append(np.log(np.maximum((least_true - delta) / most_false, 1)))
        mus.append(ndtri(least_true) - ndtri(most_false))
    return np.max(epsilons, 0), float(np.max(mus))


def _beyond(values: Array, cuts: Array) -> Array:
    return np.array([np.count_nonzero(values > cut) for cut in cuts])


def _least_rate(count: Array, trials: int, risk: float) -> Array:
    """Clopper and Pearson's lower limit."""
    return np.where(count, betaincinv(np.maximum(count, 1), trials - count + 1, risk), 0)


def _title(attacker: str, case: Spending) -> str:
    parts = [attacker, f"ε = {case.epsilon:g}"]
    parts += [f"{case.releases} releases"] if case.releases > 1 else []
    parts += [f"sampled at {case.rate:g}"] if case.rate < 1 else []
    return ", ".join(parts)
