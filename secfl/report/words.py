"""A run's facts as text, for the terminal and the page alike."""

import itertools
from collections.abc import Iterator

from secfl.data.schema import Schema
from secfl.disk.summary import Summary
from secfl.errors import printable
from secfl.outcome import Gain, Node
from secfl.tasks import Members

_MAX_LISTED, _MAX_COLUMNS = 24, 12
_NEAR_CHANCE = 0.15
"""Of the way from guessing to no mistakes."""
_UNEVEN = 0.1
"""By how much the balanced accuracy may be lower without a note."""

_STEPS = {
    "start": "Starting",
    "scaling": "Scaling the columns",
    "signature": "Training for signatures",
    "split": "Splitting clusters",
    "probe": "Trial training",
    "score": "Scoring clusters",
    "means": "Class means",
    "final": "Final training",
    "progress": "Measuring progress",
    "test": "Testing",
    "save": "Saving models",
}


def step(name: str) -> str:
    """A phase or an allowance. A user's method may have others, which keep their names."""
    return _STEPS.get(name) or brief(name, 40)


def brief(text: str, most: int = 200) -> str:
    """Someone else's text as one printable line, without its middle if it is long."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return printable(text).replace("\n", "\\n")


def listed(members: Members, most: int = _MAX_LISTED) -> str:
    """Client numbers, with runs as ranges and a long list cut short."""
    parts: list[str] = []
    for _, pairs in itertools.groupby(enumerate(members), lambda pair: pair[1] - pair[0]):
        run = [member for _, member in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else map(str, run)
        if len(parts) > most:
            parts[most:] = [f"... {len(members)} in all"]
            break
    return "{" + " ".join(parts) + "}"


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def points(gain: Gain) -> str:
    return f"{100 * gain.mean:+.1f}±{100 * gain.error:.1f}"


def why_chosen(node: Node) -> str:
    return brief(node.stopped or "its split scored no better")


def size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= 0.99995 * scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float) -> str:
    if seconds >= 600:
        return f"{seconds / 3600:,.1f} h" if seconds >= 7200 else f"{seconds / 60:.1f} min"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds:.2f} s"


def inputs(schema: Schema) -> Iterator[tuple[str, str]]:
    """A labelled line with the columns that a model learns from, if it takes a table."""
    if names := [*schema.columns, *schema.categories]:
        shown = ", ".join(brief(name, 30) for name in names[:_MAX_COLUMNS])
        yield "Columns", shown + f", ... {len(names):,} in all" * (len(names) > _MAX_COLUMNS)


def doubts(summary: Summary) -> Iterator[str]:
    """Why a run's accuracy may be worth less than it seems."""
    schema, accuracy, balanced = summary.inputs, summary.accuracy, summary.balanced_accuracy
    if accuracy < (chance := 1 / max(schema.classes, 1)) + _NEAR_CHANCE * (1 - chance):
        advice = ""
        if summary.privacy and summary.privacy.unit == "client":
            advice = " Privacy for whole clients takes hundreds of them."
        elif schema.scales and not schema.spreads:
            advice = ' The inputs are not scaled: try data.scaling = "measured".'
        yield f"The accuracy is near that of guessing, {chance:.0%}.{advice}"
    elif balanced < accuracy - _UNEVEN:
        yield f"Rare classes fare worse: with all weighted alike, the accuracy is {balanced:.1%}."


def incidents(summary: Summary) -> Iterator[tuple[str, str]]:
    """Labelled lines for whatever kept a run from using every client in every round."""
    for client, rounds in list(summary.left_out.items())[:_MAX_LISTED]:
        yield "Left out", f"client {client}, in {rounds} of its rounds"
    if more := tuple(summary.left_out)[_MAX_LISTED:]:
        yield "Left out", f"also {listed(more)}"
    if summary.late:
        late, clients = sum(summary.late.values()), listed(tuple(summary.late))
        yield "Late", f"{late} answers were not waited for, from clients {clients}"
    for client, why in list(summary.gone.items())[:_MAX_LISTED]:
        yield "Gone", f"client {client}: {brief(why)}"
    if more := tuple(summary.gone)[_MAX_LISTED:]:
        yield "Gone", f"also {listed(more)}"
    if summary.unplaced:
        yield "Unplaced", f"{listed(summary.unplaced)} missed a split, and joined its larger side"
    if summary.skipped:
        yield "Skipped", f"{summary.skipped} rounds, below the quorum or paid for before a stop"
    if summary.resumed:
        yield "Resumed", f"{counted(summary.resumed, 'time')}; work that a stop undid is not timed"
    if summary.converged:
        yield "Stopped", f"after round {summary.converged}: the model had converged"
