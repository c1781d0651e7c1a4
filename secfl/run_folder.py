"""The folder that a run leaves behind. Its layout is in docs/training.md."""

import itertools
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, TypeAdapter, ValidationError

from secfl.config import to_toml
from secfl.data.sources import Schema
from secfl.errors import RunError
from secfl.files import read_text
from secfl.outcome import Node, Round
from secfl.privacy.guarantee import Guarantee
from secfl.settings import Config, Model
from secfl.tasks import Members

_MAX_SUMMARY_BYTES = 32 * 2**20
_ROUND = TypeAdapter(Round)


@dataclass(frozen=True)
class Traffic:
    """Bytes from clients to servers, and among the servers and the dealer."""

    uploaded: int
    servers: int


class Summary(BaseModel, frozen=True):
    """summary.json. Raise `format` when a file in the folder changes its meaning."""

    format: Literal[1] = 1
    method: str
    aggregation: str
    accuracy: float
    clusters: list[Members]
    epsilon: float | None
    privacy: Guarantee | None
    tree: Node | None
    left_out: dict[int, int]
    late: dict[int, int]
    converged: int | None
    seconds: float
    traffic: Traffic
    model: Model
    inputs: Schema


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
            candidates = (Path("runs", name + suffix) for suffix in suffixes)
        for candidate in candidates:
            folder = cls(candidate)
            if folder._claim(config):
                return folder
        raise RunError(f"{path} already exists, and a run never overwrites. Choose another --out.")

    def append(self, metrics: Round) -> None:
        with self._writing(), self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(asdict(metrics)) + "\n")

    def read_metrics(self, offset: int = 0) -> tuple[list[Round], int]:
        """The whole lines after byte `offset`, and the offset at which to go on."""
        with self.metrics.open("rb") as file:
            file.seek(offset)
            lines = [line for line in file.read().splitlines(keepends=True) if line[-1:] == b"\n"]
        return [_ROUND.validate_json(line) for line in lines], offset + sum(map(len, lines))

    def save_model(self, members: Members, content: bytes) -> None:
        path = self.model(members)
        with self._writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(content)

    def save_ledgers(self, ledgers: list[list[dict[str, object]]]) -> None:
        """One line for each client."""
        with self._writing(), (self.path / "ledgers.jsonl").open("x", encoding="utf-8") as file:
            for client, releases in enumerate(ledgers):
                file.write(json.dumps({"client": client, "releases": releases}) + "\n")

    def finish(self, summary: Summary) -> None:
        """Written last and renamed into place: a folder with a summary is a finished run."""
        draft = self.summary.with_suffix(".partial")
        with self._writing():
            draft.write_text(summary.model_dump_json(indent=2) + "\n", encoding="utf-8")
            draft.rename(self.summary)

    def read_summary(self) -> Summary:
        if not self.summary.is_file():
            raise RunError(f"{self.path} is not a finished run: it has no {self.summary.name}.")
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

    def _claim(self, config: Config) -> bool:
        with self._writing():
            if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
                return False
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self.metrics.touch(exist_ok=False)  # of two runs that race, one wins
            except FileExistsError:
                return False
            self.config.write_text(to_toml(config), encoding="utf-8")
        return True

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(f"Cannot write to {self.path}: {error.strerror}.") from None
