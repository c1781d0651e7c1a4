"""What a run would do, worked out from its config and its data's counts, without training."""

from collections.abc import Iterator
from dataclasses import replace

from secfl.config.method import method_plan
from secfl.config.settings import Config
from secfl.learning.architectures import build_learners
from secfl.parties.roster import FIRST_HOST
from secfl.privacy.guarantee import guarantee_of, in_words
from secfl.privacy.interface import Plan
from secfl.privacy.ledger import Ledger
from secfl.privacy.mechanisms import MARGIN
from secfl.privacy.units import UNITS
from secfl.report.words import inputs
from secfl.run.enrolment import Census, entry_of, take_census

Line = tuple[str, str]


def describe(config: Config, ranks: int) -> Iterator[Line]:
    """Labelled lines: the ranks, the ring, the bytes, the noise and the budget's split."""
    plan, census, clients = method_plan(config), _census(config), config.data.clients
    guarantee = guarantee_of(config, plan)
    multipliers = _multipliers(config, plan) if guarantee else {}
    names = config.model.names
    model = f"{', '.join(names)} of {'up to ' * (len(names) > 1)}{census.parameters:,} weights"
    yield "Method", f"{config.method}, {config.rounds} rounds, {model}"
    yield "Ranks", f"{ranks}: two servers, a dealer, and {ranks - FIRST_HOST} for {clients} clients"
    yield "Records", f"{sum(census.training):,} to train, {sum(census.validation):,} to validate"
    yield from inputs(census.schema)
    yield from _round(config, plan, census, multipliers.get("final", 0.0))
    yield from in_words(guarantee)
    if guarantee:
        yield from _budget(plan, multipliers)


def _census(config: Config) -> Census:
    learners = build_learners(
        config.model_copy(update={"device": "cpu"}), range(config.data.clients)
    )
    return take_census({c: entry_of(learner) for c, learner in learners.items()}, config)


def _round(config: Config, plan: Plan, census: Census, multiplier: float) -> Iterator[Line]:
    """A round of the final training, with all clients in one cluster."""
    everyone, word = tuple(range(config.data.clients)), 4
    if plan.course:
        terms = UNITS[config.privacy.unit].mean_plan(
            config, census, plan.course, everyone, multiplier
        )
        if config.aggregation == "secure":
            word = terms.real_lane.word.itemsize
            yield "Ring", f"{8 * word} bits, in units of {1 / terms.real_lane.scale:.2g}"
        else:
            yield "Ring", "none: plain aggregation"
        yield (
            "Noise",
            f"each server adds a standard deviation of {terms.noise:.4g} to a round's sum",
        )
    else:
        yield "Ring", "none: models are not secret-shared"
        if multiplier:
            yield "Noise", f"each client adds about {MARGIN * multiplier:.4g} times the sensitivity"
    if plan.course or plan.uploads:
        up, down = word * census.parameters, 4 * census.parameters
        yield "A round", f"{up:,} bytes from each client and {down:,} to it, besides headers"


def _budget(plan: Plan, multipliers: dict[str, float]) -> Iterator[Line]:
    yield "Budget", "records      release      share  at most  sample rate  noise multiplier"
    for name, multiplier in multipliers.items():
        allowance = plan.budget[name]
        cells = f"{allowance.share:>7.1%}{allowance.releases:>9}{allowance.rate:>13.4g}"
        yield "", f"{allowance.part:<13}{name:<11}{cells}{multiplier:>18.4g}"


def _multipliers(config: Config, plan: Plan) -> dict[str, float]:
    """As they will be if every allowance is spent evenly, and none inherits from another."""
    budget = {name: replace(a, inherits=()) for name, a in plan.budget.items() if a.releases}
    ledger = Ledger(config.privacy, budget)
    return {name: ledger.multiplier(name) for name in budget}
