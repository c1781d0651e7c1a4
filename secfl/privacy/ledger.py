"""One client's account of its releases. Nothing leaves it under ε unless it was charged here."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from secfl.errors import BudgetError
from secfl.privacy.accounting import Accountant, accountant_for, multiplier_for
from secfl.settings import Privacy

Part = Literal["training", "validation"]
"""A record is in one part only, so each part has the whole budget."""


@dataclass(frozen=True)
class Allowance:
    """The share of a part's budget that a method sets aside for one kind of release."""

    share: float
    releases: int
    """The most that a client makes."""
    part: Part = "training"
    rate: float = 1.0
    """The probability with which a release samples each record."""
    inherits: tuple[str, ...] = ()
    """Allowances that have ended when this one begins, and leave it what they did not spend."""


Budget = dict[str, Allowance]


class Release(NamedTuple):
    allowance: str
    part: Part
    multiplier: float
    """The noise's standard deviation over the sensitivity."""
    rate: float


class Ledger:
    def __init__(self, privacy: Privacy, budget: Budget) -> None:
        self.releases: Counter[Release] = Counter()
        self._privacy, self._budget = privacy, budget
        self._spent: defaultdict[Part, float] = defaultdict(float)
        self._spent_on: defaultdict[str, float] = defaultdict(float)
        self._made: Counter[str] = Counter()

    def multiplier(self, name: str, pace: float = 1.0, releases: int = 1) -> float:
        """The noise for the next `releases`, each getting `pace` times the share of a later one."""
        allowance = self._budget.get(name)
        if allowance is None or self._made[name] + releases > allowance.releases:
            raise BudgetError(f"The method's budget has no {name} release left.")
        later = allowance.releases - self._made[name] - releases
        sources = (name, *allowance.inherits)
        left = sum(self._budget[source].share - self._spent_on[source] for source in sources)
        share = left * pace / (pace * releases + later)
        return multiplier_for(self.accountant(allowance.part), share, allowance.rate)

    def charge(self, release: Release) -> None:
        """Record a release before it is made, or refuse it."""
        cost = math.inf
        if 0 < release.multiplier < math.inf:  # Opacus would price a NaN
            cost = self.accountant(release.part).cost(release.multiplier, release.rate)
        left = 1 - self._spent[release.part]
        if not cost <= left:
            raise BudgetError(
                f"A {release.allowance} release would cost {cost:.2%} of ε ="
                f" {self._privacy.epsilon:g}, and only {left:.2%} is left. It was not made."
            )
        self._spent[release.part] += cost
        self._spent_on[release.allowance] += cost
        self._made[release.allowance] += 1
        self.releases[release] += 1

    def accountant(self, part: Part) -> Accountant:
        """It depends on the config alone."""
        sampled = [a for a in self._budget.values() if a.part == part and a.rate < 1]
        rate = min((allowance.rate for allowance in sampled), default=1.0)
        steps = max((allowance.releases for allowance in sampled), default=1)
        return accountant_for(self._privacy.epsilon, self._privacy.delta, rate, steps)
