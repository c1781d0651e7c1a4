"""What a client keeps on its own machine: its ledger, and its state between rounds."""

from __future__ import annotations

import hashlib
import logging
import shutil
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from secfl.disk import storage
from secfl.disk.run_folder import RUNS, RunFolder
from secfl.errors import RunError
from secfl.tasks import Arrays

if TYPE_CHECKING:
    from secfl.data.partition import Holding
    from secfl.learning.learner import Learner


class ClientFolder:
    """It lies in the run folder `out`, or by default in one named as server 0's is."""

    def __init__(self, number: int, out: Path | None) -> None:
        self._number, self._out = number, out
        self._saved: list[Arrays] = [{}, {}]
        self.is_open = False

    @property
    def run(self) -> RunFolder:
        assert self._out, "the folder is not open"
        return RunFolder(self._out)

    @property
    def path(self) -> Path:
        return self.run.client(self._number)

    @property
    def _state(self) -> Path:
        return self.path / "checkpoint" / "state.safetensors"

    @property
    def _records(self) -> Path:
        """It could confirm a guess at the records, so it goes when the run has finished."""
        return self._state.with_name("records.sha256")

    def open(self, learner: Learner, name: str, run: str, has_begun: bool) -> None:
        """Take up where the client was in the run with this id. If it `has_begun`, it must."""
        self._out = self._out or RUNS / Path(name).name.lstrip(".")
        ledger, first = self.path / "ledger.jsonl", {"run": run}
        lines = storage.reopen_lines(ledger) if ledger.exists() else []
        if has_begun and not lines:
            raise RunError(
                f"{ledger} is missing. Without it client {self._number} would spend its budget"
                " twice. Resume on the machine, and in the folder, where the client began."
            )
        fingerprint = _fingerprint(learner.holding)
        if not lines:
            with storage.using(self.path):
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            storage.replace(self._records, fingerprint)
            storage.replace(ledger, b"")
            storage.append(ledger, first, durable=True)
        elif lines[0] != first:
            raise RunError(f"{self.path} is of another run, and a run never overwrites.")
        with storage.using(self._records):
            if self._records.read_bytes() != fingerprint:
                raise RunError(
                    f"Client {self._number}'s records, or their order, have changed since the run"
                    " began. Its ledger holds only for the same ones."
                )
        with storage.using(ledger):
            learner.guard.ledger.restore(lines[1:], partial(storage.append, ledger, durable=True))
        if self._state.exists():
            with storage.using(self._state):
                _, (learner.own, learner.notes) = storage.unpack(self._state.read_bytes())
        self._saved, self.is_open = [dict(learner.own), dict(learner.notes)], True
        how = (
            f"resumes after {learner.guard.ledger.releases.total()} releases" if lines else "begins"
        )
        logging.getLogger("secfl").info("Client %d %s, in %s.", self._number, how, self._out)

    def save(self, learner: Learner) -> None:
        """If a task has replaced the client's own model or one of its notes."""
        now = [dict(learner.own), dict(learner.notes)]
        if _identities(now) != _identities(self._saved):
            storage.replace(self._state, storage.pack(None, now))
            self._saved = now

    def clear(self) -> None:
        """The run has finished. The ledger stays."""
        if self.is_open:
            shutil.rmtree(self._state.parent, ignore_errors=True)


def unfinished(client: int) -> list[Path]:
    """The run folders under runs/ in which this client has begun and not finished."""
    return sorted(path.parents[2] for path in RUNS.glob(f"*/clients/{client}/checkpoint"))


def _fingerprint(holding: Holding) -> bytes:
    digest = hashlib.sha256()
    for records in vars(holding).values():
        for array in (records.values, records.labels):
            digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _identities(groups: list[Arrays]) -> list[dict[str, int]]:
    return [{name: id(values) for name, values in group.items()} for group in groups]
