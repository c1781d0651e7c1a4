"""The errors that secfl raises on purpose. Each names its cause, and never a secret."""


class SecflError(Exception):
    """An expected failure: bad input, a missing party, a limit."""


class RangeError(SecflError, ValueError):
    """A value, or the result of an operation, may not fit its bound, the ring or a domain."""


class InputRefused(RangeError):
    """The other server's input broke its bound. Only that server knows how."""


class ProtocolError(SecflError):
    """Parties disagree on what they are computing, or a message is not what it should be."""


class PeerError(SecflError):
    """Another party failed, or stayed silent past the deadline."""


class QuorumError(SecflError):
    """Too few clients took part for their mean to be opened."""
