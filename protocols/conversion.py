"""From bits shared by exclusive or to additive shares, with a random bit that is shared both ways.

Rotaru and Wood, "MArBled circuits", INDOCRYPT 2019, call it a daBit.
"""

import numpy as np

from secfl.protocols.channel import Slot, packed_size
from secfl.protocols.cost import Cost
from secfl.protocols.jit import each, fused
from secfl.protocols.party import Party
from secfl.protocols.ring import Ring, count_spans

#: A round handles this many times as many bits as it does words.
BITS_A_BLOCK = 4


def bits_to_ring(party: Party, bits: Ring, t: Ring, t_in_ring: Ring) -> Ring:
    """Open bit ^ t, which is uniform. The bit is t where that is 0, and 1 - t where it is 1."""
    opened = party.open_masked_bits(np.packbits(bits & 1), np.packbits(t & 1))
    out = np.empty_like(t_in_ring)
    share_of_1 = t_in_ring.dtype.type(party.index == 0)
    _flip(out, t_in_ring, np.unpackbits(opened, count=len(bits)), share_of_1)
    return out


@fused
def _flip(out: Ring, t: Ring, flipped: Ring, share_of_1: np.unsignedinteger) -> None:
    for i in each(len(out)):
        out[i] = t[i] + flipped[i] * (share_of_1 - t[i] - t[i])


def bits_to_ring_cost(party: Party, size: int, word_bytes: int) -> Cost:
    sent = packed_size([Slot((count_spans(size, 8),), np.dtype(np.uint8))])
    return Cost(count_spans(size, BITS_A_BLOCK * party.block), sent, sent, size * word_bytes)
