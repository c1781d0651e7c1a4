"""Reading an experiment from a TOML file and `--set`, and writing it back in full."""

import difflib
import json
import reprlib
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError, create_model
from pydantic_core import ErrorDetails

from secfl.errors import ConfigError
from secfl.files import read_text
from secfl.methods import METHODS
from secfl.privacy.interface import Plan
from secfl.settings import Config, Section

MAX_BYTES = 16 * 1024
_CLASSES = 10

_fields: dict[str, Any] = {
    "method": (Literal[tuple(METHODS)], Config().method),
    **{name: (method.Settings, method.Settings()) for name, method in METHODS.items()},
}
_Experiment: type[Config] = create_model("Experiment", __base__=Config, **_fields)


def _keys(section: type[Section], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from _keys(type(field.default), f"{name}.")
        else:
            yield prefix + name, field.annotation


KEYS = dict(_keys(_Experiment))
"""Every setting's dotted key, with its type."""


def load_config(path: Path | None = None, overrides: Iterable[str] = ()) -> Config:
    """The defaults, then the file, then each KEY=VALUE."""
    tables = _read(path) if path else {}
    for override in overrides:
        _apply(override, tables)
    try:
        config = _Experiment.model_validate(tables)
    except ValidationError as error:
        raise ConfigError(_explain(error.errors()[0])) from None
    _check_privacy(config)
    method_settings(config).check(config)
    if config.privacy.unit != "none" and config.data.classes is None:
        # The labels may not decide the model's shape, since one record could change it.
        data = config.data.model_copy(update={"classes": _CLASSES})
        return config.model_copy(update={"data": data})
    return config


def method_plan(config: Config) -> Plan:
    """The budget and the uploads of the method that runs."""
    plan: Plan = METHODS[config.method].plan(config, method_settings(config))
    return plan


def method_settings(config: Config) -> Section:
    """The table of the method that runs."""
    settings: Section = getattr(config, config.method)
    return settings


def to_toml(config: Config) -> str:
    """Every setting in force, as a file that repeats the experiment."""

    def lines(values: dict[str, Any]) -> str:
        # JSON's numbers, booleans and strings are also TOML's.
        scalars = {key: value for key, value in values.items() if not isinstance(value, dict)}
        return "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in scalars.items())

    top = config.model_dump(exclude=METHODS.keys() - {config.method}, exclude_none=True)
    tables = {name: table for name, table in top.items() if isinstance(table, dict) and table}
    return lines(top) + "".join(f"\n[{name}]\n{lines(table)}" for name, table in tables.items())


def _check_privacy(config: Config) -> None:
    """Refuse what would void the guarantee, and settings that it would leave without effect."""
    unit = config.privacy.unit
    if unit == "none":
        return
    way_out = 'or set privacy.unit = "none"'
    if config.aggregation == "plain":
        raise ConfigError(
            f'aggregation = "plain" shows server 0 values that are not yet noised. Use "secure",'
            f" {way_out}."
        )
    if "noise" in method_settings(config).changed():
        raise ConfigError(
            f"{config.method}.noise has no effect where privacy.epsilon sets the noise. Remove it,"
            f" {way_out}."
        )
    if unit == "record" and (changed := config.training.changed()):
        raise ConfigError(
            f"training.{changed[0]} has no effect under record-level privacy, which trains by the"
            f" dp_sgd table. Use that, {way_out}."
        )


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, MAX_BYTES))
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise ConfigError(f"{path} nests too deeply: settings go one table deep.") from None


def _apply(override: str, tables: dict[str, Any]) -> None:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals:
        raise ConfigError(f"--set takes KEY=VALUE, as in data.clients=12, not {override!r}.")
    if key not in KEYS:
        raise ConfigError(_unknown(key))
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    try:
        value = TypeAdapter(KEYS[key]).validate_strings(text)
    except ValidationError:
        value = text  # refused with the rest, in the same words as a value in the file
    section, _, name = key.rpartition(".")
    table = tables.setdefault(section, {}) if section else tables
    if isinstance(table, dict):
        table[name] = value


def _explain(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        table = error["input"] if isinstance(error["input"], dict) else {}
        return _unknown(f"{key}.{next(iter(table))}" if table else key)
    if error["type"] == "model_type":
        example = next((known for known in KEYS if known.startswith(f"{key}.")), None)
        return f"{key} must be a table of settings" + (f", such as {example}." if example else ".")
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}."
    return f"{key} = {reprlib.repr(error['input'])}: {error['msg'].lower()}."


def _unknown(key: str) -> str:
    """Name an unknown key, and the known one that it was probably meant to be."""
    wanted = key.lower()[:100]
    names = {known.rpartition(".")[2]: known for known in KEYS}
    same = [known for known in KEYS if known.rpartition(".")[2] == wanted.rpartition(".")[2]]
    inside = [known for known in KEYS if known.startswith(f"{wanted}.")]
    guesses = (
        difflib.get_close_matches(wanted, same, 1, cutoff=0)
        or inside[:1]
        or difflib.get_close_matches(wanted, KEYS, 1, cutoff=0.8)
        or [
            names[name]
            for name in difflib.get_close_matches(wanted.rpartition(".")[2], names, 1, 0.7)
        ]
    )
    hint = f"Did you mean {guesses[0]}?" if guesses else f"The settings are {', '.join(KEYS)}."
    return f"Unknown setting {key[:100]}. {hint}"
