"""Nothing is opened in the clear but what is declared."""

import math

import numpy as np

from secfl.audit import wire
from secfl.audit.harness import Bench
from secfl.audit.recordings import Recording, recordings
from secfl.audit.report import Check, Row
from secfl.protocols import Opening

NAME = "Openings"
METHOD = (
    "A session's own list of openings must be what the workload declares. That list is not taken"
    " on trust: the workload runs twice on one input, and a word that opens to the same value both"
    " times had no mask on it. Apart from the rounds that carry the output, the wire may show no"
    " more such words than were declared. An output for one server must not travel to the other."
)


def check(bench: Bench) -> Check:
    rows, compared = [], 0
    for recording in recordings(bench):
        declared = recording.declared
        lists = [
            [(Opening(name, tuple(shape), to), times) for (name, shape, to), times in listed]
            for views in recording.sessions
            for listed in (view.result["openings"] for view in views)
        ]
        is_listed = all(listed == [(opening, 1) for opening in declared] for listed in lists)
        on_the_way = declared[: len(declared) - recording.output_rounds]
        allowed = sum(math.prod(opening.shape) for opening in on_the_way)
        clear, words = _clear_words(recording)
        clear += _misdirected_words(recording)
        cells = {
            "Declared": ", ".join(map(str, declared)) or "nothing",
            "The session's list": "the same" if is_listed else "differs",
            "Other clear words": f"{clear:,} of {allowed:,} declared",
        }
        rows.append(Row({"Workload": recording.name, **cells}, is_listed and clear <= allowed))
        compared += words
    finding = f"{len(rows)} workloads open only what they declare"
    # A full word has at least 57 random bits, and there are five readings of it.
    return Check(NAME, METHOD, finding, rows, 5 * compared * 2.0**-56)


def _misdirected_words(recording: Recording) -> int:
    """What a server sent of its share of an output that it alone should learn."""
    outputs = reversed(recording.declared[len(recording.declared) - recording.output_rounds :])
    pairs = zip(outputs, reversed(wire.rounds(recording.sessions[-1])), strict=False)
    return sum(len(exchange[output.to]) // 8 for output, exchange in pairs if output.to is not None)


def _clear_words(recording: Recording) -> tuple[int, int]:
    """The words that were opened with no mask, and all that were looked at."""
    once, again = (wire.rounds(views) for views in recording.sessions[-2:])
    clear = total = 0
    for first, second in zip(once[: len(once) - recording.output_rounds], again, strict=False):
        full = wire.is_full(wire.as_words(max(first, key=len)))
        total += len(full)
        if len({*map(len, first), *map(len, second)}) > 1:  # a share that went one way only
            clear += int(full.sum())
            continue
        pairs = zip(first.readings().values(), second.readings().values(), strict=True)
        clear += int(np.sum(full & np.any([wire.as_words(a ^ b) == 0 for a, b in pairs], 0)))
    return clear, total
