"""After a method has run: the test, the models and the summary."""

from __future__ import annotations

import json
import logging
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from secfl.config.method import method_plan
from secfl.disk.run_folder import RunFolder
from secfl.disk.summary import Summary, Traffic
from secfl.federation.clients import Federation
from secfl.federation.journal import Journal
from secfl.federation.means import Sum
from secfl.outcome import Cluster, Outcome, Phase
from secfl.privacy.guarantee import guarantee_of
from secfl.privacy.ledger import Line
from secfl.privacy.sums import count_plan
from secfl.tasks import Arrays, Members, Start, as_text, task, text_of

if TYPE_CHECKING:
    from secfl.learning.learner import Learner

_Tested = tuple[float, float, int, dict[int, float] | None]

_log = logging.getLogger("secfl")

_GRID = 1000
"""Test accuracies are summed in thousandths: exact fractions could be told apart in a sum."""


def conclude(
    federation: Federation, journal: Journal, outcome: Outcome, folder: RunFolder | None
) -> None:
    config, everyone, seconds = federation.config, federation.clients, journal.seconds
    federation.wait_for(everyone)
    test = partial(_test, federation, outcome.clusters)
    accuracy, balanced, tested, each = federation.once(
        ("test", everyone), _Tested, test, releases=0
    )
    clusters = _save_models(federation, outcome.clusters, folder)
    guarantee = guarantee_of(config, method_plan(config))
    ledgers = federation.ask(partial(releases_made), everyone, list[Line]) if guarantee else {}
    journal.account("save")
    totals = journal.totals
    total = sum(totals.phases.values(), Phase())
    summary = Summary(
        method=config.method,
        aggregation=config.aggregation,
        accuracy=accuracy,
        balanced_accuracy=balanced,
        tested=tested,
        client_accuracy=each,
        clusters=clusters,
        epsilon=guarantee.epsilon if guarantee else None,
        privacy=guarantee,
        tree=outcome.tree,
        unplaced=outcome.unplaced,
        left_out=dict(sorted(totals.left_out.items())),
        late=dict(sorted(totals.late.items())),
        gone=federation.gone,
        skipped=totals.skipped,
        resumed=totals.resumed,
        converged=outcome.converged,
        seconds=seconds,
        traffic=Traffic(total.uploaded, total.downloaded, total.servers),
        phases=totals.phases,
        model=config.model,
        inputs=federation.census.schema,
    )
    _tell_clients(federation, outcome.clusters, summary)
    if folder:
        folder.finish(summary, ledgers)


def _tell_clients(federation: Federation, clusters: list[Cluster], summary: Summary) -> None:
    """Each gets its model, and the summary less all that it says of other clients."""
    hidden: dict[str, object] = {"clusters": [], "tree": None, "client_accuracy": None}
    hidden |= {"unplaced": (), "left_out": {}, "late": {}, "gone": {}}
    text = as_text(summary.model_copy(update=hidden).model_dump_json())
    for cluster in clusters:
        call = partial(keep_result, model=cluster.model, summary=text)
        federation.hand_out(call, cluster.members, patiently=False)


def _test(federation: Federation, clusters: list[Cluster]) -> _Tested:
    """The means of the clients' `scores_on_test`, how many, and perhaps each one's accuracy."""
    calls = {c.members: partial(scores_on_test, model=c.model) for c in clusters}
    sums = [Sum("test", call, members, count_plan(members)) for members, call in calls.items()]
    total, tested = np.zeros(2), 0
    for members, average in zip(calls, federation.means(sums, reply="test"), strict=True):
        if average is None:
            raise federation.too_few(members)
        total, tested = total + average.sums["counts"].round(), tested + len(average.clients)
    accuracy, balanced = (total / (_GRID * tested)).tolist()
    if not federation.config.shows_client_accuracy:
        return accuracy, balanced, tested, None
    each: dict[int, int] = {}
    for cluster in clusters:
        each |= federation.ask(partial(accuracy_on_test, model=cluster.model), cluster.members, int)
    return accuracy, balanced, tested, {client: each[client] / _GRID for client in sorted(each)}


def _save_models(
    federation: Federation, clusters: list[Cluster], folder: RunFolder | None
) -> list[Members]:
    """Save one model a cluster, and list the clusters. A client with its own model is one."""
    saved: list[Members] = []
    for cluster in clusters:
        if cluster.model is None:  # see `keep_result`: no server may see one client's model
            saved += [(member,) for member in cluster.members]
            continue
        # Servers have no torch, so one member turns the weights into a file.
        answer = federation.ask_one(partial(export, model=cluster.model), cluster.members)
        if folder:
            folder.save_model(cluster.members, text_of(answer))
        saved.append(cluster.members)
    return saved


@task
def scores_on_test(learner: Learner, *, model: Start | None) -> tuple[int, int]:
    """The accuracy, and its mean over the classes that the client's test records have."""
    correct, labels = learner.correct(model, "test"), learner.holding.test.labels
    counts = np.bincount(labels)
    recalls = np.bincount(labels, correct)[counts > 0] / counts[counts > 0]
    return round(_GRID * float(correct.mean())), round(_GRID * float(recalls.mean()))


@task
def accuracy_on_test(learner: Learner, *, model: Start | None) -> int:
    return scores_on_test(learner, model=model)[0]


@task
def releases_made(learner: Learner) -> Arrays:
    """The ledger, which depends on the config and on released values only."""
    return as_text(json.dumps(learner.guard.ledger.statement()))


@task
def export(learner: Learner, *, model: Start) -> Arrays:
    return as_text(learner.network.export(model))


@task
def keep_result(learner: Learner, *, model: Start | None, summary: Arrays) -> None:
    """A client's own model goes into the run folder. On a machine that lacks that, or if the
    client kept its accuracy to itself, its folder becomes a finished run of this one client."""
    number, run = learner.number, learner.folder.run
    own = learner.own_start if model is None else model
    if model is None and not all(np.isfinite(values).all() for values in learner.own.values()):
        _log.warning("Client %d's model is not finite: its training diverged.", number)
    if model is None and not learner.own:
        _log.warning("Client %d's model is untrained: no step of its called keep().", number)
    is_with_server = run.metrics.exists()
    if model is None and is_with_server:
        run.save_model((number,), learner.network.export(own))
    if not is_with_server or not learner.config.shows_client_accuracy:
        ours = RunFolder(learner.folder.path)
        ours.save_model((number,), learner.network.export(own))
        accuracy = {number: accuracy_on_test(learner, model=model) / _GRID}
        changes = {"clusters": [(number,)], "client_accuracy": accuracy}
        ours.save_summary(Summary.model_validate_json(text_of(summary)).model_copy(update=changes))
        _log.info("Client %d's model, for secfl predict, is in %s.", number, ours.path)
