"""Reading recorded messages, with no help from the protocols that sent them."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from secfl.audit.harness import View, Views
from secfl.parties.message import Envelope
from secfl.protocols import Generator
from secfl.protocols.generator import SEED_BYTES
from secfl.protocols.party import TAG_BYTES
from secfl.protocols.ring import Array

_NOTHING = np.zeros(0, np.uint8)


class Round(NamedTuple):
    """What each server sent the other in one exchange, without the tags."""

    first: Array
    second: Array

    def readings(self) -> dict[str, Array]:
        """Each way in which two messages of one length could be shares of something."""
        first, second = self
        sums = {
            f"opened {8 * size}-bit sums": first.view(f"u{size}") + second.view(f"u{size}")
            for size in (1, 2, 4, 8)
        }
        found = sums | {"opened exclusive ors": first ^ second}
        return {name: values.view(np.uint8) for name, values in found.items()}


def rounds(views: Views) -> list[Round]:
    """Those between the session's greeting and its goodbye. Messages pair up by their tags."""
    from_first, from_second = (view.from_peer[1:-1] for view in reversed(views))
    answers: defaultdict[bytes, deque[Array]] = defaultdict(deque)
    for sent in from_second:
        answers[sent[-TAG_BYTES:].tobytes()].append(sent[:-TAG_BYTES])
    found = []
    for sent in from_first:
        waiting = answers[sent[-TAG_BYTES:].tobytes()]
        found.append(Round(sent[:-TAG_BYTES], waiting.popleft() if waiting else _NOTHING))
    found += [Round(_NOTHING, sent) for waiting in answers.values() for sent in waiting]
    return [exchange for exchange in found if any(map(len, exchange))]


def waits(views: Views) -> int:
    """The longest chain of messages in which each was sent after the one before had arrived.

    The greeting and the goodbye do not count.
    """
    chains: tuple[list[int], list[int]] = [0], [0]  # by server, up to each message that it sent
    for heard in zip(*(view.heard for view in views), strict=True):
        for server, count in enumerate(heard):
            chains[server].append(1 + chains[1 - server][count])
    return max(chain[-1] for chain in chains) - 2


def opened_uploads(frames: Sequence[Array]) -> tuple[list[Envelope], list[Array]]:
    """A client sends an envelope, and then its payload."""
    return [Envelope.decode(frame.data, "a client") for frame in frames[::2]], [*frames[1::2]]


def uploaded(view: View) -> list[Array]:
    return opened_uploads(view.given.get("uploads", ()))[1]


def expansions(views: Views, server: int, numbers: Sequence[int] = (0, 1)) -> list[Array]:
    """The start of the streams of each seed that a client sent this server."""
    size = max((len(array) for view in views for array in uploaded(view)), default=0)
    seeds = [array.tobytes() for array in uploaded(views[server]) if len(array) == SEED_BYTES]
    return [Generator(seed).stream(number, size) for seed in seeds for number in numbers]


def as_words(data: Array) -> Array:
    return data[: len(data) & ~7].view("<u8")


def joined(parts: list[Array]) -> Array:
    """The whole words of several byte strings, end to end."""
    return np.concatenate([as_words(part) for part in [_NOTHING, *parts]])


def is_full(words: Array) -> Array:
    """Padding is zeros at a word's end, so a word whose last byte is not zero has none."""
    return np.asarray(words >> 56 != 0)
