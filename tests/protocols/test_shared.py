"""`Shared` against NumPy: each result is within its stated error, and that error is small."""

import operator

import numpy as np
import pytest
import torch

from secfl.protocols import FixedPoint, RangeError, cosine_similarity, simulate, stack, where

PUBLIC = np.linspace(-2, 2, 12).reshape(3, 4)
NARROW = FixedPoint(32, 12)

# name: (function of two 3 × 4 arrays within ±1, the most that it may state as its error in units)
OPERATIONS = {
    "sum": (operator.add, 1),
    "difference": (operator.sub, 1),
    "negation": (lambda x, y: -x, 0.5),
    "product": (operator.mul, 2),
    "public on the right": (lambda x, y: (x + PUBLIC) * PUBLIC - 0.3, 4),
    "public on the left": (lambda x, y: 0.3 - PUBLIC * (PUBLIC + x), 4),
    "whole factor": (lambda x, y: 7 * x, 3.5),
    "public divisor": (lambda x, y: x / 3 + y / (PUBLIC + 3), 3),
    "shared divisor": (lambda x, y: x / (y + 2), 8),
    "negative divisor": (lambda x, y: PUBLIC / (y - 2), 16),
    "cube": (lambda x, y: x**3, 4),
    "negative power": (lambda x, y: (x + 2) ** -2, 11),
    "broadcast": (lambda x, y: x[:, :1] * y[0] + x[2, 3], 3),
    "matrix product": (lambda x, y: x @ y.T, 5),
    "vector times matrix": (lambda x, y: x[:, 0] @ y, 4),
    "matrix times vector": (lambda x, y: np.dot(x, y[0]), 5),
    "dot product": (lambda x, y: x[0] @ y[0], 5),
    "stack times matrix": (lambda x, y: x.reshape(3, 2, 2) @ y[:2], 3),
    "stack times stack": (lambda x, y: x.reshape(3, 2, 2) @ y.reshape(3, 2, 2), 3),
    "public matrices": (lambda x, y: PUBLIC.T @ x @ PUBLIC[0], 25),
    "sums": (lambda x, y: x.sum() + y.sum(0) + np.sum(x, axis=1, keepdims=True), 10),
    "means": (lambda x, y: x.mean() + np.mean(y, axis=(0,)), 4),
    "indexing": (lambda x, y: x[[2, 0], 1:][..., None] + y[PUBLIC > 0][::2, None], 1),
    "reshaping": (lambda x, y: np.transpose(x.reshape(2, 3, 2), (1, 0, 2)).ravel(), 0.5),
    "joining": (
        lambda x, y: np.stack([np.concatenate([x, PUBLIC], 1), np.concatenate([y, x], -1)]),
        0.5,
    ),
    "where": (lambda x, y: np.where(x < y, x, 2) + np.where(PUBLIC > 0, x, y), 1),
    "abs": (lambda x, y: abs(x), 0.5),
    "maximum": (lambda x, y: np.maximum(x, y) + np.minimum(x, 0.1), 1),
    "clip": (lambda x, y: np.clip(x, -0.25, 0.3) + y.clip(None, 0) + y.clip(-np.inf, np.inf), 1.5),
    "far limits": (
        lambda x, y: np.maximum(x, -np.inf) + np.clip(y, min=[0, -np.inf, 0, 0], max=1e30),
        1,
    ),
    "tiny factors": (lambda x, y: x * 1e-303 + y / 1e305 + np.power(x, np.int64(1)), 2.5),
    "extremes of several axes": (lambda x, y: x.reshape(3, 2, 2).max((0, 2), keepdims=True), 0.5),
    "extremes": (lambda x, y: x.max() + y.min(0) + np.max(x, axis=-1, keepdims=True), 1.5),
    "positions": (lambda x, y: x.argmax() + 12 * y.argmin(0) + x.argmax(1, keepdims=True), 0),
    "roots": (lambda x, y: np.sqrt(x + 2) + (y + 2) ** -0.5 + np.reciprocal(x + 2), 19),
    "norms": (lambda x, y: np.linalg.norm(x, axis=0) + np.linalg.norm(y), 28),
}


@pytest.mark.parametrize("codec", [FixedPoint(), FixedPoint(32, 10)], ids=["64", "32"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_agree_with_numpy_within_their_stated_error(compute, rng, name, codec):
    function, units = OPERATIONS[name]
    x, y = rng.permutation(np.linspace(-1, 1, 24)).reshape(2, 3, 4)
    result, shared = compute(function, x, y, codec=codec)
    expected = function(x, y)
    assert result.shape == shared.shape == np.shape(expected)
    assert np.abs(result - expected).max() <= shared.error <= 1.001 * units * codec.unit
    assert shared.bound[0] <= result.min() <= result.max() <= shared.bound[1]


@pytest.mark.parametrize("compare", ["lt", "le", "gt", "ge", "eq", "ne"])
def test_comparisons_are_exact_down_to_one_unit(compute, compare):
    compare, unit = getattr(operator, compare), 2.0**-20
    x = np.array([-1, -unit, 0, unit, 0.3, 1])
    for function in [
        lambda a, b: compare(a[:, None], b),
        lambda a, b: compare(a, 0.3),
        lambda a, b: compare(x, b),
        lambda a, b: compare(a[:, None], np.array([-np.inf, -1e30, 1e30, np.inf])),
        lambda a, b: compare(a, 2**62),
    ]:
        result, _ = compute(function, x, x)
        assert result.dtype == bool
        assert np.array_equal(result, function(x, x))


@pytest.mark.parametrize("compare", ["lt", "le", "gt", "ge", "eq", "ne"])
@pytest.mark.parametrize("codec", [FixedPoint(), FixedPoint(32, 0)])
def test_exact_values_compare_exactly_with_any_public_number(compute, compare, codec):
    compare, x = getattr(operator, compare), np.array([[1000], [1001], [2000]])
    for public in [np.array([1000.5, 1001.0000001, 999.9999999, 2000.0]), np.uint8(3), -(10**400)]:
        result, _ = compute(
            lambda a, c=public: compare(a, c), x, bound=(1000, 2000), integer=True, codec=codec
        )
        assert np.array_equal(result, compare(x.astype(object), public))


@pytest.mark.parametrize("codec", [FixedPoint(32, 16), FixedPoint(64, 40)])
def test_roots_work_with_more_fraction_bits_than_products_have_room_for(compute, codec):
    result, shared = compute(np.sqrt, [0.25, 0.5, 1], bound=(0.25, 1), codec=codec)
    assert np.abs(result - np.sqrt([0.25, 0.5, 1])).max() <= shared.error < 0.01


def test_cosines_broadcast_between_vectors_but_not_along_them(compute):
    result, _ = compute(cosine_similarity, [1, 0], [[1, 0], [0, 1], [-1, 1]])
    assert result == pytest.approx([1, 0, -(0.5**0.5)], abs=1e-5)
    with pytest.raises(ValueError, match="differ in length"):
        compute(cosine_similarity, [[1]], np.ones((1, 100)))


def test_comparison_works_at_the_full_width_of_the_ring(compute):
    x = np.array([-(2**62) + 1, -1, 0, 2**62 - 2, 2**62 - 1])
    result, _ = compute(lambda a, b: a[:, None] < b, x, x, bound=2**62 - 1, integer=True)
    assert np.array_equal(result, x[:, None] < x)


def test_integers_and_bits_are_exact(compute):
    def function(a, b):
        return (a * b - 3 * a + b @ b) * ((a > 0) & ~(b > 5) | ((a == -7) ^ (b < 0)))

    x, y = np.array([2**30 - 1, -7, 12, -(2**30)]), np.array([-(2**29) + 1, 6, 5, 2**29])
    result, shared = compute(function, x, y, bound=[2**30, 2**29], integer=True)
    assert (result.dtype, shared.error) == (np.int64, 0)
    assert result.tolist() == function(x, y).tolist()


def test_integers_become_real_when_divided_or_scaled(compute):
    result, shared = compute(lambda a, b: a / b + a * 0.25 + a.mean(), [7, 9], [2, 3],
                             bound=(1, 10), integer=True)  # fmt: skip
    assert np.abs(result - [3.5 + 1.75 + 8, 3 + 2.25 + 8]).max() <= shared.error < 1e-5


def test_ties_go_to_the_first_position(compute):
    result, _ = compute(lambda x: x.argmax(1), [[0, 1, 1, 0, 1], [0, 0, 0, 0, 0], [0, 0, 0, 0, 1]])
    assert result.tolist() == [1, 0, 4]


@pytest.mark.parametrize("exponent", [-1, -0.5, 0.5])
@pytest.mark.parametrize(
    ("codec", "low", "high", "relative"),
    [
        (FixedPoint(), 1e-3, 1e6, 2**-24),
        (FixedPoint(), 2**-20, 2**40, 2**-15),
        (FixedPoint(64, 15), 3, 3.5, 2**-24),
        (NARROW, 0.1, 100, 2**-8),
    ],
)
def test_roots_hold_over_the_whole_range(compute, exponent, codec, low, high, relative):
    powers = 2.0 ** np.arange(-20, 41)
    x = np.concatenate([np.geomspace(low, high, 3000), powers, powers - codec.unit, [1000, 426727]])
    x = x[(low <= x) & (x <= high)]
    result, shared = compute(lambda z: z**exponent, x, bound=(low, high), codec=codec)
    assert np.abs(result - x**exponent).max() <= shared.error
    of_held = codec.decode(codec.encode(x)) ** exponent
    assert np.all(np.abs(result - of_held) <= codec.unit + relative * of_held)


@pytest.mark.parametrize(
    ("most", "low", "high"), [(1e6, 1, 1e6), (1e6, -1e11, -1), (3e3, 2**-10, 6e7), (1e9, 300, 1e10)]
)
def test_a_quotient_keeps_its_digits_whatever_the_bounds(compute, rng, most, low, high):
    x = np.rint(rng.uniform(-most, most, (2, 500)))
    y = FixedPoint().decode(FixedPoint().encode(np.geomspace(low, high, 500))).clip(low, high)
    result, shared = compute(operator.truediv, x, y, bound=[most, (low, high)])
    assert np.abs(result - x / y).max() <= shared.error
    assert np.abs(result).max() <= shared.bound[1] < 1.01 * most / min(abs(low), abs(high))
    assert np.all(np.abs(result - x / y) <= 2.0**-20 * 13 + 2.0**-14 * np.abs(x / y))


def test_the_root_and_the_direction_of_zero_are_zero(compute):
    assert compute(np.sqrt, [0.0, 4.0], bound=(0, 4))[0][0] == 0
    assert compute(lambda x: x.norm(), np.zeros(5))[0] == 0
    assert not compute(lambda x: x.normalize(), np.zeros(5))[0].any()


def test_cosines_are_right_for_long_short_and_zero_vectors(compute, rng):
    x, y = rng.uniform(-1, 1, (2, 4, 50)) * np.array([10, 1, 0.1, 0])[:, None]
    lengths = np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1)
    expected = (x * y).sum(1) / np.maximum(lengths, 1e-9)
    for function in (cosine_similarity, lambda a, b: cosine_similarity(a, y)):
        result, shared = compute(lambda a, b, f=function: f(a, b), x, y, bound=10)
        assert np.abs(result - expected).max() <= min(shared.error, 1e-5)
    assert (
        compute(lambda a, b: cosine_similarity(a, b, min_norm=0.1), x, y, bound=10)[1].error < 2e-4
    )


def test_ten_million_products_each_err_by_under_one_unit_and_without_bias(compute, rng):
    unit = 2.0**-20
    x, y = rng.integers(-1000 << 20, 1000 << 20, (2, 10**7))
    x[:6], y[:6] = [0, 1, -1, 1000 << 20, -1000 << 20, 1], [5, 1, 1, 1000 << 20, 1000 << 20, 0]
    result, _ = compute(operator.mul, x * unit, y * unit, bound=1000)
    errors = ((result / unit).astype(np.int64) << 20) - x * y
    assert np.abs(errors).max() < 2**20
    assert abs(errors.mean()) * unit < 6.5 * 0.5 / 10**3.5


def test_a_dot_product_of_a_million_pairs(compute, rng):
    x, y = rng.random((2, 10**6))
    assert compute(operator.matmul, x, y, bound=(0, 1))[0] == pytest.approx(x @ y, abs=0.01)


def test_a_mean_of_many_values_keeps_its_digits_in_a_narrow_ring(compute, rng):
    x = rng.uniform(0.5, 1, 100_000)
    result, shared = compute(np.mean, x, codec=NARROW)
    assert abs(result - x.mean()) <= shared.error < 4 * NARROW.unit


def test_a_tiny_public_factor_is_not_rounded_to_zero(compute):
    assert compute(lambda x: x * 1e-9, 3e9, bound=4e9)[0] == pytest.approx(3, abs=2e-6)


def test_a_refusal_names_a_precision_that_fits(compute):
    with pytest.raises(RangeError, match="Use fraction_bits=28"):
        compute(operator.mul, 3.3, 4.4, bound=5, codec=FixedPoint(64, 32))
    result, _ = compute(operator.mul, 3.3, 4.4, bound=5, codec=FixedPoint(64, 28))
    assert result == pytest.approx(14.52, abs=1e-7)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x * x * x * x, "this product may reach"),
        (lambda x: x @ x, "dot product of 5,000 terms may reach 5e7, but 20 fraction bits"),
        (lambda x: x * 1e12, "may reach"),
        (lambda x: x + 1e13, "public operand may reach"),
        (lambda x: x + np.nan, "NaN"),
        (lambda x: x < np.nan, "NaN"),
        (lambda x: 1 / x, "may be zero"),
        (lambda x: x / 0, "division by zero"),
        (lambda x: x.sqrt(), "may be negative"),
        (lambda x: (x + 100).rsqrt(), "may be zero"),
        (lambda x: (x * 10**8) / (x + 100.001), "this quotient"),
        (lambda x: (x * 100).norm(), "squared length"),
        (lambda x: x.assume_range(200, 300), "outside"),
    ],
)
def test_a_result_that_may_not_fit_is_refused_and_the_session_goes_on(function, cause):
    def program(mpc):
        x = mpc.input(np.ones(5000), owner=0, bound=100)
        with pytest.raises(RangeError, match=cause):
            function(x)
        return x.sum().reveal()

    assert simulate(program) == 5000


@pytest.mark.parametrize(
    "function",
    [
        operator.matmul,
        operator.truediv,
        cosine_similarity,
        lambda x, y: x.norm(),
        lambda x, y: y.sqrt(),
        lambda x, y: x.assume_range(0, 100) ** 4,
        lambda x, y: x.assume_range(0, 1).clip(0.5, np.nan),
        lambda x, y: cosine_similarity(x.assume_range(0, 1), y),
    ],
)
def test_nothing_is_sent_before_a_refusal(function):
    def program(mpc):
        x = mpc.input(np.ones(9), owner=0, bound=1e7)
        y = mpc.input(np.ones(9), owner=1, bound=(1e-6, 8e12))
        before = mpc.cost
        with pytest.raises(RangeError):
            function(x, y)
        return mpc.cost - before

    assert simulate(program).bytes == 0


def test_an_assumed_range_makes_room(compute):
    result, _ = compute(lambda x: x.assume_range(0, 2) ** 8, 1.5, bound=1000)
    assert result == pytest.approx(1.5**8, abs=1e-3)


def test_precision_can_be_raised_for_small_results(compute):
    result, shared = compute(lambda x: x.with_precision(30) ** 2, 2.0**-14)
    assert (result, shared.fraction_bits) == (2.0**-28, 30)


def test_empty_arrays_pass_through(compute):
    def function(x):
        return (x * x + abs(x)).sum(0) + (x.T @ x)[0] + (x + 2).sqrt().sum()

    assert compute(function, np.empty((0, 3)))[0].tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="no elements"):
        compute(np.mean, [])


def test_torch_tensors_go_in_on_either_side(compute):
    t = torch.tensor([0.5, -0.25])
    assert compute(lambda x: t * x + x @ t - t, t)[0].tolist() == [0.0625, 0.625]


def test_a_masked_matrix_is_not_sent_again(rng):
    matrix, vector = rng.uniform(-1, 1, (300, 200)), rng.uniform(-1, 1, 200)

    def program(mpc):
        m = mpc.input(matrix, owner=0, bound=1).masked()
        v = mpc.input(vector, owner=1, bound=1)
        before = mpc.cost
        results = [m.T @ (m @ v), (v @ m.T) @ m, (m * v).sum(0), (m.T @ m)[0]]
        return mpc.cost - before, [(r.reveal(), r.error) for r in results]

    cost, results = simulate(program)
    twice = matrix.T @ matrix @ vector
    expected = [twice, twice, (matrix * vector).sum(0), (matrix.T @ matrix)[0]]
    for (result, error), exact in zip(results, expected, strict=True):
        assert np.abs(result - exact).max() <= min(error, 1e-3)
    assert cost.server0 < matrix.nbytes / 10


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (lambda x: bool(x[0] > 0), "where"),
        (np.asarray, "reveal"),
        (lambda x: float(x[0]), "reveal"),
        (lambda x: x[x > 0], "reveal"),
        (lambda x: x[x.argmax()], "reveal"),
        (np.exp, "no secure form"),
        (np.median, "no secure form"),
        (lambda x: x.__setitem__(0, 1), "immutable"),
        (lambda x: where(x, x, x), "expected bits"),
        (lambda x: x & x, "expected bits"),
        (lambda x: stack([1, 2]), "shared operand"),
    ],
)
def test_what_would_need_the_secret_raises_with_advice(compute, misuse, advice):
    with pytest.raises(TypeError, match=advice):
        compute(misuse, [0.5, -0.5])
