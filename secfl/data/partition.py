"""Dividing one set of records among clients, and each client's into three parts."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from secfl.data.schema import Records, Schema
from secfl.data.settings import Data
from secfl.data.sources import load_source
from secfl.data.unlabelled import read_values
from secfl.errors import DataError
from secfl.seeds import derive_seed

MIN_RECORDS = 3
"""One each for training, validation and testing."""

_NEEDS = f"but needs {MIN_RECORDS}: one each for training, validation and testing."
_DIRICHLET_DRAWS = 100

Index = NDArray[np.intp]


@dataclass(frozen=True)
class Holding:
    """One client's records. Validation records steer a method; test records steer nothing."""

    train: Records
    validation: Records
    test: Records


def load_holdings(
    data: Data, seed: int, clients: Iterable[int]
) -> tuple[dict[int, Holding], Schema]:
    """The holdings of `clients`. A whole partition is checked, whoever is asked for.

    With no clients it is a quick check: it opens no client's own file and calls no factory, and
    for those sources the schema is empty.
    """
    clients = list(clients)
    if not clients and (data.own_files or data.kind == "factory"):
        return {}, Schema((), data.declared_labels)
    if data.own_files:
        return _own_holdings(data, seed, clients)
    records, schema = load_source(data)
    if isinstance(data.public, int):
        records = _set_aside(records, data.public, seed)[1]
    _check_groups(data, schema)
    rng = np.random.default_rng(derive_seed(seed, "partition"))
    parts = _deal(records.labels, data, rng)
    for client, part in enumerate(parts):
        if len(part) < MIN_RECORDS:
            remedy = " or a larger data.alpha" if data.partition == "dirichlet" else ""
            raise DataError(
                f"Client {client} would hold {len(part)} of the {len(records):,} records, {_NEEDS}"
                f" Use fewer clients, more records{remedy}."
            )
    # Shuffled for all clients, so that a holding does not depend on who shares its rank.
    parts = [rng.permutation(part) for part in parts]
    holdings = {
        client: _hold(_plant(records[parts[client]], data, schema, client % data.groups), data)
        for client in clients
    }
    return holdings, schema


def load_public(data: Data, seed: int, schema: Schema) -> NDArray[np.float32]:
    """The servers' records, as a model's inputs. No client holds one of them."""
    if isinstance(data.public, str):
        return schema.to_inputs(read_values(data.public, schema, data.decimal))
    return schema.to_inputs(_set_aside(load_source(data)[0], data.public or 0, seed)[0].values)


def _own_holdings(data: Data, seed: int, clients: list[int]) -> tuple[dict[int, Holding], Schema]:
    holdings, schemas = {}, []
    for client in clients:
        records, schema = load_source(data, client)
        source = data.source_of(client)
        if len(records) < MIN_RECORDS:
            raise DataError(f"Client {client} has {len(records)} records in {source}, {_NEEDS}")
        schemas.append(schema)
        if difference := schema.difference(schemas[0]):
            raise DataError(
                f"Compared with {data.source_of(clients[0])}, {source} has {difference}."
            )
        # Files are often sorted by label or by date.
        order = np.random.default_rng(derive_seed(seed, "split", client)).permutation(len(records))
        holdings[client] = _hold(records[order], data)
    return holdings, schemas[0]


def _set_aside(records: Records, count: int, seed: int) -> tuple[Records, Records]:
    """`count` records at random, and the rest."""
    if count >= len(records):
        raise DataError(f"data.public is {count:,}, but there are {len(records):,} records in all.")
    order = np.random.default_rng(derive_seed(seed, "public")).permutation(len(records))
    return records[order[:count]], records[np.sort(order[count:])]


def _deal(labels: NDArray[np.int64], data: Data, rng: np.random.Generator) -> list[Index]:
    """Each client's record numbers."""
    order = rng.permutation(len(labels))
    if data.partition == "dirichlet":
        return _dirichlet(order, labels, data, rng)
    if data.partition == "shards":
        return _shards(order, labels, data, rng)
    return np.array_split(order, data.clients)


def _dirichlet(
    order: Index, labels: NDArray[np.int64], data: Data, rng: np.random.Generator
) -> list[Index]:
    """Each class is dealt in Dirichlet proportions, drawn again while a client has too little."""
    totals = np.bincount(labels)
    for _ in range(_DIRICHLET_DRAWS):
        counts = rng.multinomial(totals, rng.dirichlet([data.alpha] * data.clients, len(totals)))
        if counts.sum(axis=0).min() >= MIN_RECORDS:
            break
    owners = np.repeat(np.tile(np.arange(data.clients), len(totals)), counts.ravel())
    by_class = _by_class(order, labels)
    return [by_class[owners == client] for client in range(data.clients)]


def _shards(
    order: Index, labels: NDArray[np.int64], data: Data, rng: np.random.Generator
) -> list[Index]:
    """Records sorted by class are cut into equal shards, and each client draws a few."""
    if data.clients * data.shards > len(labels):
        raise DataError(
            f"{len(labels):,} records cannot give {data.clients} clients {data.shards} shards each."
        )
    shards = np.array_split(_by_class(order, labels), data.clients * data.shards)
    hands = rng.permutation(len(shards)).reshape(data.clients, data.shards)
    return [np.concatenate([shards[number] for number in hand]) for hand in hands]


def _by_class(order: Index, labels: NDArray[np.int64]) -> Index:
    return order[np.argsort(labels[order], kind="stable")]


def _plant(records: Records, data: Data, schema: Schema, group: int) -> Records:
    """The records as `group` sees them."""
    images, labels = records.values, records.labels
    if data.partition == "rotation":
        images = np.rot90(images, _quarter_turns(group, data.groups), axes=(-2, -1))
    elif data.partition == "label_shift":
        labels = (labels + group) % schema.classes
    elif data.partition == "label_swap":
        labels = np.where(labels // 2 == group, labels ^ 1, labels)
    return Records(images, labels)


def _quarter_turns(group: int, groups: int) -> int:
    return group * (4 // groups)


def _check_groups(data: Data, schema: Schema) -> None:
    """Refuse groups that would be copies of one another."""
    if data.partition == "rotation" and len(schema.shape) < 2:
        raise DataError("The partition rotation needs images, and these records are rows.")
    most = {
        "rotation": 4 if len(set(schema.shape[-2:])) == 1 else 2,
        "label_shift": schema.classes,
        "label_swap": schema.classes // 2,
    }.get(data.partition or "iid", data.groups)
    if data.groups > most:
        raise DataError(
            f"data.groups is {data.groups}, but {data.partition} can plant at most {most}"
            " different groups in these records."
        )


def _hold(records: Records, data: Data) -> Holding:
    count = len(records)
    test = min(max(1, round(data.test * count)), count - 2)
    held_out = min(test + max(1, round(data.validation * count)), count - 1)
    return Holding(records[held_out:], records[test:held_out], records[:test])
