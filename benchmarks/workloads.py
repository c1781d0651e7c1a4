"""What is timed, on which inputs, and what the right answer is. Every contender imports this."""

import json
import operator
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

CLIENTS, PARAMETERS = 10, 10**6
ITERATIONS = 10  # of the peers' 2-means


class Operation(NamedTuple):
    """`run` is written so that it works on plain arrays and on every contender's shared ones."""

    run: Callable
    shapes: tuple
    bound: tuple = (-1, 1)
    fraction_bits: int = 20

    def inputs(self):
        rng = np.random.default_rng(0)
        return [rng.uniform(*self.bound, shape) for shape in self.shapes]


HEADLINE = {
    "one product": Operation(operator.mul, (1, 1)),
    "product 1e6": Operation(operator.mul, (10**6, 10**6)),
    "dot product 1e6": Operation(operator.matmul, (10**6, 10**6)),
    "matrix product 512": Operation(operator.matmul, ((512, 512), (512, 512))),
    "matrix x vector 100x1e5": Operation(operator.matmul, ((100, 10**5), 10**5)),
    "x < y 1e6": Operation(operator.lt, (10**6, 10**6)),
    "x < y 1e6, full width": Operation(operator.lt, (10**6, 10**6), (-(2**41), 2**41)),
}


def updates():
    return np.random.default_rng(0).uniform(-1, 1, (CLIENTS, PARAMETERS)).astype(np.float32)


def points():
    """100 unit vectors of 5,130 elements, in groups of 70 and 30, and their groups."""
    rng = np.random.default_rng(0)
    groups = (np.arange(100) >= 70).astype(int)
    rows = rng.normal(size=(2, 5130))[groups] + rng.normal(size=(100, 5130))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), groups


def median_ms(run, barrier=lambda: None, calls=1, repeats=5, clock=time.perf_counter):
    times = []
    for _ in range(repeats):
        barrier()
        start = clock()
        for _ in range(calls):
            run()
        barrier()
        times.append((clock() - start) * 1e3 / calls)
    return statistics.median(times)


def calls_for(operation):
    """Quick operations are timed in batches."""
    return 100 if max(np.prod(shape) for shape in operation.shapes) == 1 else 1


def report(name, ms, result, expected, **more):
    """One line for `compare.py`. `wrong` counts elements that are off by more than 0.5."""
    errors = np.abs(np.asarray(result, float) - expected)
    line = {"name": name, "ms": ms, "error": errors.max(), "wrong": int((errors > 0.5).sum())}
    print("RESULT", json.dumps(line | more), flush=True)
