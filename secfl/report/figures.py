"""The plots, each sized for one column of a paper."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from secfl.report.comparison import is_partial, letter
from secfl.report.reading import Curve, Run
from secfl.report.words import brief, listed
from secfl.tasks import Members

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#b5569b", "#b08900", "#6a5acd", "#3a9fbf", "#8c564b")
_MARKERS = "os^Dv"
_INK, _GREY = "#1c2128", "#8a939d"
_MAX_BARS = 40
_MAX_LINES = 40
_MAX_DOTS = 60

_STYLE = {
    "text.parse_math": False,  # a folder may have $ in its name
    "font.sans-serif": ["Liberation Sans", "Arial", "Helvetica", "DejaVu Sans"],
    "font.size": 11,
    "svg.fonttype": "none",
    "svg.hashsalt": "secfl",
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": _GREY,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 10,
    "lines.markersize": 4.5,
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save in here. The user's own matplotlibrc might send labels through LaTeX."""
    defaults = {key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"}
    style: Any = defaults | _STYLE
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser finds it a font
        yield


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def cluster_colours(run: Run) -> dict[Members, str]:
    """Empty where there are more clusters than colours, or a model for each client."""
    clusters = run.summary.clusters
    if len(clusters) > len(_COLOURS) or all(len(members) == 1 for members in clusters):
        return {}
    return {members: colour(index) for index, members in enumerate(clusters)}


def draw(runs: Sequence[Run]) -> dict[str, Figure]:
    """`curves` and `clients`, each if there is something to show."""
    figures = {}
    if any(run.curves for run in runs):
        figures["curves"] = _curves(runs[0]) if len(runs) == 1 else _mean_curves(runs)
    if len(runs) > 1:
        figures["clients"] = _spreads(runs)
    elif each := runs[0].summary.client_accuracy:
        figures["clients"] = _clients(runs[0], each)
    return figures


def _curves(run: Run) -> Figure:
    colours = cluster_colours(run)
    is_few = len(run.curves) == 1 or all(members in colours for members in run.curves)
    entries = 2 if not is_few else len(run.curves) + (len(run.curves) > 1)
    figure, axes = _canvas(entries)
    for index, (members, curve) in enumerate(list(run.curves.items())[:_MAX_LINES]):
        if is_few:
            label = _clients_label(members)
            _line(axes, curve, label, color=colours.get(members, colour(0)), marker=_marker(index))
        else:
            label = f"{min(len(run.curves), _MAX_LINES)} of {len(run.curves):,} clusters"
            _line(axes, curve, "" if index else label, color=_GREY, linewidth=0.7, alpha=0.6)
    if len(run.curves) > 1:
        _line(axes, run.mean_curve, "Mean over clients", color=_INK, linestyle="--", linewidth=1.2)
    return _by_round(figure, axes)


def _mean_curves(runs: Sequence[Run]) -> Figure:
    figure, axes = _canvas(sum(bool(run.curves) for run in runs))
    for index, run in enumerate(runs):
        if run.curves:
            style = {"color": colour(index), "marker": _marker(index)}
            _line(axes, run.mean_curve, _label(index, run), **style)
    return _by_round(figure, axes)


def _clients(run: Run, each: dict[int, float]) -> Figure:
    colours = cluster_colours(run) if len(each) <= _MAX_BARS else {}
    figure, axes = _canvas(len(colours) + 1)
    scores, mean = 100 * np.array(list(each.values())), 100 * run.summary.accuracy
    style: dict[str, Any] = {"color": _INK, "linestyle": "--", "linewidth": 1.2}
    style["label"] = f"Mean over clients, {mean:.1f}%"
    if len(each) <= _MAX_BARS:
        for members, shade in (colours or {tuple(each): colour(0)}).items():
            at = np.flatnonzero(np.isin(list(each), members))
            label = _clients_label(members) if len(colours) > 1 else ""
            axes.bar(at, scores[at], 0.72, color=shade, label=label)
        stride = -(-len(each) // 14)
        axes.set_xticks(range(0, len(each), stride), list(map(str, each))[::stride])
        axes.axhline(mean, **style)
        margin = 0.7 + max(4 - len(each), 0) / 2
        axes.set(xlim=(-margin, len(each) - 1 + margin), ylim=(0, 102))
        axes.set(xlabel="Client", ylabel="Test accuracy (%)")
    else:
        axes.hist(scores, bins=25, range=(0, 100), color=colour(0), rwidth=0.9)
        axes.axvline(mean, **style)
        axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        axes.set(xlim=(0, 100), xlabel="Test accuracy (%)", ylabel="Clients")
    axes.grid(axis="y")
    return _with_legend(figure, axes)


def _spreads(runs: Sequence[Run]) -> Figure:
    """A row for each run: its clients as dots, or evenly spaced ranks of them, and their mean."""
    labels = [_label(index, run) for index, run in enumerate(runs)]
    left = min(0.05 + 0.0165 * max(map(len, labels)), 0.5)
    figure, axes = _canvas(2, max(2.5, 0.24 * len(runs)), left)
    for index, run in enumerate(runs):
        if run.summary.client_accuracy and not is_partial(run):
            scores = 100 * np.sort(list(run.summary.client_accuracy.values()))
            ranks = np.linspace(0, len(scores) - 1, min(len(scores), _MAX_DOTS)).round()
            rows = index + 0.4 * ((np.arange(len(ranks)) * 0.618 + 0.5) % 1 - 0.5)  # a jitter
            dots = scores[ranks.astype(int)]
            axes.plot(dots, rows, "o", color=colour(index), alpha=0.65, mew=0, ms=5.5)
    means = [100 * run.summary.accuracy for run in runs]
    axes.plot([], [], "o", color=_GREY, mew=0, ms=5.5, label="One client")
    axes.plot(means, range(len(runs)), "|", color=_INK, ms=15, mew=2, label="Mean over clients")
    axes.set_yticks(range(len(runs)), labels, fontsize=10)
    axes.set(xlim=(-2, 102), ylim=(len(runs) - 0.5, -0.5), xlabel="Test accuracy (%)")
    axes.grid(axis="x")
    return _with_legend(figure, axes)


def _canvas(entries: int, height: float = 2.5, left: float = 0.125) -> tuple[Figure, Axes]:
    """With room below for a legend of two columns. Margins are fixed: fitting them draws twice."""
    below = 0.62 + 0.22 * max(-(-entries // 2), 2)
    total = 0.1 + height + below
    figure = Figure(figsize=(5, total))
    return figure, figure.add_axes((left, below / total, 0.97 - left, height / total))


def _line(axes: Axes, curve: Curve, label: str, **style: Any) -> None:
    axes.plot(list(curve), 100 * np.array(list(curve.values())), label=label, **style)


def _by_round(figure: Figure, axes: Axes) -> Figure:
    axes.set(xlim=(0, None), ylim=(0, 102), xlabel="Round", ylabel="Validation accuracy (%)")
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
    return _with_legend(figure, axes)


def _with_legend(figure: Figure, axes: Axes) -> Figure:
    top = axes.get_position().y0 - 0.48 / figure.get_figheight()
    figure.legend(loc="upper center", bbox_to_anchor=(0.53, top), ncols=2, columnspacing=1.2)
    return figure


def _clients_label(members: Members) -> str:
    named = listed(members)
    if len(named) > 16:
        return f"{len(members):,} clients: {members[0]}, {members[1]}, …"
    return f"Clients {named}"


def _label(index: int, run: Run) -> str:
    return f"{letter(index)}: {brief(run.name, 22)}"


def _marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]
