"""The server role: a session with the other server, and a link to each rank of clients."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from secfl.parties import message
from secfl.parties.encryption import Broadcast
from secfl.parties.inbox import Inbox
from secfl.parties.message import Contents, Envelope, Message, peek_contents
from secfl.parties.pairing import pair
from secfl.parties.roll_call import Answer, RollCall, expect
from secfl.parties.withholding import RowQuorum, withhold
from secfl.protocols.aggregation import Mean, RunningSum, check_quorum, open_cost
from secfl.protocols.channel import packed_size, unpack
from secfl.protocols.errors import ProtocolError, RangeError
from secfl.protocols.generator import SEED_BYTES, Generator
from secfl.protocols.layout import Layout, difference
from secfl.protocols.mean_plan import MeanPlan
from secfl.protocols.plain import Bound, as_interval
from secfl.protocols.session import Session
from secfl.protocols.shared import Shared

Clients = Iterable[int] | None
_MOST_LAYOUTS = 4  # that are summed side by side, while it is not known which most clients have


class Server:
    """Both servers make the same calls, unless a method says otherwise. Clients default to all.

    A call with no `deadline` is strict: a client that fails or sends the wrong thing is an error.
    With one, in seconds from the call, such a client is left out, as is one that comes late. Each
    such call needs a higher `round` than the last. `math.inf` waits for all who are alive, until
    nothing has come for the job's timeout.
    """

    def __init__(self, mpc: Session, inbox: Inbox) -> None:
        self.mpc, self.party = mpc, mpc.party
        #: Bytes that this server has sent to clients.
        self.downloaded = 0
        self._inbox, self._roster = inbox, inbox.roster
        self._other = inbox.watch.links[1 - mpc.party]
        self._sweeps = 0

    @property
    def uploaded(self) -> int:
        """Bytes that this server has received from clients."""
        return self._inbox.uploaded

    @property
    def late(self) -> frozenset[int]:
        """The clients whose answer this server stopped waiting for, and has not had since."""
        return frozenset(client for owed in self._inbox.owed.values() for client in owed)

    @property
    def gone(self) -> dict[int, str]:
        """The clients whose link to this server has ended or was refused, and why."""
        lost = self._inbox.lost.items()
        return {client: str(why) for host, why in lost for client in self._roster.range_of(host)}

    def limit_uploads(self, size: int) -> None:
        """Refuse the link of a client that announces more bytes than this. By default, 1 GiB."""
        self._inbox.largest_upload = size

    def available(self, clients: Clients = None, both: bool = True) -> tuple[int, ...]:
        """Those that are neither gone nor late, on both servers or on this one, right now."""
        chosen, inbox = self._chosen(clients), self._inbox
        self._sweeps += 1
        for host in inbox.links:
            inbox.drop(host, inbox.is_stale)
        absent = self.late | self.gone.keys()
        if both:
            core = self.mpc.core
            core.begin("upload", "to see who is available", chosen)
            core.send(np.array(sorted(absent), np.int64))
            absent |= set(np.frombuffer(core.receive(), np.int64).tolist())
        return tuple(client for client in chosen if client not in absent)

    def mean(
        self,
        plan: MeanPlan,
        clients: Clients = None,
        *,
        round: int = 0,
        rows: RowQuorum | None = None,
        deadline: float | None = None,
    ) -> Mean:
        """The weighted mean of what the clients pass to `Client.share`, opened to both servers.

        If their arrays' names, shapes or types differ, those of the most clients count.
        """
        chosen = self._chosen(clients)
        if len(chosen) > plan.clients:
            raise RangeError(f"the plan leaves room for {plan.clients} clients, not {len(chosen)}")

        def size_of(layout: Layout) -> int:
            return open_cost(self.mpc.core, layout, plan).server0

        check = self._share_check("share", {"plan": plan.terms}, size_of)
        call = RollCall(self._inbox, chosen, round, deadline, check)
        total, counted = self._add_up(plan, call)
        check_quorum(len(counted), plan)
        assert total is not None
        if rows:
            withhold(self.mpc, total, rows)
        self.mpc.core.begin("mean", lineage=(plan, counted))
        left_out = tuple(sorted(set(chosen).difference(counted)))
        return total.open(self.mpc.core)._replace(clients=counted, left_out=left_out)

    def gather(self, clients: Clients = None, bound: Bound = 1.0, *, round: int = 0) -> Shared:
        """What the clients pass to `Client.share_row`, stacked and still in shares."""
        chosen = self._chosen(clients)
        rows, present = self.gather_present(chosen, bound, round=round, deadline=None)
        if rows is None or len(present) < len(chosen):
            missing = min(set(chosen).difference(present), default=None)
            raise ProtocolError(f"client {missing} abstained" if chosen else "no client was chosen")
        return rows

    def gather_present(
        self, clients: Clients = None, bound: Bound = 1.0, *, round: int, deadline: float | None
    ) -> tuple[Shared | None, tuple[int, ...]]:
        """`gather` for those whose rows came with the commonest shape, and who they are."""
        codec, interval = self.mpc.codec, as_interval(bound)
        terms = {"encoding": repr(codec), "bound": list(interval)}

        def size_of(layout: Layout) -> int:
            if [entry.dtype for entry in layout] != [codec.word.name]:
                raise ProtocolError("a client's row is not one array of the ring's words")
            return packed_size(message.slots(layout))

        check = self._share_check("share_row", terms, size_of)
        call = RollCall(self._inbox, self._chosen(clients), round, deadline, check)
        groups: defaultdict[Layout, dict[int, Answer]] = defaultdict(dict)
        for layout, answer in self._shares(call, terms):
            groups[layout][answer.client] = answer
        if not groups:
            return None, ()
        layout, answers = max(groups.items(), key=lambda group: len(group[1]))
        present, (slot,) = tuple(sorted(answers)), message.slots(layout)
        rows = np.empty((len(present), *slot.shape), slot.word)
        for row, client in enumerate(present):
            payload = answers.pop(client).payload
            if self.party == 0:
                rows[row] = Generator(bytes(payload)).words(*slot)
            else:
                (rows[row],) = unpack(payload, [slot])
        return self.mpc.adopt(rows, interval, codec.fraction_bits, error=codec.unit / 2), present

    def send(
        self, clients: Clients, header: Mapping[str, Any], arrays: Mapping[str, Any] | None = None
    ) -> None:
        """Server 0 sends one copy to each rank that hosts one of these clients and is not gone."""
        if self.party == 0:
            text, payload = message.encode(header, arrays)
            envelope, broadcast = Envelope(0, 0, len(payload), text).encode(), Broadcast(payload)
            hosts = dict.fromkeys(map(self._roster.host_of, self._chosen(clients)))
            for link in (self._inbox.links[host] for host in hosts if host not in self._inbox.lost):
                link.send(envelope)
                if len(payload) and len(hosts) > 1:
                    link.broadcast(broadcast)
                elif len(payload):
                    link.send(payload)
                self.downloaded += len(envelope) + len(payload)

    def receive(self, client: int) -> Message:
        """What a client sent to this server with `Client.send`, for whichever round."""
        (answer,) = RollCall(self._inbox, [client], None, None, _check_message)
        return _as_message(answer)

    def arrivals(
        self, clients: Clients = None, *, round: int, deadline: float | None
    ) -> Iterator[tuple[int, Message]]:
        """On one server: each `Client.send` as it comes. Stop early, and the rest are `late`."""
        call = RollCall(self._inbox, self._chosen(clients), round, deadline, _check_message)

        def messages(sweeps: int) -> Iterator[tuple[int, Message]]:
            for answer in call:
                yield answer.client, _as_message(answer)
                if self._sweeps != sweeps and call.waiting:
                    raise ValueError("available() drops unread answers, so call it after arrivals")

        return messages(self._sweeps)

    def collect(
        self, clients: Clients = None, *, round: int, deadline: float | None, both: bool = True
    ) -> dict[int, Message]:
        """Each `Client.send`: those that `both` servers got alike, or all that this one got."""
        call = RollCall(self._inbox, self._chosen(clients), round, deadline, _check_message)
        answers = pair(self.mpc.core, self._other, call, "send", True) if both else call
        return {answer.client: _as_message(answer) for answer in sorted(answers)}

    def _add_up(self, plan: MeanPlan, call: RollCall) -> tuple[RunningSum | None, tuple[int, ...]]:
        sums: dict[Layout, RunningSum] = {}
        members: dict[Layout, list[int]] = {}
        for layout, answer in self._shares(call, plan):
            if layout not in sums:
                if len(sums) == _MOST_LAYOUTS:
                    del sums[min(reversed(sums), key=lambda key: sums[key].count)]
                sums[layout], members[layout] = RunningSum(layout, plan), []
            if self.party == 0:
                sums[layout].add_seed(bytes(answer.payload))
            else:
                sums[layout].add_masked(answer.payload)
            members[layout].append(answer.client)
            del answer  # or it would be held while the next is fetched
        total = max(sums.values(), key=lambda total: total.count, default=None)
        return total, tuple(sorted(members[total.layout])) if total else ()

    def _shares(self, call: RollCall, terms: object) -> Iterator[tuple[Layout, Answer]]:
        holders: defaultdict[Layout, list[int]] = defaultdict(list)
        for answer in pair(self.mpc.core, self._other, call, terms):
            assert answer.text is not None
            name, _, layout = peek_contents(answer.text)
            if name != "abstain":
                holders[layout].append(answer.client)
                yield layout, answer
            del answer
        usual = max(holders, key=lambda layout: len(holders[layout]), default=())
        for layout, clients in holders.items():
            if layout != usual:
                call.reject(
                    ProtocolError(f"client {clients[0]} shares {difference(usual, layout)}")
                )

    def _share_check(
        self, call: str, terms: Mapping[str, object], size_of: Callable[[Layout], int]
    ) -> Callable[[Envelope], None]:
        size_of = lru_cache(maxsize=1)(size_of)

        def check(envelope: Envelope) -> None:
            name, header, layout = _contents(envelope, call, "abstain")
            size = 0
            if name == call:
                for term, expected in terms.items():
                    expect(envelope.client, term, expected, header.get(term))
                size = size_of(layout) if self.party else SEED_BYTES
            expect(envelope.client, "length", size, envelope.size)

        return check

    def _chosen(self, clients: Clients) -> list[int]:
        return sorted(set(range(self._roster.clients) if clients is None else map(int, clients)))


def _contents(envelope: Envelope, *calls: str) -> Contents:
    try:
        contents = peek_contents(envelope.text)
    except ProtocolError as error:
        raise ProtocolError(f"client {envelope.client}: {error}") from None
    if contents.call not in calls:
        raise ProtocolError(
            f"client {envelope.client} called {contents.call[:50]}(), "
            f"where {calls[0]}() was expected"
        )
    return contents


def _check_message(envelope: Envelope) -> None:
    layout = _contents(envelope, "send").layout
    expect(envelope.client, "length", packed_size(message.slots(layout)), envelope.size)


def _as_message(answer: Answer) -> Message:
    assert answer.text is not None
    return message.decode(answer.text, answer.payload)
