"""Labelled records from any kind of `data.source`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secfl.data.arrays import channels_first, check_numbers, read_npz
from secfl.data.built_in import fetch, read_digits
from secfl.data.columns import read_labelled
from secfl.data.factory import read_factory
from secfl.data.idx import read_idx_folder
from secfl.data.schema import Records, Schema
from secfl.data.settings import OTHERS, Data
from secfl.data.words import Index, Words, encode_labels, quoted
from secfl.errors import DataError

_SPREADS_IN_A_RANGE = 4


def load_source(data: Data, client: int = 0) -> tuple[Records, Schema]:
    """The first `data.records` records of the single source, or of this client's."""
    source = data.source_of(client)
    if data.kind == "table":
        records, schema = read_labelled(Path(source), data)
    else:
        records, schema = _from_arrays(source, data)
    if len(records) < (data.records or 0) and not data.own_files:
        raise DataError(
            f"data.records is {data.records:,}, but {source} holds only {len(records):,}."
        )
    return records, _with_ranges(schema, data, source) if data.scaling == "ranges" else schema


def _from_arrays(source: str, data: Data) -> tuple[Records, Schema]:
    values, labels = (array[: data.records] for array in _read(source, data))
    fill = data.missing == "fill"
    check_numbers(values, source, fill)
    if values.ndim == 1:
        values = values[:, None]
    shape = values.shape[1:]
    if values.ndim == 3 and data.kind != "factory":  # a factory's model expects its own shape
        shape = (1, *shape)
    white = None
    if values.dtype == np.uint8 and len(shape) > 1 and not data.ranges:
        white = 16 if source == "digits" else 255
    codes, names = encode_labels(Words.of(labels, source), data)
    return Records(values, codes), Schema(shape, names, white, fill=fill)


def _read(source: str, data: Data) -> tuple[NDArray[Any], NDArray[Any]]:
    if data.kind == "factory":
        return read_factory(source, data.records)
    if data.kind == "npz":
        values, labels = read_npz(Path(source), data.label)
        return channels_first(values), labels
    if source == "digits":
        return read_digits()
    return read_idx_folder(fetch(source) if data.kind == "built-in" else Path(source), data.records)


def _with_ranges(schema: Schema, data: Data, source: str) -> Schema:
    index, ranges = Index(schema.columns), [data.ranges.get(OTHERS)] * schema.scales
    for name in data.ranges.keys() - {OTHERS}:
        if len(places := index.places(name)) != 1:
            raise DataError(f"{source} has no numeric column {quoted(name)} for data.ranges.")
        ranges[places[0]] = data.ranges[name]
    if None in ranges:
        name = quoted(schema.columns[ranges.index(None)]) if schema.columns else "the values"
        raise DataError(f'data.ranges has no range for {name}, and no "{OTHERS}" for all others.')
    low, high = np.array(ranges, np.float64).reshape(-1, 2).T
    centres, spreads = (low + high) / 2, (high - low) / _SPREADS_IN_A_RANGE
    return replace(schema, centres=tuple(centres.tolist()), spreads=tuple(spreads.tolist()))
