"""Which settings exist: the shared ones, and a table for each method."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic import create_model

from secfl.config.section import Section
from secfl.config.settings import Config
from secfl.errors import ConfigError
from secfl.methods import METHODS, find_method

BY_COLUMN = ("data.categories", "data.ranges")
"""Settings that are tables themselves, with a key for each column."""


def table_of(method: str) -> str:
    return method.rpartition(".")[2]


@cache
def experiment_type(method: str) -> type[Config]:
    """`Config` with a table for each built-in method, and for this one."""
    methods = METHODS | {table_of(method): find_method(method)}
    if table_of(method) in Config.model_fields:
        raise ConfigError(
            f"A method's module cannot be called {table_of(method)}, as a setting is."
        )
    tables: dict[str, Any] = {name: (m.Settings, m.Settings()) for name, m in methods.items()}
    return create_model("Experiment", __base__=Config, **tables)


def setting_keys(method: str) -> dict[str, Any]:
    """Every setting's dotted key, with its type."""
    return dict(_keys(experiment_type(method)))


def _keys(section: type[Section], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from _keys(type(field.default), f"{name}.")
        else:
            yield prefix + name, field.annotation
