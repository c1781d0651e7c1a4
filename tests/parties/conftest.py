import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from types import SimpleNamespace

import pytest

from secfl.parties import Links


@pytest.fixture
def over_pipes():
    return play_over_pipes


def play_over_pipes(size, play):
    """Run play(links) for each rank in a thread. A pipe's `send` blocks until it is read."""
    channels = [{} for _ in range(size)]
    for low, high in combinations(range(size), 2):
        if low < 2:
            for rank, peer, end in zip(
                (low, high), (high, low), multiprocessing.Pipe(), strict=True
            ):
                channels[rank][peer] = SimpleNamespace(send=end.send_bytes, receive=end.recv_bytes)
    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(play, Links(rank, channels[rank], size)) for rank in range(size)]
