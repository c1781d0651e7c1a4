"""`Shared`: a secret array with NumPy's habits."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from secfl.protocols import arithmetic, geometry, ordering, roots
from secfl.protocols.arithmetic import FLOAT_ERROR, Axis, axes_of
from secfl.protocols.fixed_point import FixedPoint
from secfl.protocols.lineage import fingerprint
from secfl.protocols.party import Party
from secfl.protocols.plain import as_array, as_interval
from secfl.protocols.ring import Ring, Shape, to_signed
from secfl.protocols.value import Operand, Value, rescale

Binary = Callable[["Shared", Any], "Shared"]

#: What NumPy's functions do with a shared array. `functions` fills it in.
NUMPY_FORMS: dict[Any, Callable[..., Any]] = {}


def _binary(function: Callable[..., Value], **how: bool) -> tuple[Binary, Binary]:
    """An operator, and its reflection."""

    def forward(self: "Shared", other: Any) -> "Shared":
        return apply(function.__name__, function, self, other, **how)

    def reflected(self: "Shared", other: Any) -> "Shared":
        return apply(function.__name__, function, other, self, **how)

    return forward, reflected


class Shared:
    """An array that two servers hold in shares. It is immutable.

    Its shape, `bound` and `error` are public. The other operand of an operation may be shared
    or public, and a public one must be the same on both servers.
    """

    __slots__ = ("_bits", "_party", "_tag", "_value")

    def __init__(self, party: Party, value: Value, tag: bytes, bits: bool = False) -> None:
        self._party, self._value, self._tag, self._bits = party, value, tag, bits

    # What is public

    @property
    def shape(self) -> Shape:
        return self._value.share.shape

    @property
    def ndim(self) -> int:
        return self._value.share.ndim

    @property
    def size(self) -> int:
        return self._value.share.size

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that `reveal` returns: bool, int64 or float64."""
        return np.dtype(bool if self._bits else np.float64 if self._value.scale else np.int64)

    @property
    def fraction_bits(self) -> int:
        return self._value.scale

    @property
    def bound(self) -> tuple[float, float]:
        """Every element lies in this interval."""
        value = self._value
        spare = max(0, value.reach.bit_length() - 53)  # rounded outwards to what a float holds
        low, high = value.low >> spare << spare, -(-value.high >> spare << spare)
        return low * value.unit, high * value.unit

    @property
    def error(self) -> float:
        """No element is further than this from the result of exact arithmetic on the inputs.

        Comparisons count as exact. They are, on the numbers as held, but where two operands are
        closer than their errors the true values may compare the other way.
        """
        value = self._value
        beyond_float64 = value.scale and value.reach >= 1 << 53
        return value.error + (value.reach * value.unit * FLOAT_ERROR if beyond_float64 else 0)

    def __len__(self) -> int:
        return len(self._value.share)

    def __repr__(self) -> str:
        low, high = self.bound
        public = f"shape={self.shape}, dtype={self.dtype}, bound=({low:.6g}, {high:.6g})"
        return f"Shared({public}, error={self.error:.2g})"

    # In and out

    def reveal(self, to: int | None = None) -> Any:
        """The array itself, for both servers, or for server `to` while the other gets None."""
        if to not in (None, 0, 1):
            raise ValueError(f"to must be 0, 1 or None, not {to!r}")
        return opened("reveal", self, to if to is None else int(to))

    @property
    def share(self) -> Ring:
        """A copy of this server's share, as unsigned words. See `Session.from_share`."""
        return np.array(self._value.share & ((1 << self._party.bits) - 1), order="C", copy=None)

    def assume_range(self, low: float, high: float) -> "Shared":
        """Narrow `bound`, unchecked. Later results are wrong if an element lies outside it."""
        interval = as_interval((low, high))
        if watcher := self._party.watcher:
            watcher.assumption("assume_range", self._value.share, interval, self._value.scale)
        return self._local("assume_range", interval, self._value.within(*interval))

    def with_precision(self, fraction_bits: int) -> "Shared":
        """The same numbers with more or fewer fraction bits, which later results inherit."""
        scale = FixedPoint(self._party.bits, fraction_bits).fraction_bits
        return apply("with_precision", rescale, self, scale=scale)

    def masked(self) -> "Shared":
        """The same array, masked once: products with it, or a matrix's `.T`, send no more of it.

        An array that is indexed or reshaped from it is masked afresh.
        """
        return apply("masked", arithmetic.mask, self, bits=self._bits)

    # Arithmetic

    __add__, __radd__ = _binary(arithmetic.add)
    __sub__, __rsub__ = _binary(arithmetic.subtract)
    __mul__, __rmul__ = _binary(arithmetic.multiply)
    __matmul__, __rmatmul__ = _binary(arithmetic.matmul)
    __truediv__, __rtruediv__ = _binary(roots.divide, rehearse=True)

    def __neg__(self) -> "Shared":
        return apply("negative", arithmetic.negate, self)

    def __pos__(self) -> "Shared":
        return self

    def __pow__(self, exponent: float) -> "Shared":
        """For public whole exponents, and ±0.5."""
        public = as_array(exponent)
        if public.ndim or not abs(public) < 1e6 or (public % 1 and abs(public) != 0.5):
            raise ValueError(f"an exponent must be one whole number, 0.5 or -0.5, not {exponent}")
        return apply("power", roots.raised, self, rehearse=True, exponent=float(public))

    def sum(self, axis: Axis = None, *, keepdims: bool = False) -> "Shared":
        return apply("sum", arithmetic.total, self, axis=axis, keepdims=keepdims)

    def mean(self, axis: Axis = None, *, keepdims: bool = False) -> "Shared":
        return apply("mean", arithmetic.mean, self, axis=axis, keepdims=keepdims)

    def reciprocal(self) -> "Shared":
        return apply("reciprocal", roots.power, self, exponent=roots.RECIPROCAL)

    def sqrt(self) -> "Shared":
        return apply("sqrt", roots.power, self, exponent=roots.SQRT)

    def rsqrt(self) -> "Shared":
        """1 / sqrt(x)."""
        return apply("rsqrt", roots.power, self, exponent=roots.INVERSE_SQRT)

    def norm(self, axis: Axis = None, *, keepdims: bool = False) -> "Shared":
        """The Euclidean length."""
        return apply(
            "norm",
            geometry.norm,
            self,
            rehearse=True,
            axis=axes_of(axis, self.ndim),
            keepdims=keepdims,
        )

    def normalize(self, axis: Axis = -1, *, min_norm: float = 1e-3) -> "Shared":
        """x / max(‖x‖, min_norm): unit vectors, and zero for a zero vector."""
        return apply(
            "normalize",
            geometry.normalize,
            self,
            rehearse=True,
            axis=axes_of(axis, self.ndim),
            min_norm=min_norm,
        )

    # Order

    __lt__ = _binary(ordering.less, bits=True)[0]
    __le__ = _binary(ordering.less_equal, bits=True)[0]
    __gt__ = _binary(ordering.greater, bits=True)[0]
    __ge__ = _binary(ordering.greater_equal, bits=True)[0]
    __eq__ = _binary(ordering.equal, bits=True)[0]  # type: ignore[assignment]
    __ne__ = _binary(ordering.not_equal, bits=True)[0]  # type: ignore[assignment]
    __and__, __rand__ = _binary(ordering.logical_and, bits=True)
    __or__, __ror__ = _binary(ordering.logical_or, bits=True)
    __xor__, __rxor__ = _binary(ordering.logical_xor, bits=True)
    __hash__ = None  # type: ignore[assignment]

    def __invert__(self) -> "Shared":
        return apply("logical_not", ordering.logical_not, self, bits=True)

    def __abs__(self) -> "Shared":
        return apply("abs", ordering.absolute, self)

    def relu(self) -> "Shared":
        return apply("relu", ordering.relu, self)

    def clip(self, min: Any = None, max: Any = None) -> "Shared":
        low, high = -math.inf if min is None else min, math.inf if max is None else max
        return apply("clip", ordering.clip, self, low, high, rehearse=True)

    def max(self, axis: Axis = None, *, keepdims: bool = False) -> "Shared":
        return self._extreme("max", axis, keepdims)

    def min(self, axis: Axis = None, *, keepdims: bool = False) -> "Shared":
        return self._extreme("min", axis, keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> "Shared":
        return self._extreme("argmax", axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> "Shared":
        return self._extreme("argmin", axis, keepdims)

    # Shape

    def __getitem__(self, index: Any) -> "Shared":
        return self._local("index", index, self._value.holding(self._value.share[index]))

    def __iter__(self) -> Iterator["Shared"]:
        return (self[row] for row in range(len(self)))

    def reshape(self, *shape: Any) -> "Shared":
        share = self._value.share.reshape(*shape)
        return self._local("reshape", share.shape, self._value.holding(share))

    def ravel(self) -> "Shared":
        return self.reshape(-1)

    def transpose(self, *axes: Any) -> "Shared":
        value = self._value.holding(self._value.share.transpose(*axes))
        if self._value.masked and self.ndim == 2 and not axes:
            value = value._replace(masked=self._value.masked.transpose())
        return self._local("transpose", axes, value)

    @property
    def T(self) -> "Shared":
        return self.transpose()

    # NumPy's own functions, and what would reveal a secret

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise TypeError(f"np.{ufunc.__name__} of shared arrays takes operands and nothing else")
        return self.__array_function__(ufunc, (), inputs, options)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        if function not in NUMPY_FORMS:
            raise TypeError(f"np.{function.__name__} has no secure form. See Shared's methods.")
        return NUMPY_FORMS[function](*args, **kwargs)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a shared value is secret, so Python cannot branch on it. "
            "Use where(condition, a, b), or call reveal() if both servers may learn it."
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "a shared value is secret, so it cannot become a plain array, number or index. "
            "Use stack() to join shared arrays, or call reveal() if both servers may learn it."
        )

    __float__ = __int__ = __index__ = __array__

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError("a shared array is immutable. Build a new one with where or concatenate.")

    def _local(self, name: str, argument: object, value: Value) -> "Shared":
        tag = self._party.begin(name, lineage=(self._tag, fingerprint(argument)))
        return Shared(self._party, value, tag, self._bits)

    def _extreme(self, name: str, axis: Axis, keepdims: bool) -> "Shared":
        position = name.startswith("arg")
        return apply(
            name, ordering.extreme, self, bits=self._bits and not position,
            axis=axis, keepdims=keepdims, largest=name.endswith("max"), position=position,
        )  # fmt: skip


class Step(tuple[Any, ...]):
    """Describes a step by its operands' shapes, should the servers disagree on it."""

    def __new__(cls, shapes: Sequence[Shape], to: int | None = None) -> "Step":
        return super().__new__(cls, (shapes, to))

    def __str__(self) -> str:
        shapes, to = self
        return f"of shape {' and '.join(map(str, shapes))}" + ("" if to is None else f" to {to}")


def apply(
    name: str,
    function: Callable[..., Value],
    *operands: Any,
    bits: bool = False,
    rehearse: bool = False,
    **options: Any,
) -> Shared:
    """Run function(party, *operands, **options) as one named step of the servers' program.

    A function of several stages is first rehearsed on no elements. That sends nothing, and
    raises any `RangeError` that a later stage would.
    """
    party, shapes = None, []
    values: list[Operand] = []
    lineage: list[object] = []
    for operand in operands:
        if isinstance(operand, Shared):
            if party not in (None, operand._party):
                raise ValueError("these shared arrays belong to different sessions")
            party = operand._party
            values.append(operand._value)
            shapes.append(operand._value.share.shape)
            lineage.append(operand._tag)
        else:
            public = as_array(operand)
            values.append(public)
            shapes.append(public.shape)
            lineage.append(fingerprint(public))
    if party is None:
        raise TypeError(f"{name} needs at least one shared operand")
    tag = party.begin(name, Step(shapes), (lineage, fingerprint(tuple(options.values()))))
    if rehearse:
        ndim = max(map(len, shapes))
        function(party, *(_none_of(value, ndim) for value in values), **options)
    return Shared(party, function(party, *values, **options), tag, bits)


def opened(name: str, x: Shared, to: int | None = None) -> Any:
    """`reveal`, under the name that the session's costs and openings list it by."""
    party, value = x._party, x._value
    party.begin(name, Step((x.shape,), to), x._tag)
    whole_word = party.bits == 8 * party.word.itemsize  # if not, the spare bits must not leave
    words = party.open(value.share if whole_word else x.share, to)
    if to not in (None, party.index):
        return None
    numbers = to_signed(words, party.bits)
    return np.asarray(numbers * value.unit if value.scale else numbers, x.dtype)


def _none_of(x: Operand, ndim: int) -> Operand:
    """A stack of no arrays of x's shape."""
    if not isinstance(x, Value):
        return x
    return x.holding(np.empty((0, *[1] * (ndim - x.share.ndim), *x.share.shape), x.share.dtype))
