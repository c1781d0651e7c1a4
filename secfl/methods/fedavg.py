"""`fedavg`: one model for all clients (McMahan et al., AISTATS 2017)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from secfl.config.section import Section
from secfl.config.settings import Config, Noise
from secfl.outcome import Cluster, Outcome
from secfl.privacy.interface import Course, Plan
from secfl.steps import local_update, one_training, train

if TYPE_CHECKING:
    from secfl.federation.clients import Federation


class Settings(Section):
    noise: Noise = Field(
        default=0.0,
        description="Without privacy, the standard deviation that each server adds to every"
        " weight of the mean.",
    )


def plan(config: Config, settings: Settings) -> Plan:
    return Plan(one_training(config), _course(config, settings), protects_clients=True)


def run(federation: Federation, settings: Settings) -> Outcome:
    everyone = federation.clients
    [model] = train(federation, _course(federation.config, settings), [everyone])
    return Outcome([Cluster(everyone, model)])


def _course(config: Config, settings: Settings) -> Course:
    """Secure averaging alone, weighted by record counts."""
    return Course("final", config.rounds, local_update, settings.noise, by_records=True)
