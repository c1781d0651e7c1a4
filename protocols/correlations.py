"""The correlated randomness that protocols consume, and the interface through which it comes."""

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from secfl.protocols.bits import to_planes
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
class RandomBit:
    """The lowest bit of a byte that is shared by exclusive or, and the same bit as a word."""

    word_bytes: int

    @property
    def masks(self) -> Sequence[Part]:
        return [Part(word_for(8), xor=True)]

    @property
    def derived(self) -> Sequence[Part]:
        return [Part(word_for(8 * self.word_bytes))]

    def derive(self, masks: Sequence[Ring]) -> Sequence[Ring]:
        return [(masks[0] & 1).astype(word_for(8 * self.word_bytes))]


@dataclass(frozen=True)
class ComparisonMask:
    """All that a word's worth of comparisons needs, on values of an even number of `bits`.

    Masks: r, and a and b for each AND gate of the carry tree.
    Derived: the planes of r, the ANDs of their pairs, and a AND b.
    """

    bits: int

    @property
    def width(self) -> int:
        """Comparisons to an instance."""
        return 8 * word_for(self.bits).itemsize

    @property
    def masks(self) -> Sequence[Part]:
        word, gates = word_for(self.bits), self.bits // 2 - 1
        return [Part(word, (self.width,)), Part(word, (3, gates), xor=True)]

    @property
    def derived(self) -> Sequence[Part]:
        word, pairs = word_for(self.bits), self.bits // 2
        return [
            Part(word, (self.bits,), xor=True),
            Part(word, (pairs,), xor=True),
            Part(word, (2, pairs - 1), xor=True),
        ]

    def planes(self, values: Ring) -> Ring:
        """The sign's plane, and then the others from the lowest up."""
        return to_planes(values)[np.arange(-1, self.bits - 1) % self.bits]

    def derive(self, masks: Sequence[Ring]) -> Sequence[Ring]:
        r, gates = masks
        planes = self.planes(r)
        pairs = planes[0::2] & planes[1::2]
        return [planes, pairs, gates[0] & gates[1:]]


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

    @property
    def position(self) -> int:
        """Grows with each order, so that servers whose orders differ can tell."""

    def deal(self, kind: Correlation, size: int, block: int) -> Iterator[tuple[slice, list[Ring]]]:
        """`size` instances, `block` at a time: their span, and the masks and derived values."""

    def order_ahead(self, wanted: Mapping[Correlation, int]) -> None:
        """A hint that saves waits: `deal` will be asked for about this many instances.

        Every product must have been collected.
        """

    def new_mask(self, shape: Shape) -> Mask: ...

    def share_of(self, mask: Mask) -> Ring: ...

    def product(
        self, operation: Bilinear, pairs: Sequence[tuple[Mask, Mask]], shape: Shape
    ) -> Callable[[], Ring]:
        """Order the sum of operation(a, b) over the pairs. Collect orders in the order given."""
