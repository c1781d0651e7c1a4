"""What a run promises, in numbers and in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from secfl.config.settings import Config
from secfl.privacy.interface import Plan


@dataclass(frozen=True)
class Guarantee:
    unit: Literal["record", "client"]
    epsilon: float
    """The cap that every ledger enforced. What a run happened to spend proves nothing less."""
    delta: float
    noised_by: Literal["servers", "clients"]


def guarantee_of(config: Config, plan: Plan) -> Guarantee | None:
    privacy = config.privacy
    if privacy.unit == "none":
        return None
    training = [allowance for allowance in plan.budget.values() if allowance.part == "training"]
    alone = all(allowance.by_client for allowance in training)
    noised_by: Literal["servers", "clients"] = "clients" if alone else "servers"
    return Guarantee(privacy.unit, privacy.epsilon, privacy.delta, noised_by)


def in_words(guarantee: Guarantee | None) -> Iterator[tuple[str, str]]:
    """Labelled lines: what is protected, from whom, and what is not."""
    if guarantee is None:
        yield "Privacy", "no differential privacy guarantee: the models may reveal records"
        return
    level = f"ε = {guarantee.epsilon:.6g}, δ = {guarantee.delta:g}"
    if guarantee.unit == "record":
        yield "Privacy", f"{level} for each training or validation record, in this one run"
    else:
        yield "Privacy", f"{level} for all of a client's training records together, in this one run"
    if guarantee.noised_by == "servers":
        yield "From", "other clients, whoever gets the models, and either server, but not both"
    elif guarantee.unit == "record":
        yield "From", "everyone; but validation records only from servers that do not collude"
    else:
        yield "From", "everyone, both servers included"
    whole = "what a client's records have in common; " if guarantee.unit == "record" else ""
    yield "Exposed", f"{whole}test records, through the accuracy; record counts; timing"
