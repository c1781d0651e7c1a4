"""`Session`: what a program sees of the computation on one server."""

import json
import operator
from typing import Any

import numpy as np

from secfl.protocols.channel import Channel
from secfl.protocols.cost import Cost, Meter
from secfl.protocols.dealer import DealtSource
from secfl.protocols.errors import InputRefused, RangeError
from secfl.protocols.fixed_point import FixedPoint, quantise
from secfl.protocols.memory import keep_freed_memory
from secfl.protocols.party import Opening, Party
from secfl.protocols.plain import Bound, as_array, as_interval, check_within
from secfl.protocols.ring import BLOCK, Array, Ring
from secfl.protocols.shared import Shared
from secfl.protocols.value import Value, enclose

DEFAULT_CODEC = FixedPoint()


class Session:
    """One server's side of a computation. Both servers make the same calls in the same order.

    `simulate`, `run_mpi` and `run_over` create it. The channels must be private, and `peer` must
    accept a message without waiting for the other server to read it.
    """

    def __init__(
        self,
        party: int,
        peer: Channel,
        dealer: Channel,
        codec: FixedPoint = DEFAULT_CODEC,
        block: int = BLOCK,
    ) -> None:
        if party not in (0, 1):
            raise ValueError(f"party must be 0 or 1, not {party!r}")
        if (block := operator.index(block)) < 64 or block % 64:
            raise ValueError(f"block must be a positive multiple of 64, not {block!r}")
        keep_freed_memory()
        self.party, self.codec = party, codec
        self._meter = Meter()
        self._source = DealtSource(party, dealer, codec.word, self._meter)
        #: The layer below `Shared`, for protocols that work on ring elements.
        self.core = Party(party, peer, self._source, codec, block, self._meter)
        self._inputs = 0

    @property
    def cost(self) -> Cost:
        """The rounds and bytes so far, the dealer's included."""
        return sum(self.costs.values(), Cost())

    @property
    def costs(self) -> dict[str, Cost]:
        """`cost`, by operation."""
        return self._meter.costs()

    @property
    def openings(self) -> dict[Opening, int]:
        """What has been opened in the clear so far, and how many times. It holds no values."""
        return dict(self.core.openings)

    def input(self, values: Any, *, owner: int, bound: Bound, integer: bool = False) -> Shared:
        """Share an array that one server holds. The other learns its shape, in one round.

        Only the owner's `values` are read. If they break their bound, both servers raise
        `RangeError`. They are fixed-point numbers whatever their type, unless `integer` is set.
        """
        if owner not in (0, 1):
            raise ValueError(f"owner must be 0 or 1, not {owner!r}")
        owner = int(owner)
        interval, scale = as_interval(bound), 0 if integer else self.codec.fraction_bits
        tag = self._begin_input(
            "input", f"from server {owner} within {interval}, with {scale} fraction bits"
        )
        low, high = self._enclose(interval, scale)
        if self.party == owner:
            share = quantise(self._announce(values, interval, integer), scale, self.codec.word)
            share -= self.core.common.words(share.shape, share.dtype)
        else:
            shape = json.loads(bytes(self.core.exchange()).rstrip(b"\0"))
            if shape is None:
                raise InputRefused(f"server {owner} refused its own input, and shows why")
            share = self.core.common.words(tuple(shape), self.codec.word)
        error = 0.0 if integer else self.codec.unit / 2
        return Shared(self.core, Value(share, low, high, scale, error), tag)

    def from_share(self, share: Any, *, bound: Bound, fraction_bits: int | None = None) -> Shared:
        """Adopt this server's share of an array that was shared elsewhere, by CrypTen say.

        `share` holds signed or unsigned words of the ring's width. The bound cannot be checked:
        results are wrong if it does not hold.
        """
        words = as_array(share)
        if words.dtype.kind not in "iu" or words.itemsize != self.codec.word.itemsize:
            bits = 8 * self.codec.word.itemsize
            raise TypeError(f"a share must hold {bits}-bit integers, not {words.dtype}")
        scale = self.codec.fraction_bits
        if fraction_bits is not None:
            scale = FixedPoint(self.codec.ring_bits, fraction_bits).fraction_bits
        return self.adopt(words.astype(self.codec.word), as_interval(bound), scale, error=0.0)

    def adopt(self, share: Ring, interval: tuple[float, float], scale: int, error: float) -> Shared:
        """`from_share` for words of the ring's type that nobody else holds a reference to."""
        tag = self._begin_input("from_share", (share.shape, interval, scale))
        if self.core.watcher:
            self.core.watcher.assumption("from_share", share, interval, scale)
        return Shared(self.core, Value(share, *self._enclose(interval, scale), scale, error), tag)

    def close(self) -> None:
        """Check that the other server has finished too, and release the dealer."""
        self.core.end()
        self._source.close()

    def _begin_input(self, operation: str, details: object) -> bytes:
        self._inputs += 1
        return self.core.begin(operation, details, self._inputs)

    def _enclose(self, interval: tuple[float, float], scale: int) -> tuple[int, int]:
        low, high = enclose(*interval, scale)
        self.codec.check_room(low, high, scale, "an input with this bound")
        return low, high

    def _announce(self, values: Any, interval: tuple[float, float], integer: bool) -> Array:
        """Check the owner's values, and tell the other server their shape or that they failed."""
        shape = None
        try:
            array = as_array(values)
            check_within(array, *interval, "the input")
            if integer and array.dtype.kind == "f" and np.any(array % 1):
                raise RangeError("the input has a fraction, but was declared with integer=True")
            shape = array.shape
        finally:
            self.core.exchange(np.frombuffer(json.dumps(shape).encode(), np.uint8))
        return array
