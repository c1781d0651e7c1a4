"""One server's end of a two-party computation: its link to the other, and what it opens."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, NoReturn, Protocol

import numpy as np

from secfl.protocols.channel import Channel, Slot, blank, pack, packed_size, unpack
from secfl.protocols.correlations import Source
from secfl.protocols.cost import Cost, Meter
from secfl.protocols.errors import ProtocolError
from secfl.protocols.fixed_point import FixedPoint
from secfl.protocols.generator import Generator, new_seed
from secfl.protocols.memory import allocate
from secfl.protocols.ring import Array, Ring, Shape, count_spans, spans

TAG_BYTES = 8
_OBJECTION = bytes(TAG_BYTES)
#: Messages of an opening that are sent ahead of the other server's. At the usual 1 MiB each, they
#: keep a link of 1 Gbit/s and 100 ms busy.
_WINDOW = 12


class Opening(NamedTuple):
    """An array that was opened with no mask on it. Its values are not kept."""

    operation: str
    shape: Shape
    #: The one server that learnt it, or None for both.
    to: int | None = None

    def __str__(self) -> str:
        learner = "both servers" if self.to is None else f"server {self.to}"
        return f"{self.operation} of shape {self.shape} to {learner}"


class Watcher(Protocol):
    """Is told of the steps that a program answers for itself. The audit has one."""

    def opening(self, opening: Opening) -> None: ...

    def assumption(
        self, operation: str, share: Ring, interval: tuple[float, float], scale: int
    ) -> None:
        """The numbers behind this share, in units of 2^-scale, are taken to lie in the interval."""


class Party:
    """Every message carries the tag of the step it belongs to, so servers cannot drift apart."""

    def __init__(
        self, index: int, peer: Channel, source: Source, codec: FixedPoint, block: int, meter: Meter
    ) -> None:
        self.index, self.source, self.codec, self.block = index, source, codec, block
        self.meter = meter
        self.bits, self.word = codec.ring_bits, codec.word
        #: A share of 1. Multiplied by it, a public term is added by exactly one server.
        self.one = self.word.type(index == 0)
        #: Every way to open an array counts it here, unless it is given a mask to open it under.
        self.openings: Counter[Opening] = Counter()
        self.watcher: Watcher | None = None
        self._peer = peer
        self._ended: ProtocolError | None = None
        self._tag = _OBJECTION
        self._details: object = ""
        self.begin("setup", f"with {codec} and block={block}")
        half = np.frombuffer(new_seed(), np.uint8)
        #: Gives both servers the same words, which nobody else knows.
        self.common = Generator((half ^ self._swap(half)).tobytes())

    def begin(self, operation: str, details: object = "", lineage: object = None) -> bytes:
        """Start a step, and return its tag. `details` describe it if the servers disagree."""
        if self._ended:
            raise self._ended
        self.meter.operation, self._details = operation, details
        step = repr((operation, details, lineage, self.source.position)).encode()
        self._tag = hashlib.blake2b(step, digest_size=TAG_BYTES).digest()
        return self._tag

    def end(self) -> None:
        """Check that the other server has finished too."""
        self.begin("the end of its program")
        self.exchange()
        self._ended = ProtocolError("this session has ended. Call reveal() inside the program.")

    def send(self, *arrays: Array) -> None:
        self._send(pack(arrays, trailer=self._tag))

    def receive(self) -> memoryview:
        message = memoryview(self._peer.receive())
        if message[-TAG_BYTES:] != self._tag:
            self._object(message)
        self.meter.sent(1 - self.index, len(message) - TAG_BYTES)
        return message[:-TAG_BYTES]

    def exchange(self, *arrays: Array) -> memoryview:
        """One round: send some arrays, and return the other server's message."""
        self.meter.round()
        self.send(*arrays)
        return self.receive()

    def open(self, share: Ring, to: int | None = None) -> Ring:
        """Open an array in the clear, to both servers or to one.

        A server that is not meant to learn it receives nothing, and gets zeros.
        """
        self._declare(share, to)
        out = (np.empty if to in (None, self.index) else np.zeros)(share.shape, share.dtype)
        self._open_by_blocks([(share.ravel(), out.ravel())], to)
        return out

    def open_in_place(self, *shares: Ring) -> None:
        """Open several vectors to both servers at once, each over its share."""
        for share in shares:
            self._declare(share, None)
        self._open_by_blocks([(share, share) for share in shares], None)

    def open_offset(self, x: Ring, r: Ring) -> Ring:
        """One round: both servers learn x + r, for a mask r."""
        share = x + r
        share += self._swap(share)
        return np.asarray(share)

    def open_masked(self, *pairs: tuple[Ring, Ring]) -> list[Ring]:
        """One round: for each pair of a value x and its mask a, both servers learn x - a."""
        slots = [Slot(a.shape, a.dtype) for _, a in pairs]
        message, own = blank(slots, self._tag)
        for (x, a), out in zip(pairs, own, strict=True):
            np.subtract(x, a, out=out)
        self.meter.round()
        self._send(message)
        other = self.receive()
        opened = unpack(allocate(len(other)), slots)
        for first, second, out in zip(own, unpack(other, slots), opened, strict=True):
            np.add(first, second, out=out)
        return opened

    def open_masked_bits(self, x: Ring, a: Ring) -> Ring:
        """One round: both servers learn x ^ a, for words and a mask shared by exclusive or."""
        share = x ^ a
        return np.asarray(share ^ self._swap(share))

    def open_masked_large(self, x: Ring, a: Ring) -> Ring:
        """`open_masked` for one array of any size."""
        share = np.ravel(x - a)
        self._open_by_blocks([(share, share)], None)
        return share.reshape(a.shape)

    def open_cost(self, *slots: Slot) -> Cost:
        messages = sum(count_spans(math.prod(slot.shape), 4 * self.block) for slot in slots)
        return Cost(count_spans(messages, _WINDOW), packed_size(slots), packed_size(slots))

    def _declare(self, share: Ring, to: int | None) -> None:
        opening = Opening(self.meter.operation, share.shape, to)
        self.openings[opening] += 1
        if self.watcher:
            self.watcher.opening(opening)

    def _swap(self, share: Ring) -> Ring:
        """One round: the other server's share of this array."""
        return unpack(self.exchange(share), [Slot(share.shape, share.dtype)])[0]

    def _open_by_blocks(self, vectors: Sequence[tuple[Ring, Ring]], to: int | None) -> None:
        """Open each share into its output. Blocks are sent ahead, to cross the link together."""
        blocks = [
            (own[span], out[span])
            for own, out in vectors
            for span in spans(own.size, 4 * self.block)
        ]
        outgoing = [() if to == self.index else (own,) for own, _ in blocks]
        for arrays in outgoing[:_WINDOW]:
            self.send(*arrays)
        for number, (own, out) in enumerate(blocks):
            if number % _WINDOW == 0:
                self.meter.round()
            message = self.receive()
            if to in (None, self.index):
                np.add(own, unpack(message, [Slot(own.shape, own.dtype)])[0], out=out)
            if number + _WINDOW < len(blocks):
                self.send(*outgoing[number + _WINDOW])

    def _send(self, message: memoryview) -> None:
        self.meter.sent(self.index, len(message) - TAG_BYTES)
        self._peer.send(message)

    def _object(self, message: memoryview) -> NoReturn:
        """Tell each other what the step was, so that both can say where they parted."""
        mine = f"{self.meter.operation} {self._details}".strip()
        self._peer.send(memoryview(mine.encode() + _OBJECTION))
        while message[-TAG_BYTES:] != _OBJECTION:
            message = memoryview(self._peer.receive())
        theirs = str(message[:-TAG_BYTES], "utf-8")
        first, second = (mine, theirs) if self.index == 0 else (theirs, mine)
        if first == second:
            cause = f"both are at {first}, but of different values, bounds or public operands"
        else:
            cause = f"server 0 is at {first}, and server 1 at {second}"
        self._ended = ProtocolError(
            f"the servers disagree: {cause}. "
            "Both must run the same operations, in the same order, with the same public values."
        )
        raise self._ended
