"""The dealer learns nothing of the secrets."""

from secfl.audit.harness import Bench
from secfl.audit.recordings import recordings
from secfl.audit.report import Check, Row

NAME = "The dealer's view"
METHOD = (
    "The dealer knows every mask, so it must never see what travels under one. All that the servers"
    " send it must be the same, byte for byte, in four sessions with three different inputs."
)


def check(bench: Bench) -> Check:
    rows, total = [], 0
    for recording in recordings(bench):
        first, *others = (
            [(server, sent.tobytes()) for server in (0, 1) for sent in views[server].to_dealer]
            for views in recording.sessions
        )
        differing = sum(received != first for received in others)
        size = sum(len(sent) for _, sent in first)
        cells = {"Messages": len(first), "Bytes": size, "Sessions that differ": differing}
        rows.append(Row({"Workload": recording.name, **cells}, ok=not differing))
        total += size
    return Check(NAME, METHOD, f"the same {total:,} bytes for every input", rows)
