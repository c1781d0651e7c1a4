"""The number, sizes and public parts of messages do not depend on the secrets."""

from secfl.audit import wire
from secfl.audit.harness import Bench, View
from secfl.audit.recordings import recordings
from secfl.audit.report import Check, Row
from secfl.protocols.party import TAG_BYTES

NAME = "Message sizes"
METHOD = (
    "For secrets that are zero, at their bound and random, each server must receive the same"
    " number of messages, of the same sizes, with the same tags and the same headers from clients."
)


def check(bench: Bench) -> Check:
    rows, total = [], 0
    for recording in recordings(bench):
        first, *others = ([_outline(view) for view in views] for views in recording.sessions)
        differing = sum(outline != first for outline in others)
        cells = {"Messages": sum(map(len, first)), "Sessions that differ": differing}
        rows.append(Row({"Workload": recording.name, **cells}, ok=not differing))
        total += sum(map(len, first))
    return Check(NAME, METHOD, f"{total:,} messages, of one size for every input", rows)


def _outline(view: View) -> list[object]:
    envelopes, payloads = wire.opened_uploads(view.given.get("uploads", ()))
    return [
        *((len(sent), sent[-TAG_BYTES:].tobytes()) for sent in view.from_peer),
        *map(len, view.from_dealer),
        *map(len, payloads),
        *envelopes,
    ]
