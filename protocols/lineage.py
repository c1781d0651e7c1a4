"""Fingerprints of public arguments, from which each shared value's tag is derived.

Servers compare tags to catch a program that differs between them. That guards against mistakes,
not against a cheating server, so the checksum's key is no secret.
"""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from secfl.protocols.ring import spans

_GMAC = Cipher(algorithms.AES(bytes(16)), modes.GCM(bytes(12)))  # far faster than a hash


def fingerprint(argument: object) -> object:
    """Something small whose repr is the same in any process that holds an equal argument."""
    if argument is None or isinstance(argument, int | float):
        return argument
    if isinstance(argument, tuple):
        return tuple(map(fingerprint, argument))
    if isinstance(argument, slice):
        return fingerprint((argument.start, argument.stop, argument.step))
    if callable(argument) or argument is Ellipsis:
        return getattr(argument, "__name__", "...")
    array = np.asarray(argument)
    if array.ndim == 0:
        return array.item()
    checksum = _GMAC.encryptor()
    content = array.ravel().view(np.uint8).data
    for span in spans(len(content), 1 << 30):  # one call takes under 2 GiB
        checksum.authenticate_additional_data(content[span])
    checksum.finalize()
    return array.dtype.str, array.shape, checksum.tag
