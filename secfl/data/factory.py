"""Records from a user's `module:factory`, which returns a torch dataset."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secfl.config.plugins import describe, load_factory
from secfl.config.section import MAX_RECORDS
from secfl.data.table import MAX_VALUES
from secfl.errors import DataError

_MAX_VALUES = 4 * MAX_VALUES


def read_factory(
    source: str, limit: int | None, labelled: bool = True
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each item is read once. `module:factory(3)` is called with the 3."""
    reference, _, argument = source.removesuffix(")").partition("(")
    factory = load_factory(reference)
    values: list[NDArray[Any]] = []
    labels: list[NDArray[Any]] = []
    place = source
    try:
        items = _items(factory(int(argument)) if argument else factory())
        place = f"{source}, item 0"
        for number, item in enumerate(itertools.islice(items, limit), 1):
            pair = isinstance(item, tuple | list) and len(item) == 2
            if labelled and not (pair and _array(item[1]).size == 1):
                raise DataError(
                    f"{place} is not a pair of a record and one label. Return a dataset, such as"
                    " TensorDataset(x, y), and not batches."
                )
            values.append(_array(item[0] if isinstance(item, tuple) or pair else item))
            labels += [_array(item[1]).reshape(())] if labelled else []
            if values[-1].shape != values[0].shape:
                raise DataError(f"{place} has shape {values[-1].shape}, not {values[0].shape}.")
            if number > MAX_RECORDS or number * values[0].size > _MAX_VALUES:
                raise DataError(
                    f"{source} gives over {MAX_RECORDS:,} records or {_MAX_VALUES:,} values."
                    " Set data.records."
                )
            place = f"{source}, item {number}"
        if labels and labels[0].dtype.kind not in "buifSU":
            raise DataError(f"The labels of {source} must be numbers or text.")
        return np.array(values), np.array(labels)
    except DataError:
        raise
    except Exception as error:
        raise DataError(f"{place} failed. {describe(error)}") from None


def _items(dataset: Any) -> Iterable[Any]:
    if hasattr(dataset, "__iter__"):
        items: Iterable[Any] = dataset
        return items
    return (dataset[number] for number in range(len(dataset)))


def _array(value: Any) -> NDArray[Any]:
    """A copy, since a dataset may fill the same buffer again."""
    if hasattr(value, "detach"):  # a tensor
        value = value.detach().cpu()
        value = (
            value.float() if value.element_size() < 4 and value.is_floating_point() else value
        ).numpy()
    return np.array(value)
