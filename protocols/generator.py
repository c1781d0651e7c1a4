"""Cryptographic randomness: the AES-128-CTR keystream under a key from the operating system."""

import math
import mmap
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from secfl.protocols.memory import allocate
from secfl.protocols.ring import Array, Ring, Shape, Word, spans

SEED_BYTES = 16

#: No sample of `Generator.normal` is larger, since its uniform variates are at least 2^-128.
#: A privacy proof pays e^ε times the mass beyond it, so 64 bits would not do for large ε.
NORMAL_LIMIT = 13.5

_TAG_BYTES = 16
# Memory that was never written maps to one page of zeros, so it takes no room in the cache.
_ZEROS = memoryview(mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE, mmap.PROT_READ))


def new_seed() -> bytes:
    return secrets.token_bytes(SEED_BYTES)


class Generator:
    """Numbered streams of random bytes. Whoever holds the seed can expand any of them again."""

    def __init__(self, seed: bytes | None = None) -> None:
        # GCM encrypts with counter mode, and OpenSSL's GCM runs up to twice as fast as its CTR.
        # So the keystream is read off as the encryption of zeros, and the tags are discarded.
        self._cipher = AESGCM(new_seed() if seed is None else seed)
        self._used = 0

    def stream(self, number: int, size: int) -> Ring:
        """The first `size` bytes of stream `number`."""
        out = allocate(size + _TAG_BYTES)
        view = out.data
        for piece, span in enumerate(spans(size, len(_ZEROS))):
            nonce = (number << 32 | piece).to_bytes(12)
            zeros = _ZEROS[: span.stop - span.start]
            self._cipher.encrypt_into(nonce, zeros, None, view[span.start : span.stop + _TAG_BYTES])
        return out[:size]

    def words(self, shape: Shape, word: Word) -> Ring:
        """Uniform words from the next stream that this object has not yet drawn from."""
        self._used += 1
        return self.stream(self._used, math.prod(shape) * word.itemsize).view(word).reshape(shape)

    def normal(self, shape: int | Shape) -> Array:
        """Standard normal samples (Box and Muller, 1958)."""
        out = np.empty(shape)
        flat = out.reshape(-1)
        for span in spans(flat.size):
            size = span.stop - span.start
            high, low, turn = self.words((3, (size + 1) // 2), np.dtype(np.uint64))
            uniform = (high + (low + 1.0) * 2.0**-64) * 2.0**-64
            # The half-angle formulas need one fast tangent, in place of a slow sine and cosine.
            tangent = np.tan(turn.view(np.int64) * (np.pi * 2.0**-64))
            square = tangent * tangent
            radius = np.sqrt(-2 * np.log(uniform)) / (1 + square)
            flat[span] = np.concatenate([radius * (1 - square), radius * 2 * tangent])[:size]
        return out
