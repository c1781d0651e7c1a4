"""Before training: what clients make public of their records and models, and whether it agrees."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from secfl.data.sources import Schema
from secfl.errors import DataError
from secfl.parties import Server

if TYPE_CHECKING:
    from secfl.learning.learner import Learner


@dataclass(frozen=True)
class Census:
    """What is public. The lists have an entry for each client."""

    training: list[int]
    validation: list[int]
    widths: list[int]
    """Of the embeddings."""
    parameters: int
    """Of the largest model."""
    schema: Schema


def introduce(learner: Learner, schema: Schema) -> dict[str, Any]:
    """A client's entry in the census."""
    network = learner.network
    embeddings, _ = network.outputs(learner.inputs.new_zeros(1, *schema.shape))
    return {
        "training": len(learner.labels),
        "validation": len(learner.parts["validation"][1]),
        "width": embeddings.shape[1],
        "parameters": network.size,
        "schema": asdict(schema),
    }


def take_census(entries: list[dict[str, Any]]) -> Census:
    schemas = [Schema(**entry["schema"]) for entry in entries]
    for client, schema in enumerate(schemas):
        if schema != schemas[0]:
            raise DataError(f"Client {client} has {schema}, but client 0 has {schemas[0]}.")
    training, validation, widths, sizes = (
        [entry[key] for entry in entries]
        for key in ("training", "validation", "width", "parameters")
    )
    return Census(training, validation, widths, max(sizes), schemas[0])


def enrol(server: Server, clients: int) -> Census:
    """The first client's rank reads the data before the others, so a bad file is reported once."""
    server.send([0], {"enrol": True})
    first = server.receive(0).header
    server.send(range(1, clients), {"enrol": True})
    return take_census([first, *(server.receive(client).header for client in range(1, clients))])
