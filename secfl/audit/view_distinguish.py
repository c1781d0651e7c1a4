"""Views of different inputs with the same output cannot be told apart."""

import itertools

import numpy as np

from secfl.audit import chance, wire
from secfl.audit.harness import Bench, Views
from secfl.audit.recordings import Recording, recordings
from secfl.audit.report import Check
from secfl.audit.view_uniform import count_bytes, count_ones, deviation_row
from secfl.protocols.ring import Array

NAME = "Indistinguishable views"
METHOD = (
    "Each workload runs on secrets that are zero, at their bound, and random, chosen to give one"
    " output. For each two of these the audit compares the ones in every message and opening, and"
    " at every bit of a word. They may differ only as much as chance allows. The output as it is"
    " opened on the wire must be the same to the last bit."
)


def check(bench: Bench) -> Check:
    found = {recording.name: _gaps(recording) for recording in recordings(bench)}
    tests = sum(len(gaps) for sources in found.values() for gaps in sources.values())
    rows = [deviation_row(name, sources, chance.limit(tests)) for name, sources in found.items()]
    finding = f"{tests:,} comparisons, and none tells two inputs apart"
    return Check(NAME, METHOD, finding, rows, chance.FALSE_ALARM)


def _gaps(recording: Recording) -> dict[str, Array]:
    sessions = recording.sessions[:3]
    gaps: dict[str, list[Array]] = {"the messages' number": [np.zeros(1)]}
    counts = [_counts(recording, views) for views in sessions]
    for first, second in itertools.combinations(counts, 2):
        for source in first | second:
            (ones, bits), (others, other_bits) = (c.get(source, ([], [])) for c in (first, second))
            if np.array_equal(bits, other_bits):
                gaps.setdefault(source, []).append(
                    chance.gap(*map(np.asarray, (ones, others, bits)))
                )
            else:
                gaps["the messages' number"] = [np.array([np.inf])]
    if recording.output_rounds and recording.declared[-1].to is None:
        alike = set.intersection(*(_outputs(recording, views) for views in sessions))
        is_same = len({place for place, _ in alike}) == recording.output_rounds
        gaps["the output"] = [np.array([0 if is_same else np.inf])]
    return {source: np.concatenate(parts) for source, parts in gaps.items()}


def _counts(recording: Recording, views: Views) -> dict[str, tuple[Array, Array]]:
    """By source, counts of ones, and the number of bits in which each was counted."""
    counts = {}
    for source, parts in recording.traffic(views).items():
        words, (ones, bits) = wire.joined(parts), count_ones(parts)
        counts[source] = np.append(ones, count_bytes(words)[1]), np.append(bits, [len(words)] * 64)
    return counts


def _outputs(recording: Recording, views: Views) -> set[tuple[int, bytes]]:
    """Every reading of each round of output. The right one does not depend on the secrets."""
    rounds = wire.rounds(views)[-recording.output_rounds :]
    return {
        (place, reading.tobytes())
        for place, exchange in enumerate(rounds)
        for reading in exchange.readings().values()
    }
