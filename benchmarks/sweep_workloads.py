"""Every operation at sizes from 1 to 1e7, and matrix products of awkward shapes."""

import functools
import operator

import numpy as np
from workloads import Operation

SIZES = [1, 1001, 100_003, 10**7]
POSITIVE = (0.1, 100)  # CrypTen's roots and reciprocal are wrong far outside this


@functools.cache
def public(size):
    return np.random.default_rng(1).uniform(-1, 1, size)


# name: (function, number of operands, bound, whether CrypTen finishes 1e7 elements in seconds)
ELEMENTWISE = {
    "sum of two": (operator.add, 2, (-1, 1), True),
    "public sum": (lambda x: x + public(len(x)), 1, (-1, 1), True),
    "product": (operator.mul, 2, (-1, 1), True),
    "public product": (lambda x: x * public(len(x)), 1, (-1, 1), True),
    "scaling": (lambda x: x * 0.3, 1, (-1, 1), True),
    "dot product": (operator.matmul, 2, (-1, 1), True),
    "sum": (lambda x: x.sum(), 1, (-1, 1), True),
    "mean": (lambda x: x.mean(), 1, (-1, 1), True),
    "concatenate": (lambda x, y: np.concatenate([x, y]), 2, (-1, 1), True),
    "less": (operator.lt, 2, (-1, 1), False),
    "equal": (operator.eq, 2, (-1, 1), False),
    "where": (lambda x, y: np.where(x < y, x, y), 2, (-1, 1), False),
    "abs": (abs, 1, (-1, 1), False),
    "relu": (lambda x: np.maximum(x, 0), 1, (-1, 1), False),
    "clip": (lambda x: x.clip(-0.5, 0.5), 1, (-1, 1), False),
    "max": (lambda x: x.max(), 1, (-1, 1), False),
    "argmax": (lambda x: x.argmax(), 1, (-1, 1), False),
    "reciprocal": (np.reciprocal, 1, POSITIVE, False),
    "quotient": (operator.truediv, 2, POSITIVE, False),
    "sqrt": (np.sqrt, 1, POSITIVE, False),
    "inverse sqrt": (lambda x: x**-0.5, 1, POSITIVE, False),
    "norm": (np.linalg.norm, 1, (-1, 1), True),
}
MATRICES = [
    (3, 5, 7),
    (97, 101, 103),
    (100_000, 20, 1),
    (1, 20, 100_000),
    (1, 100_000, 20),
    (20, 100_000, 20),
    (2000, 3, 2000),
    (5000, 784, 10),
    (1001, 999, 1003),
]


def cases(for_crypten=False):
    for name, (run, operands, bound, quick) in ELEMENTWISE.items():
        for size in SIZES:
            if size < 10**7 or quick or not for_crypten:
                bits = 16 if size == 10**7 and name in ("dot product", "norm") else 20
                yield (name, f"{size:,}"), Operation(run, (size,) * operands, bound, bits)
    strided = Operation(lambda x, y: x.T[::2] * y.T[::2], ((1000, 2000),) * 2)
    yield ("strided product", "1,000,000"), strided
    for m, k, n in MATRICES:
        yield ("matrix product", f"{m}x{k}x{n}"), Operation(operator.matmul, ((m, k), (k, n)))
