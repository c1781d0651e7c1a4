"""`fedavg`: one model for all clients (McMahan et al., AISTATS 2017)."""

from secfl.federation import Federation
from secfl.methods._steps import local_update, train
from secfl.outcome import Cluster, Outcome
from secfl.settings import Noise, Section


class Settings(Section):
    noise: Noise = 0.0


def run(federation: Federation, settings: Settings) -> Outcome:
    """Secure averaging alone, weighted by record counts."""
    everyone = federation.clients
    [model] = train(federation, [everyone], local_update, noise=settings.noise, by_records=True)
    return Outcome([Cluster(everyone, model)])
