"""What a report needs of a run folder, which may be anyone's: nothing in it is imported or run."""

import json
import os
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from secfl.config.writing import by_dotted_key
from secfl.disk import storage
from secfl.disk.files import read_text
from secfl.disk.run_folder import RunFolder, read_round
from secfl.disk.summary import Summary
from secfl.errors import RunError
from secfl.outcome import Node, Round
from secfl.privacy.ledger import Part
from secfl.report.words import brief
from secfl.tasks import Members

Curve = dict[int, float]
"""Validation accuracy by round, in order."""

_MAX_CONFIG_BYTES = 4 * 2**20
_MAX_LINE_BYTES = 256 * 2**20


class _Releases(BaseModel):
    allowance: str
    part: Part
    count: int = Field(ge=0, lt=2**63)
    cost: float = Field(ge=0, le=1.001)


class _Ledger(BaseModel):
    releases: list[_Releases]


@dataclass(frozen=True)
class Spending:
    """One part's budget, at the client that used the most of it."""

    shares: dict[str, float]
    releases: Counter[str]
    least: float
    """The share used by the client that used the least."""

    @property
    def total(self) -> float:
        return sum(self.shares.values())


@dataclass(frozen=True)
class Run:
    """A client's own folder has only a summary, so the other files may be missing."""

    name: str
    summary: Summary
    settings: dict[str, str]
    curves: dict[Members, Curve]
    spending: dict[Part, Spending]

    @property
    def mean_curve(self) -> Curve:
        """Over clients, in the rounds in which every cluster was measured."""
        curves, clients = self.curves.items(), sum(map(len, self.curves))
        times = Counter(number for _, curve in curves for number in curve)
        rounds = sorted(number for number in times if times[number] == len(curves))
        return {n: sum(len(members) * c[n] for members, c in curves) / clients for n in rounds}


def read_run(folder: RunFolder, name: str | None = None) -> Run:
    with storage.using(folder.path):
        if not folder.path.is_dir():
            raise RunError(f"{folder.path} is not a folder. Name the folder that a run left.")
        summary = folder.read_summary()
    _check(summary, folder.summary)
    return Run(
        brief(name or Path(os.path.normpath(folder.path.absolute())).name, 80),
        summary,
        _settings(folder.config),
        _curves(folder.metrics),
        _spending(folder.ledgers),
    )


def levels(tree: Node | None) -> Iterator[list[Node]]:
    """A tree's nodes, one depth at a time."""
    level = [tree] if tree else []
    while level:
        yield level
        level = [child for node in level for child in node.children]


def _check(summary: Summary, path: Path) -> None:
    nodes = [node for level in levels(summary.tree) for node in level]
    shares = [
        summary.accuracy,
        summary.balanced_accuracy,
        *(summary.client_accuracy or {}).values(),
    ]
    if not all(0 <= share <= 1 for share in shares + [node.accuracy for node in nodes]):
        raise RunError(f"{path} is damaged: an accuracy is not between 0 and 1.")
    amounts = [summary.seconds, *astuple(summary.traffic), *(summary.client_accuracy or ())]
    amounts += [amount for phase in summary.phases.values() for amount in vars(phase).values()]
    if not all(0 <= amount < 2**63 for amount in amounts):
        raise RunError(f"{path} is damaged: a time, a size or a client's number is out of range.")


def _settings(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    try:
        flat = by_dotted_key(tomllib.loads(read_text(path, _MAX_CONFIG_BYTES)))
        return {
            key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for key, value in flat.items()
            if value not in ({}, [])
        }
    except (ValueError, TypeError, RecursionError) as error:
        raise RunError(f"{path} is damaged: {brief(str(error))}.") from None


def _curves(path: Path) -> dict[Members, Curve]:
    """Few rounds are measured, so only their lines are parsed. Of two for a round, the later."""
    measured: dict[bytes, Round] = {}
    with storage.using(path):
        for line in _lines(path):
            which, _, rest = line.partition(b'"accuracy": ')
            if rest.startswith(b"null"):
                measured.pop(which, None)
            else:
                measured[which] = read_round(line)
    curves: defaultdict[Members, Curve] = defaultdict(dict)
    for one in sorted(measured.values(), key=lambda one: one.round):
        if one.role == "final" and one.accuracy is not None:
            if not (one.clients and 0 <= one.accuracy <= 1 and 0 <= one.round < 2**31):
                raise RunError(f"{path} is damaged: a round's figures are out of range.")
            curves[one.clients][one.round] = one.accuracy
    return dict(sorted(curves.items()))


def _spending(path: Path) -> dict[Part, Spending]:
    """Clients that took the same path made the same releases, which are parsed once."""
    most: dict[Part, list[_Releases]] = {}
    totals: dict[Part, list[float]] = {"training": [], "validation": []}
    seen = set[int]()
    with storage.using(path):
        for line in _lines(path):
            if (key := hash(line.partition(b",")[2] or line)) in seen:
                continue
            seen.add(key)
            ledger = _Ledger.model_validate_json(line)
            for part, used in totals.items():
                made = [releases for releases in ledger.releases if releases.part == part]
                used.append(sum(releases.cost for releases in made))
                if used[-1] > sum(releases.cost for releases in most.get(part, [])):
                    most[part] = made
    spending = {}
    for part in filter(most.__contains__, totals):
        shares, counts = defaultdict[str, float](float), Counter[str]()
        for releases in most[part]:
            shares[releases.allowance] += releases.cost
            counts[releases.allowance] += releases.count
        spending[part] = Spending(dict(shares), counts, min(totals[part]))
    return spending


def _lines(path: Path) -> Iterator[bytes]:
    if path.is_file():
        with path.open("rb") as file:
            while line := file.readline(_MAX_LINE_BYTES):
                if not line.isspace():
                    yield line
