"""The weighted mean of clients' arrays, of which the servers learn nothing else.

1. A client encodes its weight times its array, and subtracts the expansion of a fresh seed.
2. It sends the seed to server 0 and the masked vector to server 1. Each adds up what it gets.
3. Each server adds Gaussian noise to its sum, and they open the total: one word a value.

Real entries use the narrowest ring that holds the sum at the wanted resolution. The weight, and
integer entries such as BatchNorm's counters, travel beside them in a 64-bit ring.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from secfl.protocols.channel import Bytes, Slot, packed_size, unpack
from secfl.protocols.cost import Cost
from secfl.protocols.errors import QuorumError, RangeError
from secfl.protocols.generator import Generator, new_seed
from secfl.protocols.jit import each, fused
from secfl.protocols.layout import Layout, flatten, places
from secfl.protocols.mean_plan import INTEGER_BOUND, MeanPlan
from secfl.protocols.party import Party
from secfl.protocols.plain import check_within
from secfl.protocols.ring import Array, Ring, Word, spans, to_signed


class Upload(NamedTuple):
    """A client's array in shares: the seed is server 0's, and the masked vector server 1's."""

    layout: Layout
    seed: bytes
    masked: memoryview


class Mean(NamedTuple):
    #: An array of float64, or a dict of arrays of the clients' types; integers are rounded.
    value: Any
    #: The total weight, which the servers also learn.
    weight: float
    #: The most by which rounding moved a real value, before it was cast to its type.
    error: float
    clients: tuple[int, ...] = ()
    left_out: tuple[int, ...] = ()


def mask_update(values: Any, plan: MeanPlan, weight: float = 1.0) -> Upload:
    """Step 1, for an array or a mapping of arrays. Nothing is ever clipped."""
    if not 0 < weight <= plan.max_weight:
        raise RangeError(f"a weight must be positive and at most max_weight={plan.max_weight:g}")
    layout, arrays = flatten(values)
    seed = new_seed()
    message = _expand(seed, layout, plan)
    reals, integers = unpack(message, _slots(layout, plan))
    weight = float(weight)
    _mask(integers[-1:], np.array([INTEGER_BOUND]), weight * plan.integer_lane.scale)
    for real, words, lane, bound in (
        (True, reals, plan.real_lane, plan.bound),
        (False, integers, plan.integer_lane, INTEGER_BOUND),
    ):
        for position, place in places(layout, real):
            check_within(arrays[position], -bound, bound, str(layout[position]))
            _mask(words[place], arrays[position], weight * lane.scale)
    return Upload(layout, seed, message.data)


class RunningSum:
    """One server's share of the sum so far. Its size does not depend on the number of clients."""

    def __init__(self, layout: Layout, plan: MeanPlan) -> None:
        self.layout, self.plan, self.count = layout, plan, 0
        self._slots = _slots(layout, plan)
        self._sums = [np.zeros(*slot) for slot in self._slots]

    def add_seed(self, seed: bytes) -> None:
        self.add_masked(_expand(seed, self.layout, self.plan))

    def add_masked(self, masked: Bytes | Array) -> None:
        if self.count == self.plan.clients:
            raise RangeError(f"the plan leaves room for only {self.plan.clients} clients")
        for total, words in zip(self._sums, unpack(masked, self._slots), strict=True):
            total += words
        self.count += 1

    def words(self, name: str) -> Ring:
        """A view of this server's share of one named array."""
        position = [entry.name for entry in self.layout].index(name)
        entry = self.layout[position]
        place = dict(places(self.layout, entry.is_real))[position]
        return self._sums[not entry.is_real][place].reshape(entry.shape)

    def open(self, party: Party) -> Mean:
        """Step 3. It uses the sum up."""
        plan = self.plan
        check_quorum(self.count, plan)
        reals, integers = self._sums
        self._sums = []
        if plan.noise:
            _add_noise(reals, plan.noise * plan.real_lane.scale)
            _add_noise(integers[:-1], plan.noise * plan.integer_lane.scale)
        party.open_in_place(reals, integers)
        reals, integers = (to_signed(words, 8 * words.itemsize) for words in (reals, integers))

        weight = integers[-1].item() / (plan.integer_lane.scale * INTEGER_BOUND)
        error = plan.error(plan.real_lane, weight / self.count) if weight > 0 else math.inf
        if error > plan.resolution * (1 + 1e-6):
            raise RangeError(
                f"the weights average {weight / self.count:.3g}, too little for a resolution of "
                f"{plan.resolution:g}. Lower the plan's mean_weight."
            )
        if len(integers) > 1 and plan.integer_lane.scale * weight < 4 * self.count:
            raise RangeError(
                f"the weights average {weight / self.count:.3g}, too little beside the plan's "
                "max_weight to average integers exactly. Lower that, or share them as floats."
            )
        arrays: dict[int, Array] = {}
        for position, place in places(self.layout, real=True):
            arrays[position] = reals[place] * (1 / (plan.real_lane.scale * weight))
        for position, place in places(self.layout, real=False):
            arrays[position] = np.rint(integers[place] / (plan.integer_lane.scale * weight))
        named = {
            entry.name: _cast(arrays[position], np.dtype(entry.dtype)).reshape(entry.shape)
            for position, entry in enumerate(self.layout)
        }
        return Mean(named.get(None, named), weight, error)


def _cast(mean: Array, dtype: Word) -> Array:
    """Noise may carry a mean past the range of a small type."""
    if dtype.kind == "b":
        return np.asarray(mean > 0)
    if dtype.kind in "iu":
        mean = mean.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif dtype.itemsize < 4:
        mean = mean.clip(np.finfo(dtype).min, np.finfo(dtype).max)
    return mean.astype(dtype, copy=False)


def check_quorum(count: int, plan: MeanPlan) -> None:
    if count < plan.quorum:
        raise QuorumError(
            f"only {count} clients took part, fewer than the quorum of {plan.quorum}, "
            "so their mean was not opened"
        )


def open_cost(party: Party, layout: Layout, plan: MeanPlan) -> Cost:
    return party.open_cost(*_slots(layout, plan))


def _slots(layout: Layout, plan: MeanPlan) -> list[Slot]:
    """The real entries; then the integer ones, and last the weight."""
    reals = sum(entry.size for entry in layout if entry.is_real)
    integers = sum(entry.size for entry in layout) - reals
    return [Slot((reals,), plan.real_lane.word), Slot((integers + 1,), plan.integer_lane.word)]


def _expand(seed: bytes, layout: Layout, plan: MeanPlan) -> Ring:
    return Generator(seed).stream(0, packed_size(_slots(layout, plan)))


def _subtract_from_encoding(out: Array, values: Array, scale: np.float64) -> None:
    for i in each(len(out)):
        # Unsigned, since numba assumes that a signed difference never wraps.
        out[i] = np.uint64(np.int64(np.rint(values[i] * scale))) - out[i]


# Every client rank would pay numba's start-up, which only large models earn back.
_kernel = fused(_subtract_from_encoding, smallest=1 << 19)


def _mask(words: Ring, values: Array, scale: float) -> None:
    """Turn words into round(values * scale) - words."""
    floats = np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else np.float64)
    _kernel(words, floats.reshape(-1), np.float64(scale))


def _add_noise(words: Ring, deviation: float) -> None:
    """The noise is rounded to the ring's grid before it meets the data."""
    generator = Generator()
    for span in spans(words.size):
        negated = np.negative(words[span], out=words[span])
        _mask(negated, generator.normal(negated.size), deviation)
