"""The settings in force as text: to repeat an experiment, or to compare with another party's."""

import json
from collections.abc import Mapping
from typing import Any

import tomli_w

from secfl.config.keys import table_of
from secfl.config.settings import Config
from secfl.errors import ConfigError
from secfl.methods import METHODS


def to_toml(config: Config) -> str:
    """Every setting in force, as a file that repeats the experiment."""
    return tomli_w.dumps({key: value for key, value in _in_force(config).items() if value != {}})


def agreement(config: Config, resumable: bool = False) -> str:
    """The settings that all parties must share, or that a resumed run must keep; one a line."""
    free = {"device", *(f"data.{key}" for key in config.data.PER_MACHINE)}
    free |= {"timeout", "deadline"} if resumable else set()
    flat = by_dotted_key(_in_force(config))
    data = config.data  # the sources must at least be of one kind
    source = data.source if data.kind == "built-in" else data.kind
    flat["data"] = [source, data.own_files, None if isinstance(data.public, str) else data.public]
    return "".join(
        f"{k} = {json.dumps(v, sort_keys=True)}\n" for k, v in flat.items() if k not in free
    )


def by_dotted_key(tables: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tables.items():
        is_table = isinstance(value, dict)
        flat |= {f"{key}.{k}": v for k, v in value.items()} if is_table else {key: value}
    return flat


def check_unchanged(saved: str, config: Config) -> None:
    """Against the `resumable` agreement with which a run began."""
    now = agreement(config, resumable=True)
    if changed := sorted(set(now.splitlines()) ^ set(saved.splitlines())):
        raise ConfigError(f"A run keeps its settings, but {changed[0].split()[0]} has changed.")


def _in_force(config: Config) -> dict[str, Any]:
    return config.model_dump(exclude=METHODS.keys() - {table_of(config.method)}, exclude_none=True)
