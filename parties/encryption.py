"""Link encryption: X25519 and HKDF give fresh keys, and AES-GCM seals each message.

This stops whoever reads the network. The key exchange is not authenticated, so it does not stop
someone who can rewrite a link from its first message on.
"""

from functools import cached_property

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from secfl.protocols.channel import Bytes, Channel
from secfl.protocols.errors import PeerError, ProtocolError
from secfl.protocols.memory import allocate

_TAG = 16
_SEGMENT = 1 << 30  # one call to the cipher takes under 2 GiB
_DATA, _FAILURE = 0, 1


class _Direction:
    """One key, and the count of segments under it, which is their nonce."""

    def __init__(self, key: bytes) -> None:
        self._cipher, self._count = AESGCM(key), 0

    def seal(self, kind: int, message: memoryview) -> memoryview:
        """Each segment with its tag, and last a byte for the kind of message."""
        size = len(message)
        starts = range(0, size or 1, _SEGMENT)
        frame = allocate(size + _TAG * len(starts) + 1).data
        frame[-1] = kind
        context = _context(frame)
        for index, start in enumerate(starts):
            at = start + _TAG * index
            out = frame[at : min(at + _SEGMENT + _TAG, len(frame) - 1)]
            self._cipher.encrypt_into(
                self._nonce(), message[start : start + _SEGMENT], context, out
            )
        return frame

    def unseal(self, frame: memoryview) -> memoryview:
        sealed, context = frame[:-1], _context(frame)
        starts = range(0, len(sealed) or 1, _SEGMENT + _TAG)
        message = allocate(len(sealed) - _TAG * len(starts)).data
        for index, start in enumerate(starts):
            out = message[index * _SEGMENT : (index + 1) * _SEGMENT]
            segment = sealed[start : start + _SEGMENT + _TAG]
            self._cipher.decrypt_into(self._nonce(), segment, context, out)
        return message

    def _nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(12)


def _context(frame: memoryview) -> bytes:
    """The frame's length and kind are authenticated too."""
    return (len(frame) << 8 | frame[-1]).to_bytes(8)


class EncryptedChannel:
    """Wraps a channel. Its key goes out at once, so a party may open its links in any order."""

    def __init__(self, channel: Channel, peer: str) -> None:
        self._channel, self._peer = channel, peer
        self._private = X25519PrivateKey.generate()
        self._public = self._private.public_key().public_bytes_raw()
        channel.send(memoryview(self._public))

    def handshake(self) -> None:
        """Wait for the peer's key. The first message would do so anyway."""
        self._directions  # noqa: B018

    def send(self, message: memoryview) -> None:
        self._channel.send(self._directions[0].seal(_DATA, message))

    def receive(self) -> Bytes:
        incoming = self._directions[1]
        frame = memoryview(self._channel.receive())
        try:
            message = incoming.unseal(frame)
        except (InvalidTag, ValueError, IndexError):
            raise ProtocolError(
                f"a message from {self._peer} was altered, cut short, repeated or out of order"
            ) from None
        if frame[-1] == _FAILURE:
            raise PeerError(f"{self._peer} stopped with {str(message, 'utf-8')}")
        return message

    def report(self, error: BaseException) -> None:
        """Tell the peer the kind of error. Its details may hold secrets, and stay here."""
        if "_directions" in vars(self):
            kind = memoryview(type(error).__name__.encode())
            self._channel.send(self._directions[0].seal(_FAILURE, kind))

    @cached_property
    def _directions(self) -> tuple[_Direction, _Direction]:
        """Outgoing, and incoming."""
        theirs = bytes(self._channel.receive())
        if len(theirs) != len(self._public) or theirs == self._public:
            raise ProtocolError(f"the link to {self._peer} did not begin with a key of theirs")
        secret = self._private.exchange(X25519PublicKey.from_public_bytes(theirs))

        def direction(sender: bytes, receiver: bytes) -> _Direction:
            return _Direction(
                HKDF(SHA256(), 16, None, b"secfl 1" + sender + receiver).derive(secret)
            )

        return direction(self._public, theirs), direction(theirs, self._public)
