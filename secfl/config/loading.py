"""Reading an experiment from a TOML file and `--set`, and writing it back in full."""

import difflib
import json
import os
import reprlib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

import tomli_w
from pydantic import TypeAdapter, ValidationError, create_model
from pydantic_core import ErrorDetails

from secfl.config.section import Section
from secfl.config.settings import Config
from secfl.disk.files import read_text
from secfl.errors import ConfigError
from secfl.methods import METHODS, find_method
from secfl.privacy.interface import Plan
from secfl.run.scaling import allowance

MAX_BYTES = 2**20

_BY_COLUMN = ("data.categories", "data.ranges")
"""Settings that are tables themselves, with a key for each column."""


def _table(method: str) -> str:
    return method.rpartition(".")[2]


@cache
def _experiment(method: str) -> type[Config]:
    """`Config` with a table for each built-in method, and for this one."""
    methods = METHODS | {_table(method): find_method(method)}
    if _table(method) in Config.model_fields:
        raise ConfigError(f"A method's module cannot be called {_table(method)}, as a setting is.")
    tables: dict[str, Any] = {name: (m.Settings, m.Settings()) for name, m in methods.items()}
    return create_model("Experiment", __base__=Config, **tables)


def _keys(section: type[Section], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from _keys(type(field.default), f"{name}.")
        else:
            yield prefix + name, field.annotation


def setting_keys(method: str = Config().method) -> dict[str, Any]:
    """Every setting's dotted key, with its type."""
    return dict(_keys(_experiment(method)))


def load_config(
    path: Path | None = None,
    overrides: Iterable[str] = (),
    settings: Mapping[str, object] | None = None,
) -> Config:
    """The defaults, then the file, then the `settings`, then each KEY=VALUE."""
    tables, changes = _read(path) if path else {}, [_split(override) for override in overrides]
    _merge(settings or {}, tables)
    method = _unquoted(str(dict(changes).get("method", tables.get("method", Config().method))))
    experiment, keys = _experiment(method), setting_keys(method)
    for key, text in changes:
        _apply(key, text, tables, keys)
    try:
        config = _completed(experiment.model_validate(tables))
    except ValidationError as error:
        raise ConfigError(_explain(error.errors(), list(keys))) from None
    if config.quorum > config.data.clients:
        raise ConfigError(
            f"quorum is {config.quorum}, but there are {config.data.clients} clients."
        )
    given = dict(changes).keys()
    if "privacy.epsilon" in given and "privacy.unit" not in given and not config.privacy.is_on:
        raise ConfigError(
            'privacy.epsilon has no effect, since privacy.unit is "none". Set that too.'
        )
    _check_privacy(config)
    method_settings(config).check(config)
    if not method_plan(config).own_models and len(set(config.model.names)) > 1:
        raise ConfigError(
            f"{config.method} averages weights, so its clients need one architecture."
            " Give model.name one, or use the method distill."
        )
    return config


def _completed(config: Config) -> Config:
    """With the defaults that depend on other settings."""
    data = config.data.completed(config.privacy.is_on, config.method == "distill")
    return config.model_copy(
        update={"data": data, _table(config.method): method_settings(config).tuned(config)}
    )


def method_plan(config: Config) -> Plan:
    """The budget and the uploads of the method that runs."""
    plan: Plan = find_method(config.method).plan(config, method_settings(config))
    if (scaling := allowance(config)) is None:
        return plan
    rest = {
        name: replace(other, share=other.share * (1 - scaling.share))
        for name, other in plan.budget.items()
        if other.part == scaling.part
    }
    if final := rest.get("final"):  # an NPZ file may turn out to hold images that need no scaling
        rest["final"] = replace(final, inherits=(*final.inherits, "scaling"))
    return replace(plan, budget={"scaling": scaling} | plan.budget | rest)


def method_settings(config: Config) -> Section:
    """The table of the method that runs."""
    settings: Section = getattr(config, _table(config.method))
    return settings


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
    return config.model_dump(exclude=METHODS.keys() - {_table(config.method)}, exclude_none=True)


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
    if unit == "client" and not method_plan(config).protects_clients:
        raise ConfigError(
            f'{config.method} cannot run with privacy.unit = "client": what it gives a client'
            ' describes that client. Use "record", or the method fedavg or local_dp.'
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


def _merge(settings: Mapping[str, object], tables: dict[str, Any]) -> None:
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


def _split(override: str) -> tuple[str, str]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals:
        raise ConfigError(f"--set takes KEY=VALUE, as in data.clients=12, not {override!r}.")
    return key, text


def _unquoted(text: str) -> str:
    quoted = len(text) > 1 and text[0] == text[-1] in "\"'" and text[0] not in text[1:-1]
    return text[1:-1] if quoted else text


def _apply(key: str, text: str, tables: dict[str, Any], keys: dict[str, Any]) -> None:
    path, kind = key.split(".", 2), keys.get(key)
    if len(path) == 3 and (table_key := ".".join(path[:2])) in _BY_COLUMN:
        path[2], kind = _unquoted(path[2]), get_args(keys[table_key])[1]
    if kind is None:
        raise ConfigError(_unknown(key, list(keys)))
    for name in path[:-1]:
        if not isinstance(tables := tables.setdefault(name, {}), dict):
            return  # refused with the rest
    tables[path[-1]] = _value(text, TypeAdapter(kind))


def _value(given: str, kind: TypeAdapter[Any]) -> Any:
    """The first reading that suits the setting: as TOML, as a list with commas, or as text."""
    readings, text = list[Any](), _unquoted(given)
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


def _explain(errors: list[ErrorDetails], keys: list[str]) -> str:
    """The first fault. Of a setting with several forms, that in the form which fitted best."""

    def setting(error: ErrorDetails) -> str:
        place = ".".join(map(str, error["loc"]))
        return next((known for known in keys if place.startswith(f"{known}.")), place)

    key = setting(errors[0])
    error = max(
        (error for error in errors if setting(error) == key),
        key=lambda error: (len(error["loc"]), not error["type"].endswith("_type")),
    )
    if key in _BY_COLUMN and len(error["loc"]) > 2:
        key = f"{key}.{error['loc'][2]}"
    if error["type"] == "extra_forbidden":
        table = error["input"] if isinstance(error["input"], dict) else {}
        return _unknown(f"{key}.{next(iter(table))}" if table else key, keys)
    if error["type"] == "model_type":
        example = next((known for known in keys if known.startswith(f"{key}.")), None)
        return f"{key} must be a table of settings" + (f", such as {example}." if example else ".")
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}."
    return f"{key} = {reprlib.repr(error['input'])}: {error['msg'].lower()}."


def _unknown(key: str, keys: list[str]) -> str:
    """Name an unknown key, and the known one that it was probably meant to be."""
    wanted = key.lower()[:100]
    names = {known.rpartition(".")[2]: known for known in keys}
    same = [known for known in keys if known.rpartition(".")[2] == wanted.rpartition(".")[2]]
    inside = [known for known in keys if known.startswith(f"{wanted}.")]
    guesses = (
        difflib.get_close_matches(wanted, same, 1, cutoff=0)
        or inside[:1]
        or difflib.get_close_matches(wanted, keys, 1, cutoff=0.8)
        or [
            names[name]
            for name in difflib.get_close_matches(wanted.rpartition(".")[2], names, 1, 0.7)
        ]
    )
    hint = f"Did you mean {guesses[0]}?" if guesses else f"The settings are {', '.join(keys)}."
    return f"Unknown setting {key[:100]}. {hint}"
