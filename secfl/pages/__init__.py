"""Self-contained HTML pages. Each template extends `base.html`, and escapes what it is given."""

from __future__ import annotations

import base64
import io
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TEMPLATES = Environment(
    loader=PackageLoader("secfl.pages", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **context: object) -> str:
    return _TEMPLATES.get_template(template).render(context)


def image(figure: Figure, description: str) -> Markup:
    """An `<img>` that holds the figure. Draw it for a white page: the dark theme inverts it."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
    tag = Markup('<img class="plot" alt="{}" src="data:image/svg+xml;base64,{}">')
    return tag.format(description, base64.b64encode(svg.getvalue()).decode())
