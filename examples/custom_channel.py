"""Yao's millionaires over a transport of the application's own: pipes between three processes.

python examples/custom_channel.py
"""

import multiprocessing
from multiprocessing.connection import Connection

from secfl.parties import Links, run_over
from secfl.protocols import Session

FORTUNES = [3_200_000, 5_100_000]


class PipeChannel:
    """A channel is these two methods. secfl adds the encryption and the deadlines."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def send(self, message: memoryview) -> None:
        self._pipe.send_bytes(message)

    def receive(self) -> bytes:
        return self._pipe.recv_bytes()


def who_is_richer(mpc: Session) -> None:
    mine = FORTUNES[mpc.party]
    first, second = (mpc.input(mine, owner=k, bound=(0, 10**9), integer=True) for k in (0, 1))
    richer = (first < second).reveal(to=0)
    if mpc.party == 0:
        print(f"server {int(richer)} is richer")


def play(rank: int, pipes: dict[int, Connection]) -> None:
    run_over(who_is_richer, Links(rank, {peer: PipeChannel(p) for peer, p in pipes.items()}))


if __name__ == "__main__":
    ends: list[dict[int, Connection]] = [{}, {}, {}]  # servers 0 and 1, and the dealer
    for a, b in [(0, 1), (0, 2), (1, 2)]:
        ends[a][b], ends[b][a] = multiprocessing.Pipe()
    parties = [multiprocessing.Process(target=play, args=place) for place in enumerate(ends)]
    for party in parties:
        party.start()
    for party in parties:
        party.join()
