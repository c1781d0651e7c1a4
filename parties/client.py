"""The client role: it talks to the two servers, and to nobody else."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from secfl.parties import message
from secfl.parties.message import Envelope, Message
from secfl.parties.roster import SERVERS
from secfl.protocols.aggregation import mask_update
from secfl.protocols.channel import Channel, pack
from secfl.protocols.errors import RangeError
from secfl.protocols.fixed_point import FixedPoint
from secfl.protocols.generator import Generator, new_seed
from secfl.protocols.layout import Entry
from secfl.protocols.mean_plan import MeanPlan
from secfl.protocols.plain import Bound, as_array, as_interval, check_within

_NOTHING = memoryview(b"")


class Client:
    """The clients on one rank. Of several, `client[number]` is the one that speaks.

    They share one link, so they must answer each call of the servers in ascending order.
    """

    def __init__(
        self, numbers: Sequence[int], servers: Sequence[Channel], codec: FixedPoint
    ) -> None:
        self.numbers = tuple(numbers)
        self._servers, self._codec, self._serials = servers, codec, itertools.count()

    def __getitem__(self, number: int) -> "Client":
        if number not in self.numbers:
            raise ValueError(f"this rank does not host client {number}")
        return self._alone(int(number))

    def __iter__(self) -> Iterator["Client"]:
        return map(self._alone, self.numbers)

    @property
    def number(self) -> int:
        if len(self.numbers) > 1:
            raise ValueError("this rank hosts several clients: say which, as in client[number]")
        return self.numbers[0]

    def share(self, values: Any, plan: MeanPlan, weight: float = 1.0, *, round: int = 0) -> None:
        """Contribute an array or a `state_dict` to `Server.mean`.

        A value that is not finite or breaks the plan's bound raises `RangeError` before anything
        is sent. The client may then `abstain`. The servers refuse an upload for another `round`.
        """
        upload = mask_update(values, plan, weight)
        text = message.describe("share", {"plan": plan.terms}, upload.layout)
        self._upload(round, text, {0: memoryview(upload.seed), 1: upload.masked})

    def abstain(self, *, round: int = 0) -> None:
        """Stay out of this mean. The servers learn that, and not why."""
        self._upload(round, message.describe("abstain", {}), dict.fromkeys(SERVERS, _NOTHING))

    def share_row(self, values: Any, bound: Bound = 1.0, *, round: int = 0) -> None:
        """Contribute an array to `Server.gather`, for the servers to compute on."""
        array, interval, seed = as_array(values), as_interval(bound), new_seed()
        check_within(array, *interval, "the row")
        masked = self._codec.encode(array) - Generator(seed).words(array.shape, self._codec.word)
        header = {"encoding": repr(self._codec), "bound": interval}
        layout = (Entry(None, array.shape, self._codec.word.name),)
        text = message.describe("share_row", header, layout)
        self._upload(round, text, {0: memoryview(seed), 1: pack([np.asarray(masked)])})

    def send(
        self,
        header: Mapping[str, Any],
        arrays: Mapping[str, Any] | None = None,
        to: Sequence[int] = SERVERS,
        *,
        round: int = 0,
    ) -> None:
        """Send something that the servers may read."""
        text, payload = message.encode(header, arrays)
        self._upload(round, text, dict.fromkeys(sorted(to), payload))

    def receive(self) -> Message:
        """The next message from server 0."""
        server = self._servers[0]
        envelope = Envelope.decode(server.receive(), "server 0")
        return message.decode(envelope.text, server.receive() if envelope.size else _NOTHING)

    def _alone(self, number: int) -> "Client":
        one = copy.copy(self)
        one.numbers = (number,)
        return one

    def _upload(self, round: int, text: bytes, payloads: Mapping[int, memoryview]) -> None:
        if len(text) > message.LONGEST_ENVELOPE:
            raise RangeError(
                f"a header may have up to {message.LONGEST_ENVELOPE:,} bytes of JSON, "
                f"not {len(text):,}. Send long lists as arrays."
            )
        serial = next(self._serials)
        for server, payload in payloads.items():
            envelope = Envelope(self.number, round, len(payload), text, serial)
            self._servers[server].send(envelope.encode())
            if len(payload):
                self._servers[server].send(payload)
