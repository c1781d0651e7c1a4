"""Writes the tables in configuration.md from the config's schema: python docs/configuration.py"""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from secfl.config.section import Section
from secfl.config.settings import Config
from secfl.methods import METHODS

PAGE = Path(__file__).with_suffix(".md")
MARK = "<!-- The rest is written by docs/configuration.py. -->\n"
SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def limits(field: FieldInfo) -> str:
    kinds = (field.annotation, *get_args(field.annotation))
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    bounds = [
        f"{sign} {bound:,}" if isinstance(bound, int) else f"{sign} {bound:g}"
        for rule in field.metadata
        for name, sign in SIGNS.items()
        if (bound := getattr(rule, name, None)) is not None
    ]
    return ", ".join([*(f"`{choice}`" for choice in choices), *bounds])


def table(section: type[Section]) -> Iterator[str]:
    yield "| Key | Default | Limits | Meaning |\n|---|---|---|---|"
    for name, field in section.model_fields.items():
        if not isinstance(field.default, Section):
            assert field.description, f"{section.__module__}: {name} has no description"
            default = "" if field.default in (None, [], {}) else f"`{json.dumps(field.default)}`"
            yield f"| `{name}` | {default} | {limits(field)} | {field.description} |"


def page() -> str:
    defaults = {name: field.default for name, field in Config.model_fields.items()}
    sections = {name: type(value) for name, value in defaults.items() if isinstance(value, Section)}
    sections |= {name: m.Settings for name, m in METHODS.items() if m.Settings.model_fields}
    lines = [PAGE.read_text().partition(MARK)[0] + MARK, "## The run\n", *table(Config)]
    for name, section in sections.items():
        about = [inspect.cleandoc(section.__doc__) + "\n"] if section.__doc__ else []
        lines += [f"\n## [{name}]\n", *about, *table(section)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
