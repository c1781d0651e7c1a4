"""Encryption, message framing, and jobs over an application's own channels."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from secfl.parties import Links, encryption, message, run_federation, run_over
from secfl.parties.encryption import Broadcast, Cipher
from secfl.protocols import MeanPlan, PeerError, ProtocolError


def linked():
    """Two ends of an encrypted link."""
    first, second = Cipher("second"), Cipher("first")
    first.accept(second.public), second.accept(first.public)
    return first, second


@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 128, 200])
def test_messages_of_several_segments_arrive_intact(monkeypatch, rng, size):
    monkeypatch.setattr(encryption, "_SEGMENT", 64)
    (first, second), text = linked(), memoryview(rng.bytes(size))
    assert second.unseal(first.seal(text)) == text
    assert second.read_shared(first.share(Broadcast(text), b"*"), b"*") == text


@pytest.mark.parametrize(
    "damage",
    [
        lambda one, two: (bytes([one[0] ^ 1]) + one[1:], b""),
        lambda one, two: (one, b"!"),
        lambda one, two: (one[:80], b""),  # cut after a whole segment
        lambda one, two: (one[:5], b""),
        lambda one, two: (b"", b""),
        lambda one, two: (two, b""),
    ],
)
def test_a_damaged_or_reordered_frame_is_refused(monkeypatch, damage):
    monkeypatch.setattr(encryption, "_SEGMENT", 64)
    first, second = linked()
    frames = [bytes(first.seal(memoryview(bytes(100)))) for _ in range(2)]
    with pytest.raises(ProtocolError, match="from first was altered"):
        second.unseal(*damage(*frames))


def test_one_reader_of_a_broadcast_cannot_forge_it_for_another():
    (first, second), broadcast = linked(), Broadcast(memoryview(b"the model"))
    key, _, tags = first.share(broadcast, b"*")
    forged = Broadcast(memoryview(b"a forgery"))
    forged.key = broadcast.key
    with pytest.raises(ProtocolError, match="from first was altered"):
        second.read_shared([key, forged.frame, tags], b"*")


def test_no_keystream_is_used_twice():
    first, second = linked()
    frames = [bytes(end.seal(memoryview(bytes(32))))[:32] for end in (first, first, second)]
    assert len({*frames, bytes(32)}) == 4


def test_arrays_of_any_layout_survive_a_message():
    arrays = {
        "big-endian": np.array([1.5, -2], ">f4"),
        "strided": np.arange(12).reshape(3, 4).T[::2],
        "scalar": np.array(True),
        "empty": np.empty((0, 3), np.float16),
    }
    header, decoded = message.decode(*message.encode({"é": [1]}, arrays))
    assert header == {"é": [1]}
    assert list(decoded) == list(arrays)
    assert all(np.array_equal(decoded[name], arrays[name]) for name in arrays)


@pytest.mark.parametrize(
    "header",
    [
        b"\xff\xfe",
        b"[" * 100_000,
        b'["send", {}]',
        b'["send", {}, [["a", [1], "object"]]]',
        b'["send", {}, [["a", [-1], "uint8"]]]',
        b'["send", {}, [["a", [1000000000000], "float64"]]]',
        b'["send", {}, 7]',
        b'["send", 7, [["a", [8], "uint8"]]]',
        b'["send", {}, [[["a"], [8], "uint8"]]]',
        b'["send", {}, [["a", [0], "uint8"], ["a", [8], "uint8"]]]',
    ],
    ids=lambda header: repr(header[:50]),
)
def test_a_malformed_message_is_refused(header):
    with pytest.raises(ProtocolError):
        message.decode(header, bytes(8))


def test_large_crossing_messages_do_not_deadlock_blocking_channels(over_pipes, rng):
    a = rng.uniform(-1, 1, 10**6)

    def program(mpc):
        x = mpc.input(a, owner=0, bound=1)
        return (x * x).reveal()

    first, second, dealer = over_pipes(3, lambda links: run_over(program, links, timeout=30))
    assert np.abs(first.result() - a * a).max() < 2e-6
    assert np.array_equal(first.result(), second.result())
    assert dealer.result() is None


def test_clients_can_share_over_the_applications_channels(over_pipes):
    plan = MeanPlan(bound=4, clients=4)

    def client(client):
        for number in client.numbers:
            client[number].share(np.full(100_000, number), plan)

    def play(links):
        return run_federation(lambda s: s.mean(plan), client, clients=4, comm=links, timeout=30)

    assert over_pipes(5, play)[0].result().value == pytest.approx(1.5, abs=1e-6)


def test_an_upload_is_never_taken_for_another_clients(over_pipes):
    plan = MeanPlan(bound=4, clients=4)

    def play(links):
        return run_federation(
            lambda server: server.mean(plan, [1, 2, 3]),
            lambda client: [one.share(one.number, plan) for one in client],
            clients=4, comm=links, timeout=30,
        )  # fmt: skip

    assert "client 0 spoke in client 1's turn" in str(over_pipes(4, play)[0].exception())


def test_an_idle_dealer_outlasts_its_deadline_while_the_servers_take_messages(over_pipes):
    def server(server):
        return [server.receive(0).header["n"] for _ in range(25)]

    def client(client):
        for n in range(25):
            time.sleep(0.1)
            client.send({"n": n})

    def play(links):
        return run_federation(server, client, clients=1, comm=links, timeout=0.8)

    assert [rank.result() for rank in over_pipes(4, play)] == [list(range(25))] * 2 + [None] * 2


def test_other_parties_learn_the_kind_of_an_error_and_not_its_details(over_pipes):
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


def test_parties_that_hold_different_settings_name_the_first_difference(over_pipes):
    def play(links):
        terms = (
            f"method = 'fedavg'\nrounds = {61 if links.rank == 2 else 60}\nseed = {links.rank // 2}"
        )
        return run_federation(id, id, clients=0, comm=links, timeout=30, agreement=terms)

    first, _, dealer = (str(party.exception()) for party in over_pipes(3, play))
    assert "the dealer (rank 2) has 'rounds = 61', where this party has 'rounds = 60'" in first
    assert "server 0 (rank 0) has 'rounds = 60', where this party" in dealer
