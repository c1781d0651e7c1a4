"""The terms that both ends of a link must hold alike: lines of `key = value`."""

from itertools import zip_longest

from secfl.parties.roster import Roster
from secfl.protocols.channel import Bytes
from secfl.protocols.errors import ProtocolError

LONGEST_TERMS = 1 << 20  # bytes


def write_terms(roster: Roster, agreement: str) -> bytes:
    sizes = [f"clients = {roster.clients}", f"parties = {roster.ranks}"]
    terms = "\n".join(["link format = 1", *agreement.splitlines(), *sizes]).encode()
    if len(terms) > LONGEST_TERMS:
        raise ValueError(f"an agreement may have up to {LONGEST_TERMS:,} bytes")
    return terms


def compare_terms(ours: bytes, theirs: Bytes, peer: str) -> None:
    if ours == theirs:
        return
    lines = (str(terms, "utf-8", "backslashreplace").split("\n") for terms in (ours, theirs))
    for own, other in zip_longest(*lines):
        if own != other:
            own, other = ("no more" if line is None else repr(line[:200]) for line in (own, other))
            raise ProtocolError(
                f"the parties' settings differ: {peer} has {other}, where this party has {own}"
            )
