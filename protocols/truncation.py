"""Division of shared ring elements by a power of two, at a bit's worth of traffic.

Shifting each share on its own, as Mohassel and Zhang's SecureML does, is wildly wrong whenever
the two shares do not wrap around the ring as expected. Here the servers find out, in shares,
whether they do.
"""

from collections import Counter

import numpy as np

from secfl.protocols.conversion import BITS_A_BLOCK, bits_to_ring, bits_to_ring_cost
from secfl.protocols.correlations import Correlation, RandomBit
from secfl.protocols.cost import Cost
from secfl.protocols.jit import each, fused
from secfl.protocols.party import Party
from secfl.protocols.ring import Ring, word_for

#: Bits that a value must leave free below the sign.
HEADROOM = 1


def truncate(party: Party, x: Ring, shift: int, overwrite: bool = False) -> Ring:
    """Shares of x / 2^shift, rounded up or down at random so that the mean is exact.

    Needs |x| < 2^(l-2) and 0 < shift <= l - 2. Opens one uniform bit an element.

    1. Let z = x - 1 + 2^(l-2), whose top bit is 0. Make its shares' low bits uniform.
    2. The shares' sum wraps exactly if the top bit p of one, or q of the other, is set.
       That is (p + q + (p ^ q)) / 2, and p and q are already shares of p ^ q by exclusive or.
    3. Each server shifts its share, and takes off its share of the wrap.
    4. Add 1, and remove the offset. The carry between the shares' low bits has been dropped, so
       the result is the ceiling with probability frac(x / 2^shift), and the floor otherwise.
       The - 1 in z makes a whole multiple come out exact.

    A server knows its own low bits, so a revealed result tells it a little about those dropped.
    """
    word, top, first = party.word, party.bits - 1, party.index == 0
    offset, everything = 1 << (top - 1), (1 << 8 * word.itemsize) - 1
    before = offset - 1 if first else 0
    after = (1 - (offset >> shift)) & everything if first else 0
    sign = 1 if first else everything  # one server adds the dither, and the other subtracts it
    half_wrap = word.type(top - shift)
    constants = np.array([before, sign, after, (2 << top) - 1, top, shift, half_wrap], word)
    out = np.array(x, order="C", copy=None if overwrite else True)
    flat = out.ravel()
    for span, random_bit in party.source.deal(_wrap_bit(shift), x.size, BITS_A_BLOCK * party.block):
        tops = np.empty(span.stop - span.start, np.uint8)
        dither = party.common.words(tops.shape, word_for(shift))
        _shift(flat[span], tops, dither, constants)
        _unwrap(flat[span], bits_to_ring(party, tops, *random_bit), half_wrap)
    return out


@fused
def _shift(out: Ring, out_tops: Ring, dither: Ring, constants: Ring) -> None:
    before, sign, after, ring_mask, top, shift, half_wrap = constants
    for i in each(len(out)):
        z = (out[i] + before + sign * dither[i]) & ring_mask
        out_tops[i] = z >> top
        out[i] = (z >> shift) - ((z >> top) << half_wrap) + after


@fused
def _unwrap(out: Ring, tops_differ: Ring, half_wrap: np.unsignedinteger) -> None:
    for i in each(len(out)):
        out[i] -= tops_differ[i] << half_wrap


def truncate_needs(size: int, shift: int) -> Counter[Correlation]:
    """What it takes from the dealer."""
    return Counter({_wrap_bit(shift): size})


def truncate_cost(party: Party, size: int, shift: int) -> Cost:
    return bits_to_ring_cost(party, size, _wrap_bit(shift).word_bytes)


def _wrap_bit(shift: int) -> RandomBit:
    """p ^ q is multiplied by 2^(l-shift-1), so its shares need only shift + 1 bits."""
    return RandomBit(word_for(shift + 1).itemsize)
