"""Real numbers as ring elements: x is held as round(x * 2^f), in two's complement."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from secfl.protocols.errors import RangeError
from secfl.protocols.plain import as_array, extent
from secfl.protocols.ring import Array, Ring, Word, spans, to_signed, word_for


@dataclass(frozen=True)
class FixedPoint:
    """A ring Z_2^ring_bits, and how many of its bits lie after the binary point."""

    ring_bits: int = 64
    fraction_bits: int = 20

    def __post_init__(self) -> None:
        if self.ring_bits not in range(8, 65):
            raise RangeError(f"ring_bits must be a whole number from 8 to 64, not {self.ring_bits}")
        most = self.ring_bits - 2
        if self.fraction_bits not in range(most + 1):
            raise RangeError(
                f"fraction_bits must be a whole number from 0 to {most} in a ring of "
                f"{self.ring_bits} bits, not {self.fraction_bits}"
            )
        for name, bits in vars(self).items():  # NumPy's integers would overflow in shifts
            object.__setattr__(self, name, int(bits))

    @cached_property
    def word(self) -> Word:
        """The unsigned type of ring elements."""
        return word_for(self.ring_bits)

    @property
    def unit(self) -> float:
        """The distance between neighbouring numbers."""
        return 2.0**-self.fraction_bits

    def encode(self, values: Any) -> Ring:
        """Round to the nearest ring element. What does not fit raises `RangeError`."""
        array = as_array(values)
        low, high = (round(scaled(end, self.fraction_bits)) for end in extent(array, "the input"))
        limit = 1 << (self.ring_bits - 1)
        if low < -limit or high >= limit:
            raise RangeError(
                f"the input has a value beyond ±{limit * self.unit:.3g}, the most that "
                f"{self.ring_bits} ring bits hold with {self.fraction_bits} fraction bits. "
                "Use fewer fraction bits, or scale the values down."
            )
        return quantise(array, self.fraction_bits, self.word)

    def decode(self, words: Ring) -> Array:
        words = np.asarray(words)
        if words.dtype.kind not in "iu" or words.itemsize != self.word.itemsize:
            raise TypeError(f"this ring's elements are {self.word}, not {words.dtype}")
        signed = to_signed(words.astype(self.word, copy=False), self.ring_bits)
        return np.asarray(signed * self.unit)

    def check_room(self, low: int, high: int, scale: int, what: str, headroom: int = 0) -> None:
        """Refuse a result in [low, high] * 2^-scale unless it fits with `headroom` bits spare."""
        bits = self.ring_bits - 1 - headroom
        if headroom - (1 << bits) <= low and high < 1 << bits:
            return
        reach = max(-low, high)
        factors = max(1, round(scale / max(1, self.fraction_bits)))  # a product has two
        fitting = self.fraction_bits - math.ceil((reach.bit_length() - bits) / factors)
        ways = [f"fraction_bits={fitting}"] if scale > 0 and fitting >= 0 else []
        ways += ["ring_bits=64"] if self.ring_bits < 64 else []
        advice = f"Use {' or '.join(ways)}, or declare" if ways else "Declare"
        holder = f"{self.fraction_bits} fraction bits" if scale else f"{self.ring_bits} ring bits"
        raise RangeError(
            f"{what} may reach {_rough(reach, scale)}, but {holder} leave room for "
            f"{_rough(1 << bits, scale)}. {advice} tighter bounds."
        )


def scaled(number: float, scale: int) -> int | float | Fraction:
    """number * 2^scale, exactly."""
    if isinstance(number, int) and scale >= 0:
        return number << scale
    if isinstance(number, float) and abs(number) < 1e200 and 0 <= scale < 300:
        return math.ldexp(number, scale)
    return Fraction(number) * Fraction(2) ** scale


def quantise(values: Array, scale: int, word: Word) -> Ring:
    """round(values * 2^scale) as words, for values known to fit."""
    if values.dtype.kind != "f":
        return np.asarray(values.astype(word) << scale)
    if scale > 1000:  # 2^scale is no float
        values, scale = np.ldexp(values, 1000, dtype=np.float64), scale - 1000
    flat = values.reshape(-1)
    out = np.empty(flat.size, f"i{word.itemsize}")
    for span in spans(flat.size):
        out[span] = np.rint(np.multiply(flat[span], 2.0**scale, dtype=np.float64))
    return out.view(word).reshape(values.shape)


def _rough(units: int, scale: int) -> str:
    size = min(scaled(units, -scale), 1e308)
    return f"{float(size):.3g}".replace("e+0", "e").replace("e+", "e")
