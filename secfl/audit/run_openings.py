"""A run opened only what its method declares."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from secfl.audit.report import Check, Row, as_text
from secfl.audit.run_record import Record, Seen
from secfl.config.settings import Config
from secfl.federation.openings import Declared, Kind, Opened, declared

NAME = "Openings"
METHOD = (
    "Each line of the run's record must be something that its method declares, for no wider an"
    " audience. A sum must cover a quorum of clients, and carry noise where that is due. What is"
    " meant to be one number, or a label for each client, must be no larger. What server 0 sent to"
    " clients is listed, and needs no declaration."
)

_SINGLE_NUMBERS = {
    ("answer", "introduce"),
    ("answer", "quote"),
    ("answer", "accuracy_on_test"),
    ("shares", "gram"),
}


def check(record: Record) -> Check:
    allowed = declared(record.config)
    groups: defaultdict[tuple[str, str, str, str], list[Seen]] = defaultdict(list)
    for seen in record.openings:
        opened = seen.opened
        faults = "; ".join(_faults(opened, allowed, record.config))
        groups[opened.kind, opened.name, opened.to, faults].append(seen)
    rows = [
        Row(
            {
                "What": f"{kind} {name}",
                "To": to,
                "Times": sum(times for _, times in lines),
                "Clients": _span([len(opened.clients) for opened, _ in lines]),
                "Values": _span([_size(opened) for opened, _ in lines]),
                "Noise": _span([opened.noise for opened, _ in lines]),
                "Fault": faults,
            },
            ok=not faults,
        )
        for (kind, name, to, faults), lines in groups.items()
    ]
    if record.summary and not record.participants:
        rows = [Row({"What": "the run finished, but its record shows no sum or upload"}, ok=False)]
    total = sum(times for opened, times in record.openings if opened.kind != "request")
    finding = f"{total:,} openings, all declared" if rows else "the record is empty"
    return Check(NAME, METHOD, finding, rows, listed=True)


def _faults(
    opened: Opened, allowed: Mapping[tuple[Kind, str], Declared], config: Config
) -> Iterator[str]:
    key = opened.kind, opened.name
    if opened.kind == "request":
        return
    if (terms := allowed.get(key)) is None:
        yield "not declared"
        return
    if opened.to != terms.to and (terms.to != "servers" or opened.to == "clients"):
        yield f"declared for {terms.to} only"
    if terms.noised and not 0 < opened.noise < math.inf:
        yield "no noise"
    if opened.kind == "sum" and len(set(opened.clients)) < config.quorum:
        yield f"below the quorum of {config.quorum}"
    is_labels = key == ("shares", "labels")
    if _size(opened) > (
        1 if key in _SINGLE_NUMBERS else config.data.clients if is_labels else math.inf
    ):
        yield "too large"


def _size(opened: Opened) -> int:
    return sum(map(math.prod, opened.shapes.values()))


def _span(values: list[int] | list[float]) -> str:
    ends = dict.fromkeys(as_text(end) for end in (min(values), max(values)))
    return " to ".join(ends) if max(values) else ""
