"""One rank's part in an experiment. The launcher starts `python -m secfl.experiment DIR`."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from secfl.aggregation import AGGREGATIONS
from secfl.config import load_config, method_plan, method_settings
from secfl.enrolment import enrol
from secfl.federation import Federation
from secfl.methods import find_method
from secfl.outcome import Cluster, Round
from secfl.parties import Client, Server, run_federation
from secfl.privacy.guarantee import guarantee_of
from secfl.run_folder import RunFolder, Summary, Traffic
from secfl.settings import Config
from secfl.tasks import Arrays, Members, Start, Weights, task

if TYPE_CHECKING:
    from secfl.learning.learner import Learner

_GRID = 1000
"""Test accuracies are summed in thousandths: exact fractions could be told apart in a sum."""


def run_rank(
    config: Config,
    open_folder: Callable[[], RunFolder],
    watch: Callable[[Round], None] = lambda _: None,
) -> RunFolder | None:
    """Play this rank's role. Only server 0 calls `open_folder` and `watch`, and gets the folder."""

    def client(link: Client) -> None:
        from secfl.worker import work  # here, so that only clients load torch

        work(link, config)

    server = partial(_serve, config=config, open_folder=open_folder, watch=watch)
    return run_federation(server, client, clients=config.data.clients, timeout=config.timeout)


def _serve(
    server: Server,
    config: Config,
    open_folder: Callable[[], RunFolder],
    watch: Callable[[Round], None],
) -> RunFolder | None:
    aggregation = AGGREGATIONS[config.aggregation]
    if server.party not in aggregation.servers:
        return None
    census = enrol(server, config.data.clients)
    folder = open_folder() if server.party == 0 else None

    def report(metrics: Round) -> None:
        if folder:
            folder.append(metrics)
            watch(metrics)

    federation = Federation(server, config, census, report)
    outcome = find_method(config.method).run(federation, method_settings(config))
    seconds = federation.seconds
    accuracy = _test(federation, outcome.clusters)
    clusters = _save_models(federation, outcome.clusters, folder)
    guarantee = guarantee_of(config, method_plan(config))
    ledgers = federation.ask(partial(releases_made), federation.clients) if guarantee else []
    server.send(federation.clients, {"stop": True})
    traffic = Traffic(uploaded=aggregation.uploaded(server), servers=server.mpc.cost.bytes)
    if folder:
        if guarantee:
            folder.save_ledgers(ledgers)
        folder.finish(
            Summary(
                method=config.method,
                aggregation=config.aggregation,
                accuracy=accuracy,
                clusters=clusters,
                epsilon=guarantee.epsilon if guarantee else None,
                privacy=guarantee,
                tree=outcome.tree,
                left_out=dict(sorted(federation.left_out.items())),
                late=dict(sorted(federation.late.items())),
                converged=outcome.converged,
                seconds=seconds,
                traffic=traffic,
                model=config.model,
                inputs=census.schema,
            )
        )
    return folder


def _test(federation: Federation, clusters: list[Cluster]) -> float:
    """The mean over clients of the accuracy on their test records."""
    total = sum(
        federation.exact_sums(partial(accuracy_on_test, model=c.model), c.members, reply="test")[0]
        for c in clusters
    )
    return total / (_GRID * len(federation.clients))


def _save_models(
    federation: Federation, clusters: list[Cluster], folder: RunFolder | None
) -> list[Members]:
    """Save one model a cluster, and list the clusters. A client with its own model is one."""
    saved: list[Members] = []
    for cluster in clusters:
        if isinstance(cluster.model, dict):
            # Servers have no torch, so one member turns the weights into a file.
            [answer] = federation.ask(partial(export, model=cluster.model), cluster.members[:1])
            if folder:
                folder.save_model(cluster.members, answer["file"].tobytes())
            saved.append(cluster.members)
        else:
            # Written by the clients themselves: no server may see one client's model.
            path = str(folder.path.absolute()) if folder else ""
            federation.ask(partial(save_own_model, folder=path), cluster.members)
            saved += [(member,) for member in cluster.members]
    return saved


@task
def accuracy_on_test(learner: Learner, *, model: Start | None) -> int:
    return round(_GRID * float(learner.correct(model, "test").mean()))


@task
def releases_made(learner: Learner) -> list[dict[str, object]]:
    """The ledger, which depends on the config and on released values only."""
    releases = learner.guard.ledger.releases
    return [release._asdict() | {"count": count} for release, count in releases.items()]


@task
def export(learner: Learner, *, model: Weights) -> Arrays:
    return {"file": np.frombuffer(learner.network.export(model), np.uint8)}


@task
def save_own_model(learner: Learner, *, folder: str) -> None:
    if not all(np.isfinite(values).all() for values in learner.own.values()):
        logging.warning("Client %d's model is not finite: its training diverged.", learner.number)
    RunFolder(Path(folder)).save_model((learner.number,), learner.network.export(learner.own))


if __name__ == "__main__":
    started = RunFolder(Path(sys.argv[1]))
    run_rank(load_config(started.config), lambda: started)
