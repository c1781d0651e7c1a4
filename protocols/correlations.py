"""The correlated randomness that protocols consume, and the interface through which it comes."""

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from secfl.protocols.bits import from_plane, to_planes
from secfl.protocols.matrix import ring_matmul
from secfl.protocols.ring import Ring, Shape, Word, word_for


class Part(NamedTuple):
    """One shared array of a correlation. Its shape is `rows`, then the number of instances."""

    word: Word
    rows: Shape = ()
    xor: bool = False  # shared by exclusive or, not by addition


class Correlation(Hashable, Protocol):
    """Uniform masks, and values derived from them. Instances are independent of each other."""

    @property
    def masks(self) -> Sequence[Part]: ...

    @property
    def derived(self) -> Sequence[Part]: ...

    def derive(self, masks: Sequence[Ring]) -> Sequence[Ring]: ...


@dataclass(frozen=True)
class Triple:
    """a, b and their product."""

    ring_bits: int

    @property
    def masks(self) -> Sequence[Part]:
        return [Part(word_for(self.ring_bits))] * 2

    @property
    def derived(self) -> Sequence[Part]:
        return [Part(word_for(self.ring_bits))]

    def derive(self, masks: Sequence[Ring]) -> Sequence[Ring]:
        a, b = masks
        return [a * b]


@dataclass(frozen=True)
class TruncationMask:
    """r, r >> shift, and the top bit of r, which is needed only modulo 2^shift."""

    ring_bits: int
    shift: int

    @property
    def masks(self) -> Sequence[Part]:
        return [Part(word_for(self.ring_bits))]

    @property
    def derived(self) -> Sequence[Part]:
        return [Part(word_for(self.ring_bits)), Part(word_for(self.shift))]

    def derive(self, masks: Sequence[Ring]) -> Sequence[Ring]:
        (r,) = masks
        if self.ring_bits < 8 * r.itemsize:
            r = r & ((1 << self.ring_bits) - 1)
        return [r >> self.shift, (r >> (self.ring_bits - 1)).astype(word_for(self.shift))]


@dataclass(frozen=True)
class ComparisonMask:
    """All that a word's worth of comparisons needs, on values of an even number of `bits`.

    Masks: r; a and b for each AND gate of the carry tree; and a bit t for each result.
    Derived: the planes of r, the ANDs of their pairs, a AND b, and t as a ring element.
    """

    ring_bits: int
    bits: int

    @property
    def width(self) -> int:
        """Comparisons to an instance."""
        return 8 * word_for(self.bits).itemsize

    @property
    def masks(self) -> Sequence[Part]:
        word, gates = word_for(self.bits), self.bits // 2 - 1
        return [Part(word, (self.width,)), Part(word, (3, gates), xor=True), Part(word, xor=True)]

    @property
    def derived(self) -> Sequence[Part]:
        word, pairs = word_for(self.bits), self.bits // 2
        return [
            Part(word, (self.bits,), xor=True),
            Part(word, (pairs,), xor=True),
            Part(word, (2, pairs - 1), xor=True),
            Part(word_for(self.ring_bits), (self.width,)),
        ]

    def planes(self, values: Ring) -> Ring:
        """The sign's plane, and then the others from the lowest up."""
        return to_planes(values)[np.arange(-1, self.bits - 1) % self.bits]

    def derive(self, masks: Sequence[Ring]) -> Sequence[Ring]:
        r, gates, t = masks
        planes = self.planes(r)
        pairs = planes[0::2] & planes[1::2]
        return [planes, pairs, gates[0] & gates[1:], from_plane(t, word_for(self.ring_bits))]


class Mask(NamedTuple):
    """Names a uniform shared array, which can serve in any number of products."""

    number: int
    shape: Shape
    transposed: bool = False

    def transpose(self) -> "Mask":
        """The same mask with its last two axes swapped."""
        return self._replace(transposed=not self.transposed)


Bilinear = Literal["multiply", "matmul"]
BILINEAR: dict[Bilinear, Callable[[Ring, Ring], Ring]] = {
    "multiply": operator.mul,
    "matmul": ring_matmul,
}


class Source(Protocol):
    """Gives a server its shares of correlated randomness. Both servers make the same calls."""

    def deal(self, kind: Correlation, size: int, block: int) -> Iterator[tuple[slice, list[Ring]]]:
        """`size` instances, `block` at a time: their span, and the masks and derived values."""

    def new_mask(self, shape: Shape) -> Mask: ...

    def share_of(self, mask: Mask) -> Ring: ...

    def product(
        self, operation: Bilinear, pairs: Sequence[tuple[Mask, Mask]], shape: Shape
    ) -> Callable[[], Ring]:
        """Order the sum of operation(a, b) over the pairs. Collect orders in the order given."""
