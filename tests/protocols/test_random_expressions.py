"""A random expression is right to its stated error, or is refused. There is no third outcome."""

import operator
from decimal import Decimal, localcontext

import numpy as np
import pytest

from secfl.protocols import FixedPoint, RangeError, simulate

EXPRESSIONS = 150
exact = np.vectorize(Decimal, otypes=[object])

# Each takes two 3 × 3 operands and a public matrix, and works on Decimals and on shares.
STEPS = [
    lambda x, y, c: x + y,
    lambda x, y, c: c - x,
    lambda x, y, c: x * y,
    lambda x, y, c: x * x,
    lambda x, y, c: x * c,
    lambda x, y, c: x * c[0, 0],
    lambda x, y, c: x / c,
    lambda x, y, c: x / y,
    lambda x, y, c: x / (abs(y) + abs(c[0, 0])),
    lambda x, y, c: c / (y * y + 1),
    lambda x, y, c: x @ y.T,
    lambda x, y, c: c @ x,
    lambda x, y, c: x - y.sum(0) / 3,
    lambda x, y, c: x + y.sum(),
    lambda x, y, c: np.maximum(x, y),
    lambda x, y, c: np.minimum(x, c),
    lambda x, y, c: x.clip(-abs(c[0, 0]), abs(c[1, 1])),
    lambda x, y, c: x - y.max(1),
    lambda x, y, c: np.sqrt(abs(x)),
    lambda x, y, c: np.sqrt(x),
    lambda x, y, c: x + (y.norm(0) if hasattr(y, "norm") else np.sqrt((y * y).sum(0))),
    lambda x, y, c: np.concatenate([x[:1], y[1:]]),
]


def random_case(rng, magnitudes):
    bounds, inputs = [], []
    for _ in range(3):
        high = 10 ** rng.uniform(*magnitudes)
        low = rng.choice([-high, 0, high * rng.uniform(0.001, 0.9)])
        bounds.append((low, high))
        inputs.append(rng.permutation([low, high, *rng.uniform(low, high, 7)]).reshape(3, 3))
    steps = [
        (
            STEPS[rng.integers(len(STEPS))],
            rng.integers(3 + i),
            rng.normal(size=(3, 3)) * 10 ** rng.uniform(*magnitudes),
        )
        for i in range(rng.integers(1, 6))
    ]
    return bounds, inputs, steps


def evaluate(values, steps, public):
    values = list(values)
    for step, other, constant in steps:
        values.append(step(values[-1], values[other], public(constant)))
    return values[-1]


@pytest.mark.parametrize(
    ("codec", "magnitudes", "share_computed"),
    [
        (FixedPoint(), (-2, 2), 0.8),
        (FixedPoint(), (-7, 7), 0.55),
        (FixedPoint(64, 27), (-1, 0.5), 0.75),
        (FixedPoint(47, 13), (-1, 1), 0.75),
        (FixedPoint(32, 9), (-1, 1), 0.7),
    ],
    ids=str,
)
def test_results_are_within_their_stated_error_or_refused(rng, codec, magnitudes, share_computed):
    cases = [random_case(rng, magnitudes) for _ in range(EXPRESSIONS)]

    def program(mpc):
        outcomes = []
        for bounds, inputs, steps in cases:
            try:
                shared = [
                    mpc.input(x, owner=0, bound=b) for x, b in zip(inputs, bounds, strict=True)
                ]
                result = evaluate(shared, steps, operator.pos)
                outcomes.append((inputs, steps, result.reveal(), result.error, result.bound))
            except RangeError:
                pass
        return outcomes

    outcomes = simulate(program, codec=codec)
    assert len(outcomes) >= share_computed * EXPRESSIONS
    with localcontext(prec=60):
        for inputs, steps, result, error, (low, high) in outcomes:
            expected = evaluate(map(exact, inputs), steps, exact)
            assert abs(exact(result) - expected).max() <= error * (1 + 1e-9)
            assert low <= result.min() <= result.max() <= high
    # An error bound as wide as the range would satisfy all of that, and say nothing.
    assert np.median([error / (high - low or 1) for *_, error, (low, high) in outcomes]) < 0.01
