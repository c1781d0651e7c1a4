"""No mask is used twice."""

from collections.abc import Iterator

import numpy as np

from secfl.audit import wire
from secfl.audit.harness import Bench
from secfl.audit.recordings import Recording, recordings
from secfl.audit.report import Check, Row
from secfl.protocols.ring import Array

NAME = "Fresh masks"
METHOD = (
    "A mask that is used twice shows as a repeated 64-bit word: among the seeds and their"
    " expansions, or among the openings of equal secrets. Each workload's four sessions are"
    " searched together. Chance may repeat one word, so it takes two repeats to fail."
)


def check(bench: Bench) -> Check:
    rows, searched, false_alarm = [], 0, 0.0
    for recording in recordings(bench):
        found = []
        for source, words in _pools(recording):
            words.sort()
            found.append((int(np.sum(words[1:] == words[:-1])), len(words), source))
            false_alarm += (len(words) ** 2 / 2**64) ** 2 / 2  # two pairs, each as likely as 2^-63
        repeats, _, source = max(found)
        size = sum(size for _, size, _ in found)
        cells = {"Words": size, "Repeats": repeats}
        where = source if repeats else ""
        rows.append(Row({"Workload": recording.name, **cells, "Most in": where}, ok=repeats < 2))
        searched += size
    return Check(NAME, METHOD, f"no mask repeats in {searched:,} words", rows, false_alarm)


def _pools(recording: Recording) -> Iterator[tuple[str, Array]]:
    """The words of a pool are independent and uniform, if all is well."""
    traffic: dict[str, list[Array]] = {}
    known: tuple[list[Array], list[Array]] = [], []
    masks = []
    for views in recording.sessions:
        for source, parts in recording.traffic(views).items():
            traffic.setdefault(source, []).extend(parts)
        masks += views[0].common_streams
        for server, view in enumerate(views):
            dealt = wire.joined(view.from_dealer)
            own = [*view.own_streams, *wire.expansions(views, server)]
            masks += [*own, view.from_dealer[0]]
            known[server].extend([*own, dealt[wire.is_full(dealt)].view(np.uint8)])
    yield "seeds and their expansions", wire.joined(masks)
    for server, parts in enumerate(known):
        received = traffic.pop(f"sent by server {1 - server}", [])
        yield f"what server {server} receives and expands", wire.joined(parts + received)
    for source, parts in traffic.items():
        yield source, wire.joined(parts)
