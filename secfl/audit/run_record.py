"""Reading a run's folder, which may have come from anyone. Nothing in it is changed or run."""

import tomllib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from secfl.config.loading import MAX_BYTES, load_config
from secfl.config.settings import Config
from secfl.disk import storage
from secfl.disk.files import read_text
from secfl.disk.run_folder import RunFolder
from secfl.disk.summary import Summary
from secfl.errors import ConfigError, RunError
from secfl.federation.openings import Opened
from secfl.methods import METHODS
from secfl.privacy.ledger import Part, Release

T = TypeVar("T")

_LONGEST_LINE = 1 << 26


class Seen(NamedTuple):
    """Lines of openings.jsonl that are alike."""

    opened: Opened
    times: int


@dataclass(frozen=True)
class Record:
    config: Config
    summary: Summary | None
    openings: list[Seen]
    #: Each client's releases: the most that its own ledger or the servers' copy shows of each.
    ledgers: dict[int, Counter[Release]]
    #: Those for which the two are both here and differ.
    differing: set[int]

    @property
    def participants(self) -> set[int]:
        """The clients that something computed from records came from."""
        lines = (opened for opened, _ in self.openings if opened.kind in ("sum", "upload"))
        return {client for opened in lines for client in opened.clients}


class _Charge(BaseModel):
    allowance: str
    part: Part
    multiplier: float = Field(ge=1e-6, le=1e15)
    rate: float = Field(gt=0, le=1)
    count: int = Field(default=1, ge=1, le=10**12)

    @property
    def release(self) -> Release:
        return Release(self.allowance, self.part, self.multiplier, self.rate)


class _Statement(BaseModel):
    client: int
    releases: list[_Charge]


class _Heading(BaseModel, extra="forbid"):
    run: str


class _Extension(BaseModel, extra="forbid"):
    extend: tuple[str, int]


_OPENED, _STATEMENT = TypeAdapter(Opened), TypeAdapter(_Statement)
_LEDGER_LINE: TypeAdapter[_Charge | _Heading | _Extension]
_LEDGER_LINE = TypeAdapter(_Charge | _Heading | _Extension)


def read_record(path: Path, trust_method: bool) -> Record:
    folder = RunFolder(path)
    for needed in (folder.config, folder.openings):
        if not needed.is_file():
            raise RunError(f"{path} is not the folder of a run: it has no {needed.name}.")
    config = _config(folder.config, trust_method)
    summary = folder.read_summary() if folder.summary.exists() else None

    def counted(path: Path, kind: TypeAdapter[T]) -> list[tuple[T, int]]:
        return _counted(path, kind, may_be_cut=summary is None)

    ledgers, differing = {}, set()
    for statement, _ in counted(folder.ledgers, _STATEMENT):
        ledgers[statement.client] = _tally([(charge, 1) for charge in statement.releases])
    for client in range(config.data.clients):
        if (own := folder.client(client) / "ledger.jsonl").is_file():
            lines = _counted(own, _LEDGER_LINE, may_be_cut=True)
            made = _tally([(line, times) for line, times in lines if isinstance(line, _Charge)])
            differing |= {client} if ledgers.get(client, made) != made else set()
            ledgers[client] = ledgers.get(client, made) | made
    openings = [Seen(*line) for line in counted(folder.openings, _OPENED)]
    return Record(config, summary, openings, dict(sorted(ledgers.items())), differing)


def _config(path: Path, trust_method: bool) -> Config:
    method = None
    with suppress(ValueError, RecursionError):  # which load_config reports
        method = tomllib.loads(read_text(path, MAX_BYTES)).get("method")
    if method is not None and str(method) not in METHODS and not trust_method:
        raise ConfigError(
            f"This run's method is the module {str(method)[:100]!r}. Reading its declaration means"
            " running its code. If you trust it, add --trust-method."
        )
    return load_config(path)


def _tally(charges: list[tuple[_Charge, int]]) -> Counter[Release]:
    releases: Counter[Release] = Counter()
    for charge, times in charges:
        releases[charge.release] += charge.count * times
    return releases


def _counted(path: Path, kind: TypeAdapter[T], may_be_cut: bool) -> list[tuple[T, int]]:
    """Each distinct line, and how often it stands there. A crash may have cut the last short."""
    found: dict[bytes, T] = {}
    times: Counter[bytes] = Counter()
    if not path.is_file():
        return []
    with storage.using(path), path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
            try:
                if line.strip() and line not in found:
                    found[line] = kind.validate_json(line)
            except ValidationError:
                if may_be_cut and not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
                    break
                raise RunError(f"Line {number} of {path} is damaged.") from None
            times[line] += 1
    return [(value, times[line]) for line, value in found.items()]
