"""Changes to a file's settings: Python values, and the text of `--set KEY=VALUE`."""

import json
import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from secfl.config.faults import unknown_key
from secfl.config.keys import BY_COLUMN
from secfl.errors import ConfigError


def merge(settings: Mapping[str, object], tables: dict[str, Any]) -> None:
    """Python values, by dotted keys or as nested tables. Paths and NumPy's numbers will do."""
    for key, value in json.loads(json.dumps(dict(settings), default=_plain)).items():
        section, _, name = key.partition(".")
        value = {name: value} if name else value
        is_table = isinstance(value, dict) and isinstance(tables.get(section), dict)
        tables[section] = tables[section] | value if is_table else value


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not hasattr(value, "tolist"):
        raise ConfigError(
            f"A setting cannot be a {type(value).__name__}. Name code as module:name."
        )
    return value.tolist()


def split_override(override: str) -> tuple[str, str]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals:
        raise ConfigError(f"--set takes KEY=VALUE, as in data.clients=12, not {override!r}.")
    return key, text


def unquoted(text: str) -> str:
    quoted = len(text) > 1 and text[0] == text[-1] in "\"'" and text[0] not in text[1:-1]
    return text[1:-1] if quoted else text


def apply_override(key: str, text: str, tables: dict[str, Any], keys: dict[str, Any]) -> None:
    path, kind = key.split(".", 2), keys.get(key)
    if len(path) == 3 and (table_key := ".".join(path[:2])) in BY_COLUMN:
        path[2], kind = unquoted(path[2]), get_args(keys[table_key])[1]
    if kind is None:
        raise ConfigError(unknown_key(key, list(keys)))
    for name in path[:-1]:
        if not isinstance(tables := tables.setdefault(name, {}), dict):
            return  # refused with the rest
    tables[path[-1]] = _value(text, TypeAdapter(kind))


def _value(given: str, kind: TypeAdapter[Any]) -> Any:
    """The first reading that suits the setting: as TOML, as a list with commas, or as text."""
    readings, text = list[Any](), unquoted(given)
    is_list = text == given and ("," in text or text.startswith("["))
    for toml in (text, f"[{text}]") if is_list else (text,):
        with suppress(ValueError, RecursionError):
            readings.append(tomllib.loads(f"value = {toml}")["value"])
    if is_list:
        readings.append([item.strip(" \"'") for item in text.strip("[]").split(",")])
    readings += [text, [text]]
    for reading in readings:
        with suppress(ValidationError):
            return kind.validate_python(reading, strict=True)
    with suppress(ValidationError):
        return kind.validate_strings(text)
    if isinstance(readings[0], list | dict):
        return readings[0]
    return text  # refused with the rest, in the same words as a value in the file
