"""Reading an experiment's settings, and refusing those that do not fit together."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from secfl.config.faults import explain
from secfl.config.keys import experiment_type, setting_keys, table_of
from secfl.config.method import method_plan, method_settings
from secfl.config.overrides import apply_override, merge, split_override, unquoted
from secfl.config.settings import Config
from secfl.disk.files import read_text
from secfl.errors import ConfigError

MAX_BYTES = 2**20


def load_config(
    path: Path | None = None,
    overrides: Iterable[str] = (),
    settings: Mapping[str, object] | None = None,
) -> Config:
    """The defaults, then the file, then the `settings`, then each KEY=VALUE."""
    tables, changes = _read(path) if path else {}, list(map(split_override, overrides))
    merge(settings or {}, tables)
    method = unquoted(str(dict(changes).get("method", tables.get("method", Config().method))))
    experiment, keys = experiment_type(method), setting_keys(method)
    for key, text in changes:
        apply_override(key, text, tables, keys)
    try:
        config = _completed(experiment.model_validate(tables))
    except ValidationError as error:
        raise ConfigError(explain(error.errors(), list(keys))) from None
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
        update={"data": data, table_of(config.method): method_settings(config).tuned(config)}
    )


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
