"""Division of shared ring elements by a power of two, with a dealt mask.

After Dalskov, Escudero and Keller, "Secure evaluation of quantized neural networks", PETS 2020.
"""

from typing import Any

import numpy as np

from secfl.protocols.correlations import TruncationMask
from secfl.protocols.cost import Cost
from secfl.protocols.jit import each, fused
from secfl.protocols.party import Party
from secfl.protocols.ring import Ring, count_spans, word_for

#: Bits that a value must leave free below the sign.
HEADROOM = 1


def truncate(party: Party, x: Ring, shift: int) -> Ring:
    """Shares of x / 2^shift, rounded up or down at random so that the mean is exact.

    Needs -2^(l-2) <= x < 2^(l-2) and shift <= l - 2. Opens c, which is uniform.

    1. Add 2^(l-2), so that x' is not negative and its top bit is 0.
    2. Open c = x' + r.
    3. That sum wrapped around exactly if the top bit of r is 1 and that of c is 0.
    4. So the result is (c >> shift) - (r >> shift) + wrapped * 2^(l-shift), less the offset.
    """
    word, top = party.word.type, party.bits - 1
    offset = word(1 << (top - 1))
    constants = party.one, offset, word((2 << top) - 1), word(shift), word(top), word(1)
    out = np.empty(x.shape, x.dtype)
    x, flat = x.ravel(), out.ravel()
    kind = TruncationMask(party.bits, shift)
    for span, (r, r_shifted, r_top) in party.source.deal(kind, x.size, party.block):
        (c,) = party.open(x[span] + r)
        _unmask(flat[span], c, r_shifted, r_top, *constants)
    return out


@fused
def _unmask(
    out: Ring, opened: Ring, r_shifted: Ring, r_top: Ring,
    share_of_1: Any, offset: Any, ring_mask: Any, shift: Any, top: Any, one: Any,
) -> None:  # fmt: skip
    for i in each(len(out)):
        c = (opened[i] + offset) & ring_mask
        wrapped = r_top[i] * (one - (c >> top))
        public = (c >> shift) - (offset >> shift)
        out[i] = share_of_1 * public - r_shifted[i] + (wrapped << (top + one - shift))


def truncate_cost(party: Party, size: int, shift: int) -> Cost:
    array = size * party.word.itemsize
    dealt = array + size * word_for(shift).itemsize
    return Cost(count_spans(size, party.block), array, array, dealt)
