"""The client role: it talks to the two servers, and to nobody else."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from secfl.parties import message
from secfl.parties.message import Message
from secfl.parties.roster import SERVERS
from secfl.protocols.aggregation import mask_update
from secfl.protocols.channel import Channel, pack
from secfl.protocols.fixed_point import FixedPoint
from secfl.protocols.generator import Generator, new_seed
from secfl.protocols.mean_plan import MeanPlan
from secfl.protocols.plain import Bound, as_array, as_interval, check_within


class Client:
    """The clients on one rank. Of several, `client[number]` is the one that speaks.

    They share one link, so they must answer each call of the servers in ascending order.
    """

    def __init__(
        self, numbers: Sequence[int], servers: Sequence[Channel], codec: FixedPoint
    ) -> None:
        self.numbers = tuple(numbers)
        self._servers, self._codec = servers, codec

    def __getitem__(self, number: int) -> "Client":
        if number not in self.numbers:
            raise ValueError(f"this rank does not host client {number}")
        return Client([int(number)], self._servers, self._codec)

    def __iter__(self) -> Iterator["Client"]:
        return (Client([number], self._servers, self._codec) for number in self.numbers)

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
        header = {"round": round, "plan": plan.terms, "layout": upload.layout}
        self._upload("share", header, upload.seed, upload.masked)

    def abstain(self, *, round: int = 0) -> None:
        """Stay out of this mean. The servers learn that, and not why."""
        for server in self._servers:
            server.send(message.encode("abstain", self.number, {"round": round}))

    def share_row(self, values: Any, bound: Bound = 1.0) -> None:
        """Contribute an array to `Server.gather`, for the servers to compute on."""
        array, interval, seed = as_array(values), as_interval(bound), new_seed()
        check_within(array, *interval, "the row")
        masked = self._codec.encode(array) - Generator(seed).words(array.shape, self._codec.word)
        header = {"codec": repr(self._codec), "bound": interval, "shape": array.shape}
        self._upload("share_row", header, seed, pack([np.asarray(masked)]))

    def send(
        self,
        header: Mapping[str, Any],
        arrays: Mapping[str, Any] | None = None,
        to: Sequence[int] = SERVERS,
    ) -> None:
        """Send something that the servers may read."""
        frame = message.encode("send", self.number, header, arrays)
        for server in to:
            self._servers[server].send(frame)

    def receive(self) -> Message:
        """The next message from server 0."""
        return message.decode(self._servers[0].receive(), "server 0")[2]

    def _upload(self, call: str, header: dict[str, Any], seed: bytes, masked: memoryview) -> None:
        first, second = self._servers
        first.send(
            message.encode(call, self.number, header, {"seed": np.frombuffer(seed, np.uint8)})
        )
        second.send(message.encode(call, self.number, header))
        second.send(masked)
