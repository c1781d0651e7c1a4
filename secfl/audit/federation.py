"""A whole federation in threads of this process, through the public interface alone."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, NamedTuple

from secfl.parties import Client, Links, Server, run_federation
from secfl.parties.roster import FIRST_HOST, SERVERS, Roster

_TIMEOUT = 60.0


class _Pipe(NamedTuple):
    send: Callable[[memoryview], None]
    receive: Callable[[], memoryview]


def federate(
    server: Callable[[Server], Any], steps: Sequence[Callable[[Client], None]], clients: int
) -> list[Any]:
    """Each server's result. One party hosts all the clients, and each takes every step."""
    roster = Roster(FIRST_HOST + 1, clients)
    queues: defaultdict[tuple[int, int], SimpleQueue[memoryview]] = defaultdict(SimpleQueue)

    def links(rank: int) -> Links:
        pipes: dict[int, Any] = {
            peer: _Pipe(queues[rank, peer].put, queues[peer, rank].get)
            for peer in roster.peers_of(rank)
        }
        return Links(rank, pipes, roster.ranks)

    def answer(host: Client) -> None:
        for step, client in itertools.product(steps, host):
            step(client)

    def play(own: Links) -> Any:
        return run_federation(server, answer, clients=clients, comm=own, timeout=_TIMEOUT)

    with ThreadPoolExecutor(roster.ranks) as pool:
        results = list(pool.map(play, [links(rank) for rank in range(roster.ranks)]))
    return [results[rank] for rank in SERVERS]
