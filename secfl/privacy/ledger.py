"""One client's account of its releases. Nothing leaves it under ε unless it was charged here."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from secfl.config.settings import Privacy
from secfl.errors import BudgetError
from secfl.privacy.accounting import Accountant, accountant_for, multiplier_for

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
    by_client: bool = False
    """Whether the client adds the noise itself, so that it is not a secure sum."""


Budget = dict[str, Allowance]
Line = dict[str, Any]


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
        # How the unspent budget is set aside. Only `_spent` guards the guarantee.
        self._shares = defaultdict(float, {name: a.share for name, a in budget.items()})
        self._to_make = Counter({name: a.releases for name, a in budget.items()})
        self._write: Callable[[Line], None] = lambda _: None

    def restore(self, lines: Iterable[Line], write: Callable[[Line], None]) -> None:
        """Replay the lines written before a crash, and `write` one before each release."""
        for line in lines:
            if "extend" in line:
                self.extend(*line["extend"])
            else:
                self.charge(Release(**line))
        self._write = write

    def is_used_up(self, name: str) -> bool:
        return name in self._budget and self._to_make[name] < 1

    def multiplier(self, name: str, pace: float = 1.0, releases: int = 1) -> float:
        """The noise for the next `releases`, each getting `pace` times the share of a later one."""
        if (later := self._to_make[name] - releases) < 0:
            raise BudgetError(f"The method's budget has no {name} release left.")
        allowance = self._budget[name]
        left = sum(self._shares[source] for source in (name, *allowance.inherits))
        share = left * pace / (pace * releases + later)
        return multiplier_for(self.accountant(allowance.part), share, allowance.rate)

    def charge(self, release: Release) -> None:
        """Record a release before it is made, or refuse it."""
        cost, left = self._cost(release), 1 - self._spent[release.part]
        if not cost <= left:
            raise BudgetError(
                f"A {release.allowance} release would cost {cost:.2%} of ε ="
                f" {self._privacy.epsilon:g}, and only {left:.2%} is left. It was not made."
            )
        self._write(release._asdict())
        self._spent[release.part] += cost
        self._shares[release.allowance] -= cost
        self._to_make[release.allowance] -= 1
        self.releases[release] += 1

    def extend(self, name: str, releases: int) -> None:
        """Make room for releases that must be made again, out of all that is not yet spent."""
        self._write({"extend": [name, releases]})
        allowance = self._budget[name]
        names = [key for key, other in self._budget.items() if other.part == allowance.part]
        unspent = sum(self._shares[key] for key in names)
        extra = allowance.share * releases / allowance.releases
        self._shares[name] += extra
        self._to_make[name] += releases
        for key in names:
            self._shares[key] *= unspent / (unspent + extra)

    def statement(self) -> list[Line]:
        """Each kind of release, with how many were made and the share of the budget they cost."""
        return [
            release._asdict() | {"count": count, "cost": count * self._cost(release)}
            for release, count in self.releases.items()
        ]

    def _cost(self, release: Release) -> float:
        if not 0 < release.multiplier < math.inf:  # Opacus would price a NaN
            return math.inf
        return self.accountant(release.part).cost(release.multiplier, release.rate)

    def accountant(self, part: Part) -> Accountant:
        """It depends on the config alone."""
        sampled = [a for a in self._budget.values() if a.part == part and a.rate < 1]
        rate = min((allowance.rate for allowance in sampled), default=1.0)
        steps = max((allowance.releases for allowance in sampled), default=1)
        return accountant_for(self._privacy.epsilon, self._privacy.delta, rate, steps)
