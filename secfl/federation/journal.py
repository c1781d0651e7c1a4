"""What the servers keep of a run as it goes, so that it can be shown, and resumed after a crash."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from secfl.disk import storage
from secfl.disk.run_folder import RunFolder
from secfl.federation.calls import Calls
from secfl.outcome import Phase, Round, Watch
from secfl.seeds import derive_seed
from secfl.tasks import Arrays, Members

T = TypeVar("T")


class Totals(BaseModel):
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

    def __init__(self, calls: Calls, folder: RunFolder | None, watch: Watch, private: bool) -> None:
        self._calls, self._folder, self._watch = calls, folder, watch
        self._entries: dict[int, tuple[Any, list[Arrays]]] = {}
        self.totals, self.expected = Totals(), 0
        files = folder.read_checkpoints() if folder else []
        for number in range(calls.tell_json(len(files))):
            (key, value, totals), groups = storage.unpack(
                calls.tell(files[number] if folder else b"")
            )
            self._entries[key] = value, groups
            self.totals = max(self.totals, Totals.model_validate(totals), key=lambda t: t.saves)
        self.totals.resumed += bool(self._entries)
        lost = folder.mend(self.totals.openings_bytes) if folder else []
        self._must_skip = private or calls.announce(any(line["kind"] == "sum" for line in lost))
        self._counted = self._meters()

    @property
    def seconds(self) -> float:
        return sum(phase.seconds for phase in self.totals.phases.values())

    def recall(self, name: object) -> tuple[Any, list[Arrays]] | None:
        """What an earlier start of this run saved under this name."""
        return self._entries.pop(derive_seed(0, name), None)

    def save(self, name: object, value: object, groups: list[Arrays] | None = None) -> None:
        if self._folder:
            key, totals = derive_seed(0, name), self.totals
            totals.saves += 1
            totals.openings_bytes = self._folder.openings.stat().st_size
            header = key, value, totals.model_dump(mode="json")
            self._folder.save_checkpoint(key, storage.pack(header, groups or []))

    def rounds(
        self,
        name: object,
        count: int,
        keep: Sequence[Arrays] = (),
        until: Callable[[], bool] = lambda: False,
    ) -> Iterator[int]:
        """Round numbers from 1. The dicts to `keep` are saved after each, and restored in place.

        Under privacy the round that a crash cut short may have been paid for, so it is skipped.
        So is one whose sum was opened: a second, with one client fewer, could be subtracted.
        """
        done = 0
        if saved := self.recall(name):
            done = saved[0]
            for arrays, restored in zip(keep, saved[1], strict=True):
                arrays.update(restored)
            if self._must_skip and done < count and not until():
                done += 1
                self.totals.skipped += 1
        self.save(name, done, list(keep))
        while done < count and not until():
            yield (done := done + 1)
            self.save(name, done, list(keep))

    def once(
        self,
        name: tuple[str, Members],
        kind: Any,
        step: Callable[[], T],
        before_repeat: Callable[[], None],
    ) -> T:
        """The result of `step`, which is of this `kind`, or the one that an earlier start saved."""
        adapter = TypeAdapter[T](kind)
        if saved := self.recall(name):
            if saved[0]:
                return adapter.validate_python(saved[0][0])
            before_repeat()
        self.save(name, [])
        result = step()
        self.account(name[0])
        self.save(name, [adapter.dump_python(result, mode="json")])
        return result

    def account(self, phase: str) -> None:
        """Put the time and the bytes since the last call down to this phase."""
        before, self._counted = self._counted, self._meters()
        phases = self.totals.phases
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
        totals = self.totals
        self.account(role)
        totals.done += len(members)
        totals.skipped += skipped
        totals.left_out.update(left_out)
        totals.late.update(late)
        if self._folder:
            done, expected = totals.done, max(self.expected, totals.done)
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
