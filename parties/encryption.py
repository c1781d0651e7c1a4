"""Link encryption: X25519 and HKDF give fresh keys, and AES-GCM seals each message.

This stops whoever reads the network. The key exchange is not authenticated, so it does not stop
someone who can rewrite a link from its first message on. TLS links need none of it.
"""

from collections.abc import Sequence
from functools import cached_property

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from secfl.protocols.channel import Bytes
from secfl.protocols.errors import ProtocolError
from secfl.protocols.generator import new_seed
from secfl.protocols.memory import allocate
from secfl.protocols.ring import count_spans, spans

_TAG = 16
_SEGMENT = 1 << 30  # one call to the cipher takes under 2 GiB
_DAMAGE = (InvalidTag, ValueError, IndexError)


class _Direction:
    """One key, and the count of segments under it, which is their nonce."""

    def __init__(self, key: bytes) -> None:
        self._cipher, self._count = AESGCM(key), 0

    def seal(self, message: memoryview, kind: bytes = b"") -> memoryview:
        """Each segment with its tag. The frame's length and kind are authenticated too."""
        size = len(message)
        starts = range(0, size or 1, _SEGMENT)
        frame = allocate(size + _TAG * len(starts)).data
        context = len(frame).to_bytes(8) + kind
        for index, start in enumerate(starts):
            at = start + _TAG * index
            out = frame[at : at + _SEGMENT + _TAG]
            self._cipher.encrypt_into(
                self._nonce(), message[start : start + _SEGMENT], context, out
            )
        return frame

    def unseal(self, frame: memoryview, kind: bytes = b"") -> memoryview:
        context = len(frame).to_bytes(8) + kind
        starts = range(0, len(frame) or 1, _SEGMENT + _TAG)
        message = allocate(len(frame) - _TAG * len(starts)).data
        for index, start in enumerate(starts):
            out = message[index * _SEGMENT : (index + 1) * _SEGMENT]
            segment = frame[start : start + _SEGMENT + _TAG]
            self._cipher.decrypt_into(self._nonce(), segment, context, out)
        return message

    def vouch(self, frame: memoryview) -> bytes:
        """Tags for a frame that was sealed under another key."""
        parts = spans(len(frame), _SEGMENT)
        return b"".join(self._cipher.encrypt(self._nonce(), b"", frame[part]) for part in parts)

    def verify(self, frame: memoryview, tags: memoryview) -> None:
        if len(tags) != _TAG * count_spans(len(frame), _SEGMENT):
            raise InvalidTag
        for part, tag in zip(spans(len(frame), _SEGMENT), spans(len(tags), _TAG), strict=True):
            self._cipher.decrypt(self._nonce(), tags[tag], frame[part])

    def _nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(12)


class Broadcast:
    """A message for many links. It is sealed once, under a key of its own, so one copy serves."""

    def __init__(self, message: memoryview) -> None:
        self.message, self.key = message, new_seed()

    @cached_property
    def frame(self) -> memoryview:
        return _Direction(self.key).seal(self.message)


class Cipher:
    """One end of a link. Each end sends its `public` key first, and then they may seal."""

    def __init__(self, peer: str) -> None:
        self._peer, self._private = peer, X25519PrivateKey.generate()
        self.public = self._private.public_key().public_bytes_raw()
        self.is_ready = False

    def accept(self, key: Bytes) -> None:
        theirs = bytes(key)
        try:
            secret = self._private.exchange(X25519PublicKey.from_public_bytes(theirs))
        except ValueError:
            secret = b""
        if not secret or theirs == self.public:
            raise ProtocolError(f"the link to {self._peer} did not begin with a key of theirs")
        self._outgoing, self._incoming = (
            _Direction(HKDF(SHA256(), 16, None, b"secfl 1" + sender + receiver).derive(secret))
            for sender, receiver in [(self.public, theirs), (theirs, self.public)]
        )
        self.is_ready = True

    def seal(self, message: memoryview, kind: bytes = b"") -> memoryview:
        return self._outgoing.seal(message, kind)

    def unseal(self, frame: Bytes, kind: bytes = b"") -> memoryview:
        try:
            return self._incoming.unseal(memoryview(frame), kind)
        except _DAMAGE:
            raise self._damaged() from None

    def share(self, broadcast: Broadcast, kind: bytes) -> list[memoryview]:
        """Three frames: the broadcast's key, the broadcast, and tags for it under this link's key.

        Without those, another of its readers could forge it.
        """
        key, frame = self.seal(memoryview(broadcast.key), kind), broadcast.frame
        return [key, frame, memoryview(self._outgoing.vouch(frame))]

    def read_shared(self, frames: Sequence[Bytes], kind: bytes) -> memoryview:
        key, frame, tags = (
            self.unseal(frames[0], kind),
            memoryview(frames[1]),
            memoryview(frames[2]),
        )
        try:
            self._incoming.verify(frame, tags)
            return _Direction(bytes(key)).unseal(frame)
        except _DAMAGE:
            raise self._damaged() from None

    def _damaged(self) -> ProtocolError:
        return ProtocolError(
            f"a message from {self._peer} was altered, cut short, repeated or out of order"
        )
