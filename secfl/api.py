"""Running an experiment from a script or a notebook, as `secfl train` does."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from os.path import lexists
from pathlib import Path
from typing import TYPE_CHECKING, Self

from secfl.config.loading import load_config
from secfl.config.settings import Config
from secfl.config.writing import agreement, check_unchanged
from secfl.data.partition import load_holdings
from secfl.disk.run_folder import RunFolder
from secfl.disk.summary import Summary
from secfl.errors import ConfigError, RunError
from secfl.outcome import Round, Watch
from secfl.run.launcher import launch, launch_command

if TYPE_CHECKING:
    from torch import nn

Place = str | PathLike[str]


@dataclass(frozen=True)
class Result:
    """A finished run."""

    folder: Path
    summary: Summary

    @classmethod
    def open(cls, folder: Place) -> Self:
        return cls(Path(folder), RunFolder(Path(folder)).read_summary())

    def rounds(self) -> list[Round]:
        return RunFolder(self.folder).read_metrics()[0]

    def model(self, client: int = 0) -> nn.Module:
        """The model that serves this client, on the CPU and in evaluation mode."""
        from secfl.predict import network_of

        return network_of(RunFolder(self.folder), self.summary, client).module.eval()

    def predict(
        self, file: Place, client: int | None = None, decimal: str | None = None
    ) -> list[str]:
        """The label of each record in a file, as `secfl predict` gives it."""
        from secfl.predict import predict_file

        return predict_file(self.folder, client, Path(file), decimal)


def train(
    file: Place | None = None,
    settings: Mapping[str, object] | None = None,
    *,
    out: Place | None = None,
    ranks: int | None = None,
    watch: Callable[[Round], None] | None = None,
) -> Result:
    """Start the ranks on this machine, and wait for them. Failures raise a `SecflError`.

    `settings` override the file, by dotted keys or as nested tables. `watch` is given each round.
    """
    if isinstance(file, Mapping):
        raise ConfigError("The first argument is a TOML file. Give a dict as settings=.")
    config = load_config(_path(file), settings=settings)
    return Result.open(start(config, _path(out), False, ranks, watch or _ignore).path)


def resume(
    folder: Place,
    settings: Mapping[str, object] | None = None,
    *,
    ranks: int | None = None,
    watch: Callable[[Round], None] | None = None,
) -> Result:
    """Finish a run that was stopped. Only its deadlines, device and paths may change."""
    config = load_config(RunFolder.reopen(Path(folder)).config, settings=settings)
    return Result.open(start(config, Path(folder), True, ranks, watch or _ignore).path)


def start(
    config: Config, out: Path | None, resuming: bool, ranks: int | None, watch: Watch
) -> RunFolder:
    load_holdings(config.data, config.seed, clients=())  # refuse bad data before any rank starts
    command = launch_command(config.data.clients, ranks)
    existed = out is not None and lexists(out)
    folder = RunFolder.reopen(out) if resuming else RunFolder.create(out, config)
    if resuming:
        with folder.locked():
            check_unchanged(agreement(load_config(folder.config), resumable=True), config)
            folder.save_config(config)
    try:
        launch(command, folder, watch)
    except RunError as error:
        raise RunError(f"{error}{folder.way_on()}") from None
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"Stopped.{folder.way_on()}")
        raise
    finally:
        if not resuming:
            folder.discard_if_unused(keep_folder=existed)
    return folder


def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place)


def _ignore(_: Round) -> None:
    pass
