"""The folder that a run leaves behind. Its layout is in docs/training.md."""

import fcntl
import itertools
import json
import shlex
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from secfl.config.settings import Config
from secfl.config.writing import to_toml
from secfl.disk import storage
from secfl.disk.files import read_text
from secfl.disk.summary import Summary
from secfl.errors import RunError
from secfl.federation.openings import Opened
from secfl.outcome import Round
from secfl.tasks import Members

RUNS = Path("runs")

_MAX_SUMMARY_BYTES = 32 * 2**20
read_round = TypeAdapter(Round).validate_json


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def log(self) -> Path:
        return self.path / "ranks.log"

    @property
    def ledgers(self) -> Path:
        return self.path / "ledgers.jsonl"

    @property
    def openings(self) -> Path:
        return self.path / "openings.jsonl"

    @property
    def _checkpoints(self) -> Path:
        return self.path / "checkpoint"

    def client(self, number: int) -> Path:
        return self.path / "clients" / str(number)

    def model(self, members: Members) -> Path:
        """A cluster's model, named after its first client."""
        return self.path / "models" / f"cluster-{members[0]}.safetensors"

    @classmethod
    def create(cls, path: Path | None, config: Config) -> Self:
        """Claim `path`, which must be new or empty; by default a new folder under runs/."""
        if path:
            candidates: Iterator[Path] = iter([path])
        else:
            name = f"{time.strftime('%Y%m%d-%H%M%S')}-{config.method}"
            suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
            candidates = (RUNS / (name + suffix) for suffix in suffixes)
        for candidate in candidates:
            folder = cls(candidate)
            if folder._claim(config):
                return folder
        raise folder.taken_error()

    def is_taken(self) -> bool:
        return self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir()))

    def is_unfinished(self) -> bool:
        with storage.using(self.path):
            return self.path.is_dir() and not self.summary.exists()

    def taken_error(self) -> RunError:
        return RunError(
            f"{self.path} already exists, and a run never overwrites. Choose another --out."
        )

    @classmethod
    def reopen(cls, path: Path | None) -> Self:
        """An unfinished run."""
        if path is None or not cls(path).metrics.is_file():
            raise RunError(f"{path or 'No folder'} holds no run to resume.")
        if cls(path).summary.exists():
            raise RunError(f"{path} has finished, so there is nothing to resume.")
        return cls(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Two jobs in one folder would each spend what is left of the budget."""
        with storage.using(self.metrics):
            file = self.metrics.open("ab")
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RunError(f"{self.path} is in use by a job that is still running.") from None
            except OSError:  # some clusters' file systems have no locks
                pass
            yield

    def mend(self, offset: int) -> list[Any]:
        """Drop any line that a crash cut short, and return the openings after byte `offset`."""
        storage.reopen_lines(self.metrics)
        return storage.reopen_lines(self.openings, offset) if self.openings.exists() else []

    def discard_if_unused(self, keep_folder: bool) -> None:
        """Remove the files of a run that never began, so that its command can be given again."""
        with suppress(OSError):
            if (files := set(self.path.iterdir())) <= {self.config, self.metrics, self.log}:
                for file in files:
                    file.unlink()
                if not keep_folder:
                    self.path.rmdir()

    def way_on(self) -> str:
        """To follow the message of a run that stopped, if it has work to go on from."""
        if self.summary.exists() or not self.metrics.stat().st_size:
            return ""
        return f"\nTo go on: secfl train --resume {shlex.quote(str(self.path))}"

    def append(self, metrics: Round) -> None:
        storage.append(self.metrics, vars(metrics))

    def record(self, opened: Opened) -> None:
        storage.append(self.openings, vars(opened))

    def read_metrics(self, offset: int = 0) -> tuple[list[Round], int]:
        """The whole lines after byte `offset`, and the offset at which to go on."""
        with self.metrics.open("rb") as file:
            file.seek(offset)
            lines = [line for line in file.read().splitlines(keepends=True) if line[-1:] == b"\n"]
        return [read_round(line) for line in lines], offset + sum(map(len, lines))

    def save_checkpoint(self, key: int, content: bytes) -> None:
        storage.replace(self._checkpoints / f"{key:016x}.safetensors", content)

    def read_checkpoints(self) -> list[bytes]:
        contents = []
        for path in sorted(self._checkpoints.glob("*.safetensors")):
            with storage.using(path):
                contents.append(path.read_bytes())
                storage.unpack(contents[-1])
        return contents

    def save_model(self, members: Members, content: bytes) -> None:
        storage.replace(self.model(members), content)

    def save_summary(self, summary: Summary) -> None:
        storage.replace(self.summary, summary.model_dump_json(indent=2).encode() + b"\n")

    def finish(self, summary: Summary, ledgers: Mapping[int, object]) -> None:
        """The summary is written last: a folder with one is a finished run."""
        if ledgers:
            lines = (json.dumps({"client": c, "releases": made}) for c, made in ledgers.items())
            storage.replace(self.ledgers, "".join(f"{line}\n" for line in lines).encode())
        self.save_summary(summary)
        shutil.rmtree(self._checkpoints, ignore_errors=True)
        for draft in (*self.path.glob("*.partial"), *self.path.glob("models/*.partial")):
            draft.unlink(missing_ok=True)

    def read_summary(self) -> Summary:
        if not self.summary.is_file():
            own = min(self.path.glob(f"clients/*/{self.summary.name}"), default=None)
            raise RunError(
                f"{self.path} is not a finished run: it has no {self.summary.name}."
                + (f" A client's own result is in {own.parent}." if own else "")
            )
        try:
            return Summary.model_validate_json(read_text(self.summary, _MAX_SUMMARY_BYTES))
        except ValidationError as error:
            first = error.errors()[0]
            if first["loc"] == ("format",):
                raise RunError(
                    f"{self.path} has format {first['input']}, and this secfl reads format 1."
                ) from None
            where = ".".join(map(str, first["loc"]))
            raise RunError(f"{self.summary} is damaged: {where} {first['msg']}.") from None

    def save_config(self, config: Config) -> None:
        storage.replace(self.config, to_toml(config).encode())

    def _claim(self, config: Config) -> bool:
        with storage.using(self.path):
            if self.is_taken():
                return False
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self.metrics.touch(exist_ok=False)  # of two runs that race, one wins
            except FileExistsError:
                return False
            self.save_config(config)
        return True
