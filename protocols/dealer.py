"""Correlated randomness from a dealer, who sees kinds, widths and shapes, and no data.

The dealer gives each server a seed. Both expand their shares of the masks from it, and server 0
its shares of the derived values too. So all that travels is server 1's request, and in answer
its shares of the derived values: the corrections.
"""

import functools
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from secfl.protocols.channel import Bytes, Channel, Slot, blank, pack, packed_size, unpack
from secfl.protocols.correlations import (
    BILINEAR,
    Bilinear,
    ComparisonMask,
    Correlation,
    Mask,
    Part,
    RandomBit,
    Triple,
)
from secfl.protocols.cost import Meter
from secfl.protocols.generator import SEED_BYTES, Generator, new_seed
from secfl.protocols.ring import Ring, Shape, Word, count_spans, spans

_KINDS: dict[str, Callable[..., Correlation]] = {
    kind.__name__: kind for kind in (Triple, RandomBit, ComparisonMask)
}
_DONE = b"done"

_Batches = Iterator[tuple[slice, list[Ring]]]


class Dealer:
    """The dealer's side."""

    def __init__(self) -> None:
        self.seeds = new_seed(), new_seed()
        self._first, self._second = (Generator(seed) for seed in self.seeds)

    def serve(self, first: Channel, second: Channel) -> None:
        """Hand out the seeds, then answer server 1 until its session ends."""
        first.send(memoryview(self.seeds[0]))
        second.send(memoryview(self.seeds[1]))
        while (request := second.receive()) != _DONE:
            for correction in self.answer(request):
                second.send(correction)

    def answer(self, request: Bytes) -> Iterator[memoryview]:
        name, stream, *details = json.loads(bytes(request))
        if name in BILINEAR:
            yield self._product(name, stream, *details)
        else:
            parameters, size, block = details
            kind = _KINDS[name](*parameters)
            for offset, span in enumerate(spans(size, block)):
                yield self._instances(kind, stream + offset, span.stop - span.start)

    def _instances(self, kind: Correlation, stream: int, size: int) -> memoryview:
        mask_parts, derived_parts = _parts(kind)
        first = _expand(self._first, stream, _slots(mask_parts + derived_parts, size))
        masks = _expand(self._second, stream, _slots(mask_parts, size))
        for part, mask, share in zip(mask_parts, masks, first, strict=False):
            (np.bitwise_xor if part.xor else np.add)(mask, share, out=mask)
        message, corrections = blank(_slots(derived_parts, size))
        derived = zip(kind.derive(masks), first[len(masks) :], corrections, strict=True)
        for part, (value, share, out) in zip(derived_parts, derived, strict=True):
            (np.bitwise_xor if part.xor else np.subtract)(value, share, out=out)
        return message

    def _product(
        self, operation: Bilinear, stream: int, word_name: str, pairs: list[Any], shape: Shape
    ) -> memoryview:
        word = np.dtype(word_name)

        @functools.lru_cache(maxsize=1)  # a Gram matrix has the same mask on both sides
        def whole(number: int, shape: Shape) -> Ring:
            mask = _mask_share(self._first, Mask(number, shape), word)
            mask += _mask_share(self._second, Mask(number, shape), word)
            return mask

        def operand(number: int, shape: Shape, transposed: bool) -> Ring:
            mask = whole(number, tuple(shape))
            return mask.mT if transposed else mask

        correction = -_mask_share(self._first, Mask(stream, shape), word)
        for left, right in pairs:
            correction += BILINEAR[operation](operand(*left), operand(*right))
        return pack([correction])


@dataclass
class _Stock:
    """Instances that were dealt ahead of need."""

    parts: Sequence[Ring] = ()
    size: int = 0
    used: int = 0


class DealtSource:
    """A server's side: the `Source` that a dealer stands behind."""

    def __init__(self, server: int, dealer: Channel, word: Word, meter: Meter) -> None:
        self._server, self._dealer, self._word, self._meter = server, dealer, word, meter
        self.generator = Generator(bytes(dealer.receive()))
        self._streams = 0
        self._pool = defaultdict[Correlation, _Stock](_Stock)
        self._ordered: list[tuple[Correlation, _Batches]] = []
        meter.dealt(2 * SEED_BYTES)

    @property
    def position(self) -> int:
        return self._streams

    def deal(self, kind: Correlation, size: int, block: int) -> _Batches:
        self._meter.dealt(size * correction_bytes(kind))
        self._take_in()
        stock = self._pool[kind]
        if size > max(block // 8, min(block, stock.size - stock.used)):
            yield from self._fetch(kind, size, block)
        elif size:
            yield slice(0, size), self._from_pool(kind, size, block)

    def order_ahead(self, wanted: Mapping[Correlation, int]) -> None:
        for kind, size in wanted.items():
            stock = self._pool[kind]
            if stock.used + size > stock.size:
                self._order(kind, size)

    def new_mask(self, shape: Shape) -> Mask:
        return Mask(self._reserve(1), shape)

    def share_of(self, mask: Mask) -> Ring:
        return _mask_share(self.generator, mask, self._word)

    def product(
        self, operation: Bilinear, pairs: Sequence[tuple[Mask, Mask]], shape: Shape
    ) -> Callable[[], Ring]:
        result, slot = self.new_mask(shape), Slot(shape, self._word)
        self._request(operation, result.number, self._word.name, pairs, shape)
        self._meter.dealt(slot.nbytes)

        def collect() -> Ring:
            self._take_in()
            if self._server == 0:
                return self.share_of(result)
            return unpack(self._dealer.receive(), [slot])[0]

        return collect

    def close(self) -> None:
        self._take_in()
        if self._server == 1:
            self._dealer.send(memoryview(_DONE))

    def _fetch(self, kind: Correlation, size: int, block: int) -> _Batches:
        """Ask now. The answers are read as the batches are taken."""
        first = self._reserve(count_spans(size, block))
        self._request(type(kind).__name__, first, list(vars(kind).values()), size, block)
        return self._batches(kind, first, size, block)

    def _batches(self, kind: Correlation, first: int, size: int, block: int) -> _Batches:
        masks, derived = _parts(kind)
        for stream, span in enumerate(spans(size, block), first):
            count = span.stop - span.start
            if self._server == 0:
                yield span, _expand(self.generator, stream, _slots(masks + derived, count))
            else:
                own = _expand(self.generator, stream, _slots(masks, count))
                yield span, own + unpack(self._dealer.receive(), _slots(derived, count))

    def _from_pool(self, kind: Correlation, size: int, block: int) -> list[Ring]:
        """Small operations rarely wait for the dealer: each batch is four times the last."""
        stock = self._pool[kind]
        if stock.used + size > stock.size:
            self._order(kind, min(max(size, 4 * stock.size), block))
            self._take_in()
            stock = self._pool[kind]
        self._meter.dealt(-size * correction_bytes(kind), "pool")
        start, stock.used = stock.used, stock.used + size
        return [part[..., start : stock.used] for part in stock.parts]

    def _order(self, kind: Correlation, size: int) -> None:
        self._ordered.append((kind, self._fetch(kind, size, size)))
        self._meter.dealt(size * correction_bytes(kind), "pool")

    def _take_in(self) -> None:
        """The dealer answers in order, so what was ordered for the pool is read first."""
        while self._ordered:
            kind, ((span, parts),) = self._ordered.pop(0)
            self._pool[kind] = _Stock(parts, span.stop)

    def _reserve(self, streams: int) -> int:
        """The first of some streams that have never been used, and never will be again."""
        self._streams += streams
        return self._streams - streams

    def _request(self, *request: object) -> None:
        if self._server == 1:
            self._dealer.send(memoryview(json.dumps(request).encode()))


@functools.cache
def correction_bytes(kind: Correlation) -> int:
    """What the dealer sends for one instance."""
    return sum(math.prod(part.rows) * part.word.itemsize for part in kind.derived)


@functools.cache
def _parts(kind: Correlation) -> tuple[tuple[Part, ...], tuple[Part, ...]]:
    return tuple(kind.masks), tuple(kind.derived)


def _slots(parts: Sequence[Part], size: int) -> list[Slot]:
    return [Slot((*part.rows, size), part.word) for part in parts]


def _expand(generator: Generator, stream: int, slots: Sequence[Slot]) -> list[Ring]:
    return unpack(generator.stream(stream, packed_size(slots)), slots)


def _mask_share(generator: Generator, mask: Mask, word: Word) -> Ring:
    (share,) = _expand(generator, mask.number, [Slot(mask.shape, word)])
    return share.mT if mask.transposed else share
