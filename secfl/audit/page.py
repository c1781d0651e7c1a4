"""A report as one HTML page."""

from markupsafe import Markup

from secfl import pages
from secfl.audit.report import CAVEAT, Plot, Report, as_text

_STYLES = {
    "line": {},
    "points": {"linestyle": "none", "marker": "o", "markersize": 4.5, "alpha": 0.8},
    "limit": {"linestyle": "--", "color": "#c4232d", "linewidth": 1.2},
}


def as_page(report: Report) -> str:
    return pages.render("audit.html", report=report, caveat=CAVEAT, text=as_text, draw=_draw)


def _draw(plot: Plot) -> Markup:
    from matplotlib.figure import Figure  # half a second, which a report without plots is spared

    figure = Figure(figsize=(10, 3.8))
    has_names = isinstance(plot.series[0].x[0], str)
    figure.subplots_adjust(left=0.07, right=0.66, top=0.96, bottom=0.3 if has_names else 0.14)
    axes = figure.subplots()
    for series in plot.series:
        axes.plot(series.x, series.y, label=series.label, **_STYLES[series.style])  # type: ignore[arg-type]
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    axes.set(**({"yscale": "log"} if plot.logarithmic else {"ylim": (0, None)}))
    if has_names:
        for label in axes.get_xticklabels():
            label.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    return pages.image(figure, plot.caption)
