"""Masks, and all that travels under them, look uniform."""

from collections.abc import Iterator

import numpy as np

from secfl.audit import chance, wire
from secfl.audit.harness import Bench, Views
from secfl.audit.recordings import Recording, recordings
from secfl.audit.report import Check, Plot, Row, Series
from secfl.protocols.ring import Array

NAME = "Uniform masks"
METHOD = (
    "Taps record each server's messages, the clients' uploads, the dealer's corrections and what"
    " each server expands from its seeds. The two messages of a round are also added up at every"
    " word size, and by exclusive or, which gives whatever was opened. In each of these the audit"
    " counts every byte value, the ones at each bit of a word, and the ones in each message. No"
    " count may be further from its mean than chance allows."
)

_BITS_OF = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.int64)


def check(bench: Bench) -> Check:
    found, examined = {}, 0
    for recording in recordings(bench):
        tests: dict[str, list[Array]] = {}
        for views in recording.sessions[:3]:
            for source, parts, lanes in _sources(recording, views):
                tests.setdefault(source, []).append(_deviations(parts, lanes))
                examined += sum(map(len, parts))
        found[recording.name] = {source: np.concatenate(parts) for source, parts in tests.items()}
    everything = np.concatenate([z for tests in found.values() for z in tests.values()])
    limit = chance.limit(len(everything))
    rows = [deviation_row(name, tests, limit) for name, tests in found.items()]
    finding = f"{len(everything):,} counts in {examined / 1e6:,.0f} MB, all within chance"
    return Check(NAME, METHOD, finding, rows, chance.FALSE_ALARM, [_plot(everything, limit)])


def deviation_row(name: str, tests: dict[str, Array], limit: float) -> Row:
    worst, source = max((float(np.abs(z).max()), source) for source, z in tests.items())
    count = sum(map(len, tests.values()))
    cells = {"Tests": count, "Largest deviation": worst, "Limit": limit}
    return Row({"Workload": name, **cells, "Largest in": source}, ok=worst < limit)


def count_ones(parts: list[Array]) -> tuple[Array, Array]:
    """For each message, its ones and its bits."""
    words = [wire.as_words(part) for part in parts if len(part) >= 8]
    sizes = np.array([len(part) for part in words])
    ones = np.bitwise_count(np.concatenate(words))
    return np.add.reduceat(ones, np.cumsum(sizes) - sizes, dtype=np.int64), 64 * sizes


def count_bytes(words: Array, lanes: int = 8) -> tuple[Array, Array]:
    """How often each byte value occurs, and how often each bit of a word is set."""
    columns = words.view(np.uint8).reshape(-1, 8).T[:lanes]
    counts = np.array([np.bincount(column, minlength=256) for column in columns])
    return counts.sum(0), (counts @ _BITS_OF).ravel()


def _sources(recording: Recording, views: Views) -> Iterator[tuple[str, list[Array], int]]:
    """A name, messages, and how many bytes of each word should be uniform."""
    for source, parts in recording.traffic(views).items():
        yield source, parts, 8
    for server, view in enumerate(views):
        if streams := view.own_streams + wire.expansions(views, server):
            yield f"expanded by server {server}", streams, 8
    if views[0].common_streams:
        yield "expanded by both servers", views[0].common_streams, 8
    dealt = wire.joined(views[0].from_dealer + views[1].from_dealer)
    yield "sent by the dealer", [dealt[wire.is_full(dealt)].view(np.uint8)], 7


def _deviations(parts: list[Array], lanes: int) -> Array:
    if not len(words := wire.joined(parts)):
        return np.zeros(1)
    values, bits = count_bytes(words, lanes)
    tests = [
        chance.deviation(values, lanes * len(words), 1 / 256),
        chance.deviation(bits, len(words), 1 / 2),
    ]
    if lanes == 8:
        tests.append(chance.deviation(*count_ones(parts), 1 / 2))
    return np.concatenate(tests)


def _plot(deviations: Array, limit: float) -> Plot:
    steps = np.linspace(0, limit + 1, 60)
    sizes = np.sort(np.abs(deviations))
    beyond = 1 - np.searchsorted(sizes, steps) / len(sizes)
    bound = np.minimum(2 * np.exp(-(steps**2) / 2), 1)
    shown = bound > 0.01 / len(sizes)
    series = [
        Series("measured", steps[beyond > 0].tolist(), beyond[beyond > 0].tolist(), "points"),
        Series("the most that uniform bytes give", steps[shown].tolist(), bound[shown].tolist()),
        Series("limit", [limit, limit], [float(bound[shown].min()), 1.0], "limit"),
    ]
    caption = "How far the counts lie from their means. One beyond the limit fails the check."
    return Plot(caption, "deviation", "share of counts beyond it", series, logarithmic=True)
