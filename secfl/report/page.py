"""One run, or a comparison of several, as an HTML page."""

import io
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

from secfl import pages
from secfl.disk import storage
from secfl.outcome import Phase
from secfl.privacy.guarantee import in_words
from secfl.report import comparison, figures, words
from secfl.report.reading import Run, levels

_MAX_NODES = 63


def as_page(runs: Sequence[Run]) -> str:
    with figures.styled():
        context = _of_one(runs[0]) if len(runs) == 1 else _of_several(runs)
        return pages.render(
            "run.html" if len(runs) == 1 else "runs.html",
            figures=figures.draw(runs),
            image=pages.image,
            cautions=list(comparison.cautions(runs)),
            comparison=comparison,
            words=words,
            in_words=in_words,
            colour=figures.colour,
            **context,
        )


def save_figures(runs: Sequence[Run], directory: Path) -> list[Path]:
    saved = []
    with figures.styled():
        for name, figure in figures.draw(runs).items():
            figure.savefig(content := io.BytesIO(), format="pdf", bbox_inches="tight")
            saved.append(directory / f"{name}.pdf")
            storage.replace(saved[-1], content.getvalue())
    return saved


def _of_one(run: Run) -> dict[str, object]:
    summary = run.summary
    nodes = itertools.accumulate(map(len, levels(summary.tree)))
    return {
        "run": run,
        "summary": summary,
        "depths": sum(count <= _MAX_NODES for count in nodes),
        "chosen": set(summary.clusters),
        "colours": figures.cluster_colours(run),
        "total": sum(summary.phases.values(), Phase()),
    }


def _of_several(runs: Sequence[Run]) -> dict[str, object]:
    seconds = _by_phase(runs, lambda phase: phase.seconds)
    sent = _by_phase(runs, lambda phase: phase.uploaded + phase.downloaded + phase.servers)
    costs = [("Time", words.duration, seconds), ("Bytes, of all parties", words.size, sent)]
    return {"runs": runs, "costs": costs}


def _by_phase(
    runs: Sequence[Run], measure: Callable[[Phase], float]
) -> list[tuple[str, Sequence[float | None]]]:
    """A row for each phase, then one of totals. A run without the phase has None."""
    amounts = [{name: measure(p) for name, p in run.summary.phases.items()} for run in runs]
    names = dict.fromkeys(name for run in sorted(amounts, key=len, reverse=True) for name in run)
    rows = [(words.step(name), [run.get(name) for run in amounts]) for name in names]
    return [*rows, ("In all", [sum(run.values()) for run in amounts])]
