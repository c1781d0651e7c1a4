"""One party's part in an experiment."""

from __future__ import annotations

import importlib
import secrets
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import TypeAdapter

from secfl.config.loading import load_config
from secfl.config.method import method_settings
from secfl.config.settings import Config
from secfl.config.writing import agreement, check_unchanged
from secfl.data.schema import Schema
from secfl.disk.run_folder import RunFolder
from secfl.errors import RunError
from secfl.federation.aggregation import AGGREGATIONS
from secfl.federation.calls import Calls
from secfl.federation.clients import Federation
from secfl.federation.journal import Journal
from secfl.federation.openings import Recorder
from secfl.methods import find_method
from secfl.outcome import Outcome, Watch
from secfl.parties import Client, Server, run_federation
from secfl.report import write_report
from secfl.run.ending import conclude
from secfl.run.enrolment import enrol
from secfl.run.scaling import allowance, standardise
from secfl.run.start_up import loading_for_good
from secfl.tasks import Arrays, as_text, task, text_of

if TYPE_CHECKING:
    from secfl.learning.learner import Learner


_SCHEMA = TypeAdapter(Schema)


def run_rank(
    config: Config,
    out: Path | None,
    resume: bool = False,
    watch: Watch = lambda _: None,
    comm: Any = None,
) -> RunFolder | None:
    """Play this party's role. Only server 0 calls `watch`, and gets the folder.

    With `resume`, `out` is the folder of an unfinished run. Each party uses its own `out`.
    """

    def client(link: Client) -> None:
        with loading_for_good():  # here, so that only clients load torch
            from secfl.run.worker import work

        work(link, config, out)

    return run_federation(
        partial(_serve, config=config, out=out, resume=resume, watch=watch),
        client,
        clients=config.data.clients,
        comm=comm,
        timeout=config.timeout,
        agreement=agreement(config),
    )


def join(started: Path) -> None:
    """`run_rank`, in a folder that the launcher has made."""
    run_rank(load_config(RunFolder(started).config), started, resume=True)


def _serve(
    server: Server, config: Config, out: Path | None, resume: bool, watch: Watch
) -> RunFolder | None:
    calls, folder = Calls(server, config), None
    if server.party not in AGGREGATIONS[config.aggregation].servers:
        calls.finish()
        return None
    if server.party == 0:
        with loading_for_good():  # for the report, while clients are still loading torch
            importlib.import_module("secfl.report.page")
    census = enrol(calls, config)
    with ExitStack() as held:
        if server.party == 0:
            folder = RunFolder.reopen(out) if resume else RunFolder.create(out, config)
            held.enter_context(folder.locked())
        journal = Journal(calls, folder, watch, config.privacy.is_on)
        recorder = Recorder(server.mpc, config, folder.record if folder else lambda _: None)
        joined = tuple(client for client, records in enumerate(census.training) if records)
        recorder.note("answer", "introduce", joined, {"": np.empty(())})
        federation = Federation(calls, config, census, journal, recorder)
        _begin(federation, journal, folder)
        _scale(federation)
        outcome = find_method(config.method).run(federation, method_settings(config))
        if not isinstance(outcome, Outcome):
            raise RunError(f"{config.method}.run must return an Outcome.")
        recorder.catch_up()
        conclude(federation, journal, outcome, folder)
    server.send(federation.clients, {"stop": True})
    if folder:
        write_report(folder)
    calls.finish()
    return folder


def _begin(federation: Federation, journal: Journal, folder: RunFolder | None) -> None:
    """Have the clients open their ledgers, once it is sure that this is still the same run."""
    config = federation.config
    settings = agreement(config, resumable=True)
    start: dict[str, Any] = {"run": secrets.token_hex(8), "settings": settings, "begun": []}
    start = saved[0] if (saved := journal.recall("start")) else start
    check_unchanged(start["settings"], config)
    journal.save("start", start)
    name = folder.path.name if folder else ""
    call = partial(open_folder, name=name, run=start["run"], begun=start["begun"])
    opened = federation.hand_out(call, federation.clients)
    journal.save("start", start | {"begun": sorted({*start["begun"], *opened})})
    journal.account("start")


def _scale(federation: Federation) -> None:
    if scaling := allowance(federation.config):
        everyone, step = federation.clients, partial(standardise, federation)
        schema = federation.once(("scaling", everyone), Schema, step, scaling.releases)
        federation.census = replace(federation.census, schema=schema)
        federation.hand_out(
            partial(use_schema, schema=as_text(_SCHEMA.dump_json(schema))), everyone
        )


@task
def use_schema(learner: Learner, *, schema: Arrays) -> None:
    learner.prepare(_SCHEMA.validate_json(text_of(schema)))


@task
def open_folder(learner: Learner, *, name: str, run: str, begun: list[int]) -> None:
    learner.folder.open(learner, name, run, learner.number in begun)
    if learner.config.privacy.is_on:  # it may load Opacus: better outside any deadline
        learner.guard.ledger.accountant("training")
