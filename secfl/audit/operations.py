"""Every public operation on shared arrays, each with its meaning in exact fractions."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from secfl.protocols import cosine_similarity
from secfl.protocols.ring import Array

COLUMNS = 8
_ROOT_BITS = 100  # a root is the one thing that a fraction cannot hold: it errs by 2^-100
_MIN_NORM = Fraction(1, 4)
_WEIGHTS = np.array([Fraction(0.37 * k - 1.1) for k in range(COLUMNS)], object)


class Operation(NamedTuple):
    """Both functions take two matrices of one shape: shared ones, or arrays of `Fraction`."""

    run: Callable[[Any, Any], Any]
    #: Where `run` itself does not work on fractions.
    exact: Callable[[Array, Array], Any] | None = None
    #: The operands' range, as a share of the ring's test bound.
    domain: tuple[float, float] = (-1, 1)
    integer: bool = False


def _root(x: Array) -> Array:
    def root(value: Fraction) -> Fraction:
        return Fraction(math.isqrt(int(value * 4**_ROOT_BITS)), 2**_ROOT_BITS)

    return np.asarray(np.frompyfunc(root, 1, 1)(x))


def _unit(x: Array) -> Array:
    return np.asarray(x / np.maximum(_root((x * x).sum(1, keepdims=True)), np.array(_MIN_NORM)))


_POSITIVE, _SMALL = (2**-8, 1), (-1 / 8, 1 / 8)

OPERATIONS = {
    "x + y": Operation(lambda x, y: x + y),
    "x - y": Operation(lambda x, y: x - y),
    "-x": Operation(lambda x, y: -x),
    "x + public": Operation(lambda x, y: x + _WEIGHTS),
    "sum": Operation(lambda x, y: x.sum(1)),
    "mean": Operation(lambda x, y: x[:, :7].mean(1)),
    "x * y": Operation(lambda x, y: x * y),
    "x * y, integers": Operation(lambda x, y: x * y, integer=True),
    "x * public": Operation(lambda x, y: x * _WEIGHTS),
    "x / public": Operation(lambda x, y: x / 7),
    "x ** 3": Operation(lambda x, y: x**3, domain=_SMALL),
    "dot": Operation(lambda x, y: np.dot(x[2], y[2]), domain=_SMALL),
    "x @ y": Operation(lambda x, y: x @ y[:3].T, domain=_SMALL),
    "x @ y, integers": Operation(lambda x, y: x @ y[:3].T, integer=True),
    "x @ public": Operation(lambda x, y: x @ _WEIGHTS, domain=_SMALL),
    "masked": Operation(lambda x, y: x.masked() * y, lambda x, y: x * y),
    "x < y": Operation(lambda x, y: x < y),
    "x <= y": Operation(lambda x, y: x <= y),
    "x > y": Operation(lambda x, y: x > y),
    "x >= y": Operation(lambda x, y: x >= y),
    "x == y": Operation(lambda x, y: x == y),
    "x != y": Operation(lambda x, y: x != y),
    "x < public": Operation(lambda x, y: x < _WEIGHTS),
    "&": Operation(lambda x, y: (x < 0) & (y < 0)),
    "|": Operation(lambda x, y: (x < 0) | (y < 0)),
    "^": Operation(lambda x, y: (x < 0) ^ (y < 0)),
    "~": Operation(lambda x, y: ~(x < 0)),
    "where": Operation(lambda x, y: np.where(x < 0, x, y)),
    "abs": Operation(lambda x, y: abs(x)),
    "relu": Operation(lambda x, y: x.relu(), lambda x, y: np.maximum(x, 0)),
    "clip": Operation(lambda x, y: x.clip(-1, 2)),
    "maximum": Operation(np.maximum),
    "minimum": Operation(np.minimum),
    "max": Operation(lambda x, y: x.max(1)),
    "min": Operation(lambda x, y: x[:, :7].min(1)),
    "argmax": Operation(lambda x, y: x[:, :7].argmax(1)),
    "argmin": Operation(lambda x, y: x.argmin(1)),
    "reciprocal": Operation(lambda x, y: x.reciprocal(), lambda x, y: 1 / x, _POSITIVE),
    "x / y": Operation(lambda x, y: x / y, domain=_POSITIVE),
    "sqrt": Operation(lambda x, y: x.sqrt(), lambda x, y: _root(x), (0, 1)),
    "rsqrt": Operation(lambda x, y: x.rsqrt(), lambda x, y: _root(1 / x), _POSITIVE),
    "norm": Operation(lambda x, y: x.norm(1), lambda x, y: _root((x * x).sum(1)), _SMALL),
    "normalize": Operation(
        lambda x, y: x.normalize(min_norm=float(_MIN_NORM)), lambda x, y: _unit(x), _SMALL
    ),
    "cosine_similarity": Operation(
        lambda x, y: cosine_similarity(x, y, min_norm=float(_MIN_NORM)),
        lambda x, y: (_unit(x) * _unit(y)).sum(1),
        _SMALL,
    ),
    "with_precision": Operation(lambda x, y: x.with_precision(3), lambda x, y: x),
    "assume_range": Operation(
        lambda x, y: (x - y + y).assume_range(-128, 128) * y, lambda x, y: x * y, _SMALL
    ),
    "indexing and reshaping": Operation(lambda x, y: x.T[::-2].reshape(2, -1).ravel()),
    "concatenate": Operation(lambda x, y: np.concatenate([x, y], 1)),
    "stack": Operation(lambda x, y: np.stack([x, y])),
}
