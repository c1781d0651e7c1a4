"""Encryption, message framing, and jobs over an application's own channels."""

import multiprocessing
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest

from secfl.parties import Links, encryption, message, run_federation, run_over
from secfl.parties.encryption import EncryptedChannel
from secfl.protocols import MeanPlan, PeerError, ProtocolError


@pytest.fixture
def link():
    """Two ends of an encrypted link, and the frames on their way from the first to the second."""
    there, back = queue.SimpleQueue(), queue.SimpleQueue()
    first = EncryptedChannel(SimpleNamespace(send=there.put, receive=back.get), "second")
    second = EncryptedChannel(SimpleNamespace(send=back.put, receive=there.get), "first")
    first.handshake(), second.handshake()
    return SimpleNamespace(first=first, second=second, there=there, back=back)


@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 128, 200])
def test_messages_of_several_segments_arrive_intact(link, monkeypatch, rng, size):
    monkeypatch.setattr(encryption, "_SEGMENT", 64)
    text = rng.bytes(size)
    link.first.send(memoryview(text))
    assert bytes(link.second.receive()) == text


@pytest.mark.parametrize(
    "damage",
    [
        lambda one, two: bytes([one[0] ^ 1]) + one[1:],
        lambda one, two: one[:-1] + b"\1",
        lambda one, two: one[:80] + one[-1:],  # cut after a whole segment
        lambda one, two: one[:5],
        lambda one, two: b"",
        lambda one, two: two,
    ],
)
def test_a_damaged_or_reordered_frame_is_refused(link, monkeypatch, damage):
    monkeypatch.setattr(encryption, "_SEGMENT", 64)
    for _ in range(2):
        link.first.send(memoryview(bytes(100)))
    link.there.put(damage(bytes(link.there.get()), bytes(link.there.get())))
    with pytest.raises(ProtocolError, match="from first was altered"):
        link.second.receive()


def test_no_keystream_is_used_twice(link):
    for end in (link.first, link.first, link.second):
        end.send(memoryview(bytes(32)))
    frames = [bytes(wire.get())[:32] for wire in (link.there, link.there, link.back)]
    assert len({*frames, bytes(32)}) == 4


def test_arrays_of_any_layout_survive_a_message():
    arrays = {
        "big-endian": np.array([1.5, -2], ">f4"),
        "strided": np.arange(12).reshape(3, 4).T[::2],
        "scalar": np.array(True),
        "empty": np.empty((0, 3), np.float16),
    }
    *_, (header, decoded) = message.decode(message.encode("send", 3, {"é": [1]}, arrays), "someone")
    assert header == {"é": [1]}
    assert list(decoded) == list(arrays)
    assert all(np.array_equal(decoded[name], arrays[name]) for name in arrays)


@pytest.mark.parametrize(
    "header",
    [
        b"\xff\xfe",
        b"[" * 100_000,
        b'["send", 0, {}]',
        b'["send", 0, {}, [["a", [1], "object"]]]',
        b'["send", 0, {}, [["a", [-1], "uint8"]]]',
        b'["send", 0, {}, [["a", [1000000000000], "float64"]]]',
        b'["send", 0, {}, 7]',
    ],
    ids=lambda header: repr(header[:50]),
)
def test_a_malformed_message_is_refused(header):
    with pytest.raises(ProtocolError):
        message.decode(len(header).to_bytes(8) + header + bytes(8), "someone")


def over_pipes(size, play):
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


def test_large_crossing_messages_do_not_deadlock_blocking_channels(rng):
    a = rng.uniform(-1, 1, 10**6)

    def program(mpc):
        x = mpc.input(a, owner=0, bound=1)
        return (x * x).reveal()

    first, second, dealer = over_pipes(3, lambda links: run_over(program, links, timeout=30))
    assert np.abs(first.result() - a * a).max() < 2e-6
    assert np.array_equal(first.result(), second.result())
    assert dealer.result() is None


def test_clients_can_share_over_the_applications_channels():
    plan = MeanPlan(bound=4, clients=4)

    def client(client):
        for number in client.numbers:
            client[number].share(np.full(100_000, number), plan)

    def play(links):
        return run_federation(lambda s: s.mean(plan), client, clients=4, comm=links, timeout=30)

    assert over_pipes(5, play)[0].result().value == pytest.approx(1.5, abs=1e-6)


def test_an_upload_is_never_taken_for_another_clients():
    plan = MeanPlan(bound=4, clients=4)

    def play(links):
        return run_federation(
            lambda server: server.mean(plan, [1, 2, 3]),
            lambda client: [one.share(one.number, plan) for one in client],
            clients=4, comm=links, timeout=30,
        )  # fmt: skip

    assert "client 0 spoke in client 1's turn" in str(over_pipes(4, play)[0].exception())


def test_an_idle_dealer_outlasts_its_deadline_while_messages_are_taken_as_they_come():
    def server(server):
        return [server.receive_any()[1].header["n"] for _ in range(25)]

    def client(client):
        for n in range(25):
            time.sleep(0.1)
            client.send({"n": n})

    def play(links):
        return run_federation(server, client, clients=1, comm=links, timeout=0.8)

    assert [rank.result() for rank in over_pipes(4, play)] == [list(range(25))] * 2 + [None] * 2


def test_other_parties_learn_the_kind_of_an_error_and_not_its_details():
    def program(mpc):
        if mpc.party == 1:
            raise KeyError("a secret")

    first, second, dealer = over_pipes(3, lambda links: run_over(program, links, timeout=30))
    assert isinstance(second.exception(), KeyError)
    for other in (first, dealer):
        assert isinstance(other.exception(), PeerError)
        assert str(other.exception()) == "server 1 (rank 1) stopped with KeyError"


def test_a_channel_that_never_answers_meets_the_deadline():
    forever = threading.Event()
    silent = SimpleNamespace(send=lambda message: None, receive=forever.wait)
    with pytest.raises(PeerError, match=r"server 1 \(rank 1\) sent nothing for 0\.15 s"):
        run_over(lambda mpc: None, Links(0, {1: silent, 2: silent}), timeout=0.1)
    forever.set()
