"""Before training: what clients make public of their records and models, and whether it agrees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from secfl.data.schema import Schema
from secfl.errors import DataError, RunError
from secfl.settings import Config
from secfl.tasks import Arrays, as_text, task, text_of

if TYPE_CHECKING:
    from secfl.calls import Calls
    from secfl.learning.learner import Learner


@dataclass(frozen=True)
class Entry:
    """What one client makes public."""

    training: int
    validation: int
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
    network, holding, schema = learner.network, learner.holding, learner.schema
    embeddings, _ = network.outputs(learner.inputs.new_zeros(1, *schema.shape))
    counts = len(holding.train), len(holding.validation)
    entry = Entry(*counts, embeddings.shape[1], network.size, schema)
    return as_text(_ENTRY.dump_json(entry))


def enrol(calls: Calls, config: Config) -> Census:
    """The first client's rank reads the data before the others, so a bad file is reported once."""
    answers: dict[int, bytes] = {}
    for members in (0,), tuple(range(1, config.data.clients)):
        call = calls.send(members, partial(introduce), reply="answer").patient()
        answers |= {c: text_of(reply.arrays) for c, reply in calls.collect(call).items()}
    return take_census(answers, config)


def take_census(answers: Mapping[int, bytes], config: Config) -> Census:
    try:
        entries = {client: _ENTRY.validate_json(answer) for client, answer in answers.items()}
    except ValidationError:
        raise RunError("A client did not describe its records as it should.") from None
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
