"""The sign of shared ring elements, on only as many bits as they need.

After Catrina and de Hoogh, "Improved primitives for secure multiparty integer computation",
SCN 2010, with the bits shared by exclusive or and sliced into words.
"""

from collections import Counter

import numpy as np

from secfl.protocols.bits import from_plane
from secfl.protocols.conversion import BITS_A_BLOCK, bits_to_ring, bits_to_ring_cost
from secfl.protocols.correlations import ComparisonMask, Correlation, RandomBit
from secfl.protocols.cost import Cost
from secfl.protocols.party import Party
from secfl.protocols.ring import Ring, count_spans, word_for


def is_negative(party: Party, x: Ring, bits: int) -> Ring:
    """Shares of 1 where x < 0 and of 0 elsewhere, for -2^(bits-1) <= x < 2^(bits-1).

    All that is opened is masked, and uniform.

    1. Open c = x + r in the narrowest word that holds x.
    2. Since x = c - r, its sign is sign(c) ^ sign(r) ^ borrow, where the borrow says whether
       c < r on the bits below the sign. A tree of AND gates finds it.
    3. Turn the sign, which is shared by exclusive or, into a ring element.
    """
    kind = _kind(bits)
    words = count_spans(x.size, kind.width)
    narrow = np.zeros(words * kind.width, word_for(kind.bits))
    narrow[: x.size] = x.ravel()
    if kind.bits > party.bits:  # bits above the ring's carry no meaning: push them out
        narrow <<= kind.bits - party.bits
    signs = np.empty(narrow.size, np.uint8)
    for span, material in party.source.deal(kind, words, _words_a_round(party, kind)):
        r, gates, r_planes, r_pairs, gate_products = material
        values = slice(span.start * kind.width, span.stop * kind.width)
        c_planes = kind.planes(party.open_offset(narrow[values].reshape(r.shape), r))
        borrow = _borrow(party, _pair_up(party, c_planes, r_planes, r_pairs), gates, gate_products)
        signs[values] = from_plane(borrow ^ r_planes[0] ^ _public(party, c_planes[0])).ravel()

    out, in_ring = np.empty(x.size, party.word), RandomBit(party.word.itemsize)
    for span, random_bit in party.source.deal(in_ring, x.size, BITS_A_BLOCK * party.block):
        out[span] = bits_to_ring(party, signs[span], *random_bit)
    return out.reshape(x.shape)


def is_negative_cost(party: Party, size: int, bits: int) -> Cost:
    """Less up to 7 bytes of padding a message."""
    kind = _kind(bits)
    words, word_bytes = count_spans(size, kind.width), kind.width // 8
    gates = kind.bits // 2 - 1
    rounds = (1 + gates.bit_length()) * count_spans(words, _words_a_round(party, kind))
    sent = words * word_bytes * (kind.width + 3 * gates)
    dealt = words * word_bytes * (3 * kind.bits // 2 + 2 * gates)
    return Cost(rounds, sent, sent, dealt) + bits_to_ring_cost(party, size, party.word.itemsize)


def is_negative_needs(party: Party, size: int, bits: int) -> Counter[Correlation]:
    """What it takes from the dealer."""
    kind = _kind(bits)
    return Counter({kind: count_spans(size, kind.width), RandomBit(party.word.itemsize): size})


def _pair_up(party: Party, c: Ring, r: Ring, r_pairs: Ring) -> Ring:
    """For each two neighbouring bits, shares of "c < r" and of "c = r" on them.

    c is public and the dealer supplied the AND of r's two bits, so this takes no round.
    """
    zero_low, zero_high = ~c[0::2], ~c[1::2]
    zero_low[0] = 0  # the sign's plane, which here only fills the lowest pair, never borrows
    r_low, r_high = r[0::2], r[1::2]
    high_equal_and_r_low = (zero_high & r_low) ^ r_pairs
    less = (zero_high & r_high) ^ (zero_low & high_equal_and_r_low)
    equal = high_equal_and_r_low ^ (zero_low & r_high) ^ _public(party, zero_high & zero_low)
    return np.array([less, equal])


def _borrow(party: Party, runs: Ring, gates: Ring, products: Ring) -> Ring:
    """Join neighbouring runs of bits until one is left, a round for each level.

    less = less_high ^ (equal_high & less_low), and equal = equal_high & equal_low.
    """
    while count := runs.shape[1] // 2:
        low, high = runs[:, 0 : 2 * count : 2], runs[:, 1 : 2 * count : 2]
        masks, gates = gates[:, :count], gates[:, count:]
        opened = party.open_masked_bits(np.concatenate([high[1:], low]), masks)
        joined = (opened[0] & low) ^ (masks[0] & opened[1:]) ^ products[:, :count]
        joined[0] ^= high[0]
        runs, products = np.concatenate([joined, runs[:, 2 * count :]], 1), products[:, count:]
    return np.asarray(runs[0, 0])


def _public(party: Party, plane: Ring) -> Ring | int:
    """A share of public bits."""
    return plane if party.index == 0 else 0


def _kind(bits: int) -> ComparisonMask:
    """Widths are whole bytes, so that the pool holds few kinds."""
    return ComparisonMask(8 * count_spans(bits, 8))


def _words_a_round(party: Party, kind: ComparisonMask) -> int:
    return BITS_A_BLOCK * party.block // kind.width
