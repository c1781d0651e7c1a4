"""The server role: a session with the other server, and a link to each rank of clients."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from secfl.parties import message
from secfl.parties.message import Message
from secfl.parties.roster import Roster
from secfl.parties.withholding import RowQuorum, withhold
from secfl.protocols.aggregation import Mean, RunningSum, check_quorum
from secfl.protocols.channel import Bytes, Channel, Slot, unpack
from secfl.protocols.errors import ProtocolError, RangeError
from secfl.protocols.generator import Generator
from secfl.protocols.layout import difference, parse
from secfl.protocols.mean_plan import MeanPlan
from secfl.protocols.plain import Bound, as_interval
from secfl.protocols.session import Session
from secfl.protocols.shared import Shared


class Server:
    """Both servers make the same calls. Clients, by default all, are read in ascending order."""

    def __init__(
        self,
        mpc: Session,
        roster: Roster,
        links: Mapping[int, Channel],
        first_ready: Callable[[Sequence[int]], int],
    ) -> None:
        self.mpc, self.party = mpc, mpc.party
        #: Bytes that this server has received from clients.
        self.uploaded = 0
        self._roster, self._links, self._first_ready = roster, links, first_ready

    def mean(
        self,
        plan: MeanPlan,
        clients: Iterable[int] | None = None,
        *,
        round: int = 0,
        rows: RowQuorum | None = None,
    ) -> Mean:
        """The weighted mean of what the clients pass to `Client.share`, opened to both servers.

        Where clients may skip a mean, number the rounds: a stale upload is then an error.
        """
        chosen = self._chosen(clients)
        if len(chosen) > plan.clients:
            raise RangeError(f"the plan leaves room for {plan.clients} clients, not {len(chosen)}")
        total: RunningSum | None = None
        outline, counted, left_out = {}, [], []
        for client in chosen:
            call, upload = self._announcement(client, "share", "abstain")
            _expect(client, "round", round, upload.header["round"])
            if call == "abstain":
                left_out.append(client)
                continue
            _expect(client, "plan", plan.terms, upload.header["plan"])
            if total is None:
                total, outline = RunningSum(parse(upload.header["layout"]), plan), upload.header
            elif upload.header != outline:
                mismatch = difference(total.layout, parse(upload.header["layout"]))
                raise ProtocolError(f"client {client} shares {mismatch}")
            if self.party == 0:
                total.add_seed(upload.arrays["seed"].tobytes())
            else:
                total.add_masked(self._read(self._roster.host_of(client)))
            counted.append(client)
        check_quorum(len(counted), plan)
        assert total is not None
        if rows:
            withhold(self.mpc, total, rows)
        self.mpc.core.begin("mean", lineage=(plan, counted))
        return total.open(self.mpc.core)._replace(clients=tuple(counted), left_out=tuple(left_out))

    def gather(self, clients: Iterable[int] | None = None, bound: Bound = 1.0) -> Shared:
        """What the clients pass to `Client.share_row`, stacked and still in shares."""
        codec, interval, chosen = self.mpc.codec, as_interval(bound), self._chosen(clients)
        rows = np.empty(0, codec.word)
        for row, client in enumerate(chosen):
            _, upload = self._announcement(client, "share_row")
            shape = tuple(upload.header["shape"])
            rows = rows if row else np.empty((len(chosen), *shape), codec.word)
            _expect(client, "shape", rows.shape[1:], shape)
            _expect(client, "bound", interval, tuple(upload.header["bound"]))
            _expect(client, "encoding", repr(codec), upload.header["codec"])
            if self.party == 0:
                rows[row] = Generator(upload.arrays["seed"].tobytes()).words(shape, codec.word)
            else:
                masked = self._read(self._roster.host_of(client))
                (rows[row],) = unpack(masked, [Slot(shape, codec.word)])
        return self.mpc.adopt(rows, interval, codec.fraction_bits, error=codec.unit / 2)

    def send(
        self,
        clients: Iterable[int] | None,
        header: Mapping[str, Any],
        arrays: Mapping[str, Any] | None = None,
    ) -> None:
        """Server 0 sends one copy to each rank that hosts one of these clients."""
        if self.party == 0:
            frame = message.encode("send", None, header, arrays)
            for host in self._hosts(clients):
                self._links[host].send(frame)

    def receive(self, client: int) -> Message:
        """What a client sent to this server with `Client.send`."""
        return self._message(client, "send")[1]

    def receive_any(self, clients: Iterable[int] | None = None) -> tuple[int, Message]:
        """The next `Client.send` from any rank that hosts one of these clients, and who sent it."""
        host = self._first_ready(self._hosts(clients))
        call, client, found = message.decode(self._read(host), self._roster.title(host))
        if call != "send" or client is None or self._roster.host_of(client) != host:
            raise ProtocolError(f"{self._roster.title(host)} called {call}() for client {client}")
        return client, found

    def _message(self, client: int, *calls: str) -> tuple[str, Message]:
        frame = self._read(self._roster.host_of(client))
        call, sender, found = message.decode(frame, f"client {client}")
        if sender != client:
            raise ProtocolError(
                f"client {sender} spoke in client {client}'s turn. "
                "Clients that share a rank must answer each call in ascending order."
            )
        if call not in calls:
            raise ProtocolError(f"client {client} called {call}(), where {calls[0]}() was expected")
        return call, found

    def _announcement(self, client: int, *calls: str) -> tuple[str, Message]:
        """Server 0 confirms each seed, and only then does server 1 take the vector."""
        call, upload = self._message(client, *calls)
        core = self.mpc.core
        core.begin("upload", f"from client {client}", upload.header)
        if self.party == 0:
            core.send()
        else:
            core.receive()
        return call, upload

    def _read(self, host: int) -> Bytes:
        frame = self._links[host].receive()
        self.uploaded += len(frame)
        return frame

    def _hosts(self, clients: Iterable[int] | None) -> list[int]:
        return list(dict.fromkeys(map(self._roster.host_of, self._chosen(clients))))

    def _chosen(self, clients: Iterable[int] | None) -> list[int]:
        return sorted(set(range(self._roster.clients) if clients is None else map(int, clients)))


def _expect(client: int, what: str, expected: object, found: object) -> None:
    if found != expected:
        raise ProtocolError(
            f"client {client}'s {what} is {found}, but the servers expect {expected}"
        )
