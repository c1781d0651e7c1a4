"""What every table of the config has in common, and the limits that several share."""

from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from secfl.config.settings import Config

QUORUM = 3
"""The fewest clients in anything opened: a pair's mean tells each member the other's update."""

CHECKPOINTS = 10
"""The most times in a final training that its validation accuracy is measured."""

MAX_CLIENTS = 10_000
MAX_RECORDS = 10_000_000


class Section(BaseModel):
    """A table of the config: no unknown keys, no NaN, and no `true` read as 1."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    def check(self, config: "Config") -> None:
        """Raise ConfigError if a method's settings do not suit the rest of the experiment."""

    def tuned(self, config: "Config") -> Self:
        """A method's settings, with the defaults that depend on the rest of the experiment."""
        return self

    def changed(self) -> list[str]:
        """The keys that do not have their default value."""
        return list(self.model_dump(exclude_defaults=True))
