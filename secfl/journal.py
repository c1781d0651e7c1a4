"""What the servers keep of a run as it goes, so that it can be shown, and resumed after a crash."""

import time
from collections import Counter
from typing import Any

from pydantic import BaseModel

from secfl import storage
from secfl.calls import Calls
from secfl.outcome import Phase, Round, Watch
from secfl.run_folder import RunFolder
from secfl.seeds import derive_seed
from secfl.tasks import Arrays, Members


class Tally(BaseModel):
    """Totals over the run. Work that a crash undid is not in them."""

    saves: int = 0
    openings_bytes: int = 0
    done: int = 0
    skipped: int = 0
    resumed: int = 0
    left_out: Counter[int] = Counter()
    late: Counter[int] = Counter()
    phases: dict[str, Phase] = {}


class Journal:
    """Server 0 writes to the folder. On resuming, it passes what it finds to server 1."""

    def __init__(self, calls: Calls, folder: RunFolder | None, watch: Watch) -> None:
        self._calls, self._folder, self._watch = calls, folder, watch
        self._entries: dict[int, tuple[Any, list[Arrays]]] = {}
        self.tally, self.expected = Tally(), 0
        files = folder.read_checkpoints() if folder else []
        for number in range(calls.tell_json(len(files))):
            (key, value, tally), groups = storage.unpack(
                calls.tell(files[number] if folder else b"")
            )
            self._entries[key] = value, groups
            self.tally = max(self.tally, Tally.model_validate(tally), key=lambda t: t.saves)
        self.tally.resumed += bool(self._entries)
        lost = folder.mend(self.tally.openings_bytes) if folder else []
        self.lost_a_sum = calls.announce(any(line["kind"] == "sum" for line in lost))
        """Whether one was opened after the last checkpoint."""
        self._counted = self._meters()

    @property
    def seconds(self) -> float:
        return sum(phase.seconds for phase in self.tally.phases.values())

    def recall(self, name: object) -> tuple[Any, list[Arrays]] | None:
        """What an earlier start of this run saved under this name."""
        return self._entries.pop(derive_seed(0, name), None)

    def save(self, name: object, value: object, groups: list[Arrays] | None = None) -> None:
        if self._folder:
            key, tally = derive_seed(0, name), self.tally
            tally.saves += 1
            tally.openings_bytes = self._folder.openings.stat().st_size
            header = key, value, tally.model_dump(mode="json")
            self._folder.save_checkpoint(key, storage.pack(header, groups or []))

    def account(self, phase: str) -> None:
        """Put the time and the bytes since the last call down to this phase."""
        before, self._counted = self._counted, self._meters()
        phases = self.tally.phases
        phases[phase] = phases.get(phase, Phase()) + (self._counted - before)

    def report(
        self,
        role: str,
        members: Members,
        number: int,
        accuracy: float | None,
        left_out: Members,
        late: Members,
        skipped: bool,
    ) -> None:
        tally = self.tally
        self.account(role)
        tally.done += len(members)
        tally.skipped += skipped
        tally.left_out.update(left_out)
        tally.late.update(late)
        if self._folder:
            done, expected = tally.done, max(self.expected, tally.done)
            line = Round(
                role, members, number, accuracy, left_out, late, self.seconds, done, expected
            )
            self._folder.append(line)
            self._watch(line)

    def _meters(self) -> Phase:
        server = self._calls.server
        second = self._calls.tell_json(server.party * server.uploaded, sender=1)
        cost, uploaded = server.mpc.cost, server.uploaded + second
        return Phase(
            time.perf_counter(),
            uploaded,
            server.downloaded,
            cost.bytes,
            cost.rounds,
            self._calls.sent,
        )
