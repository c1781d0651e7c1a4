"""Functions of several shared arrays, and the NumPy functions that accept a `Shared`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from secfl.protocols import arithmetic, geometry, ordering
from secfl.protocols.arithmetic import Axis, axes_of
from secfl.protocols.plain import as_array
from secfl.protocols.shared import NUMPY_FORMS, Shared, apply
from secfl.protocols.value import join


def where(condition: Any, x: Any, y: Any) -> Shared:
    """x where the condition holds and y elsewhere, without revealing which."""
    return apply("where", ordering.where, condition, x, y, bits=_all_bits([x, y]))


def maximum(x: Any, y: Any) -> Shared:
    return apply("maximum", ordering.maximum, x, y, bits=_all_bits([x, y]))


def minimum(x: Any, y: Any) -> Shared:
    return apply("minimum", ordering.minimum, x, y, bits=_all_bits([x, y]))


def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Shared:
    return apply(
        "concatenate", join, *arrays, bits=_all_bits(arrays), how=np.concatenate, axis=axis
    )


def stack(arrays: Sequence[Any], axis: int = 0) -> Shared:
    return apply("stack", join, *arrays, bits=_all_bits(arrays), how=np.stack, axis=axis)


def cosine_similarity(x: Any, y: Any, axis: int = -1, *, min_norm: float = 1e-3) -> Shared:
    """The cosine of the angle between vectors. Lengths below `min_norm` count as `min_norm`."""
    shapes = [
        operand.shape if isinstance(operand, Shared) else as_array(operand).shape
        for operand in (x, y)
    ]
    (last,) = axes_of(axis, max(map(len, shapes)))
    if any(len(shape) < -last for shape in shapes) or shapes[0][last] != shapes[1][last]:
        raise ValueError(f"shapes {shapes[0]} and {shapes[1]} differ in length along axis {axis}")
    return apply(
        "cosine_similarity", geometry.cosine_similarity, x, y,
        rehearse=True, axis=last, min_norm=min_norm,
    )  # fmt: skip


def _all_bits(arrays: Sequence[Any]) -> bool:
    return all((x if isinstance(x, Shared) else as_array(x)).dtype == bool for x in arrays)


def _dot(x: Any, y: Any) -> Shared:
    if not all(1 <= np.ndim(operand) <= 2 for operand in (x, y)):
        raise TypeError("np.dot of shared arrays takes vectors and matrices only")
    return apply("matmul", arithmetic.matmul, x, y)


def _norm(x: Shared, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Shared:
    if ord is not None and ord != {1: 2, 2: "fro"}.get(len(axes_of(axis, x.ndim))):
        raise TypeError("np.linalg.norm of a shared array is the Euclidean length only")
    return x.norm(axis, keepdims=keepdims)


def _clip(
    x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Shared:
    return Shared.clip(x, min if a_min is None else a_min, max if a_max is None else a_max)


# An operator's function takes its operands in order, whichever of them is shared.
_OPERATORS = {
    np.add: "__add__", np.subtract: "__sub__", np.multiply: "__mul__", np.matmul: "__matmul__",
    np.divide: "__truediv__", np.negative: "__neg__", np.absolute: "__abs__", np.power: "__pow__",
    np.less: "__lt__", np.less_equal: "__le__", np.greater: "__gt__", np.greater_equal: "__ge__",
    np.equal: "__eq__", np.not_equal: "__ne__",
    np.bitwise_and: "__and__", np.bitwise_or: "__or__", np.bitwise_xor: "__xor__",
    np.logical_and: "__and__", np.logical_or: "__or__", np.logical_xor: "__xor__",
    np.invert: "__invert__", np.logical_not: "__invert__",
}  # fmt: skip
_METHODS = ["sum", "mean", "max", "min", "argmax", "argmin", "ravel", "sqrt", "reciprocal"]

NUMPY_FORMS.update({ufunc: getattr(Shared, name) for ufunc, name in _OPERATORS.items()})
NUMPY_FORMS.update({getattr(np, name): getattr(Shared, name) for name in _METHODS})
NUMPY_FORMS.update(
    {
        np.where: where,
        np.maximum: maximum,
        np.minimum: minimum,
        np.concatenate: concatenate,
        np.stack: stack,
        np.dot: _dot,
        np.square: lambda x: x * x,
        np.clip: _clip,
        np.reshape: lambda x, shape: x.reshape(shape),
        np.transpose: lambda x, axes=None: x.T if axes is None else x.transpose(axes),
        np.linalg.norm: _norm,
        np.shape: lambda x: x.shape,
        np.ndim: lambda x: x.ndim,
        np.size: lambda x, axis=None: x.size if axis is None else x.shape[axis],
    }
)
