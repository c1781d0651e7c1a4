"""Before training: what clients make public of their records and models, and whether it agrees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, TypeAdapter

from secfl.config.section import MAX_RECORDS
from secfl.config.settings import Config
from secfl.data.schema import Schema
from secfl.errors import DataError, RunError
from secfl.federation.calls import Calls, answers_of
from secfl.tasks import Arrays, as_text, task

if TYPE_CHECKING:
    from secfl.learning.learner import Learner

Count = Annotated[int, Field(gt=0, le=MAX_RECORDS)]


@dataclass(frozen=True)
class Entry:
    """What one client makes public."""

    training: Count
    validation: Count
    width: int
    """Of its embeddings."""
    parameters: int
    schema: Schema


@dataclass(frozen=True)
class Census:
    """The lists have a number for each client. It is 0 for one that has never joined."""

    training: list[int]
    validation: list[int]
    widths: list[int]
    parameters: int
    """Of the largest model."""
    schema: Schema

    @property
    def largest_release(self) -> int:
        """The most values in a sum that is not a model's: its grid must be fine enough for them."""
        return max(self.parameters, 64 * self.schema.scales)


_ENTRY = TypeAdapter(Entry)


@task
def introduce(learner: Learner) -> Arrays:
    return as_text(_ENTRY.dump_json(entry_of(learner)))


def entry_of(learner: Learner) -> Entry:
    network, holding, schema = learner.network, learner.holding, learner.schema
    embeddings, _ = network.outputs(learner.inputs.new_zeros(1, *schema.shape))
    return Entry(
        len(holding.train), len(holding.validation), embeddings.shape[1], network.size, schema
    )


def enrol(calls: Calls, config: Config) -> Census:
    """The first client's rank reads the data before the others, so a bad file is reported once."""
    entries: dict[int, Entry] = {}
    for members in (0,), tuple(range(1, config.data.clients)):
        call = calls.send(members, partial(introduce), reply="answer").patient()
        entries |= answers_of(calls.collect(call), Entry)
    calls.unenrolled = set(range(config.data.clients)) - entries.keys()
    return take_census(entries, config)


def take_census(entries: Mapping[int, Entry], config: Config) -> Census:
    if len(entries) < config.quorum:
        raise RunError(f"{len(entries)} clients joined, and the quorum is {config.quorum}.")
    first = min(entries)
    schema = entries[first].schema
    for client, entry in entries.items():
        if difference := entry.schema.difference(schema):
            raise DataError(f"Client {client}, compared with client {first}, has {difference}.")
    listed = [entries.get(c, Entry(0, 0, 0, 0, schema)) for c in range(config.data.clients)]
    return Census(
        [entry.training for entry in listed],
        [entry.validation for entry in listed],
        [entry.width for entry in listed],
        max(entry.parameters for entry in listed),
        schema,
    )
