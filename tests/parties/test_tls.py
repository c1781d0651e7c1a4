"""Jobs over mutual TLS on the loopback interface, with each party in a thread or a process."""

import math
import multiprocessing
import os
import signal
import socket
import ssl
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from secfl.parties import TlsLinks, make_keys, message, run_federation, run_over
from secfl.parties.keys import certificate_in, tls_context
from secfl.parties.message import Envelope
from secfl.parties.tls_roster import SetupError, role_of
from secfl.protocols import MeanPlan, PeerError, ProtocolError
from secfl.protocols.aggregation import mask_update

PLAN = MeanPlan(bound=1000, clients=10, resolution=1e-4)


@pytest.fixture
def site(tmp_path, free_ports):
    """Make keys and a roster for so many clients. It returns links by rank."""

    def make(clients, wait=20):
        roles = [role_of(rank) for rank in range(3 + clients)]
        addresses = [f"=127.0.0.1:{port}" for port in free_ports] + [""] * (1 + clients)
        entries = make_keys(map(str.__add__, roles, addresses), tmp_path)
        (tmp_path / "roster.toml").write_text("".join(entry.read_text() for entry in entries))
        return [
            TlsLinks(r, tmp_path / "roster.toml", tmp_path / f"{r}.key", wait=wait) for r in roles
        ]

    return make


@pytest.fixture
def start():
    with ThreadPoolExecutor(20) as pool:
        yield pool.submit


def update(number, size=1000):
    return np.full(size, 2.0**number, np.float32)


def average(server):
    mean = server.mean(PLAN, round=1, deadline=math.inf)
    assert np.abs(mean.value - np.mean([2.0**n for n in mean.clients])).max() <= mean.error
    return mean.clients, {c: why for c, why in server.gone.items() if "finished" not in why}


def contribute(client):
    client.share(update(client.number), PLAN, round=1)


def play(links, server=average, client=contribute, agreement="rounds = 1", timeout=30):
    clients = links.size - 3
    return run_federation(
        server, client, clients=clients, comm=links, timeout=timeout, agreement=agreement
    )


def call(address):
    """A plain connection to one of this test's servers, once it listens."""
    for _ in range(1000):
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:
            time.sleep(0.01)
    pytest.fail("the server never listened")


def test_a_program_with_large_crossing_messages_runs_whoever_starts_first(site, start, rng):
    a = rng.uniform(-1, 1, 10**6)

    def program(mpc):
        x = mpc.input(a, owner=0, bound=1)
        return (x * x).reveal()

    dealer, second, first = (
        start(run_over, program, links, block=1 << 20) for links in site(0)[::-1]
    )
    assert np.abs(first.result() - a * a).max() < 2e-6
    assert np.array_equal(first.result(), second.result())
    assert dealer.result() is None


def test_strangers_and_impostors_are_turned_away_and_the_real_parties_go_on(
    site, start, tmp_path, caplog
):
    links = site(3)
    servers = [start(play, party) for party in links[:2]]
    address, pinned = links[0].roster.addresses[0], links[0].roster.certificates[0]
    make_keys(["client0"], tmp_path / "other")
    with ExitStack() as stack:
        silent, noisy = (stack.enter_context(call(address)) for _ in range(2))
        noisy.sendall(b"GET / HTTP/1.1\r\n\r\n")

        old = tls_context(links[3].key, [pinned], listening=False)
        old.minimum_version = old.maximum_version = ssl.TLSVersion.TLSv1_2
        with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
            old.wrap_socket(call(address))

        def impostor(**changes):
            party = TlsLinks("client0", tmp_path / "roster.toml", links[3].key)
            vars(party).update(changes)
            return party

        with pytest.raises(ProtocolError, match="refused this party's certificate"):
            play(impostor(key=tmp_path / "other" / "client0.key"))
        for rank in (2, 4):
            with pytest.raises(
                ProtocolError, match="pins this party's certificate to another role"
            ):
                play(impostor(rank=rank))
        with pytest.raises(ProtocolError, match="pins this party's certificate to another role"):
            play(impostor(rank=1, listen=("127.0.0.1", 0)))
        with pytest.raises(
            ProtocolError, match="has 'rounds = 1', where this party has 'rounds = 2'"
        ):
            play(links[3], agreement="rounds = 2")

        others = [start(play, party) for party in links[2:]]
        assert [party.result() for party in servers + others] == [((0, 1, 2), {})] * 2 + [None] * 4
        assert silent.recv(1) == b""
    for warning in ("not the one that the roster pins", "posed as client1", "posed as server1"):
        assert warning in caplog.text


def test_a_party_refuses_a_server_that_shows_another_certificate(site, start):
    """Client 0 listens at server 0's address."""
    links = site(3, wait=0.5)
    links[0].key = links[3].key
    false_server = start(play, links[0])
    with pytest.raises(ProtocolError, match="its certificate is not the one that the roster pins"):
        play(links[4])
    assert "server 1 (rank 1) did not connect within 0.5 s" in str(false_server.exception())


def test_a_party_with_another_roster_is_told_whose_entry_differs(site, start, tmp_path):
    links = site(1, wait=0.5)
    server = start(play, links[0])
    make_keys(["client0"], tmp_path / "other")
    pins = (*links[2].roster.certificates[:3], certificate_in(tmp_path / "other" / "client0.key"))
    links[2].roster = replace(links[2].roster, certificates=pins)
    with pytest.raises(ProtocolError, match="has \"client0's certificate = "):
        play(links[2])
    assert isinstance(server.exception(), PeerError)


def test_a_client_that_never_connects_is_gone_after_the_wait(site, start):
    links = site(4, wait=1)
    first, second, *_ = [start(play, party) for party in links if party.rank != 4]
    assert (
        first.result() == second.result() == ((0, 2, 3), {1: "client 1 (rank 4) never connected"})
    )


def break_upload(client, how, size=1000):
    """Give server 0 a good seed, and server 1 something else than the vector."""
    upload = mask_update(update(0, size), PLAN)
    text, link = message.describe("share", {"plan": PLAN.terms}, upload.layout), client._servers[1]
    envelope = Envelope(client.number, 1, len(upload.masked), text)
    client._upload(1, text, {0: memoryview(upload.seed)})
    connection = link.wire.connection
    connection.setblocking(True)
    if how == "oversized envelope":
        return connection.sendall((1 << 30).to_bytes(8))
    if how == "announces too much":
        return link.send(envelope._replace(size=1 << 40).encode())
    if how == "poses as another":
        return link.send(envelope._replace(client=1).encode())
    link.send(envelope.encode())
    if how == "oversized payload":
        return connection.sendall((1 << 30).to_bytes(8))
    if how == "feigns progress":
        return link.beat()
    connection.sendall(len(upload.masked).to_bytes(8) + upload.masked[: len(upload.masked) // 2])
    if how == "altered":  # a record that TLS did not seal
        os.write(connection.fileno(), b"\x17\x03\x03\x00\x40" + bytes(64))
    if how == "truncated":
        socket.socket.shutdown(connection, socket.SHUT_WR)
    return None


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ("oversized envelope", "sent a frame of 1,073,741,824 bytes"),
        ("oversized payload", "sent a frame of 1,073,741,824 bytes"),
        ("announces too much", "announced 1,099,511,627,776 bytes"),
        ("poses as another", "posed as client 1"),
        ("feigns progress", "sent a frame that is not a message"),
        ("altered", "bad record mac"),
        ("truncated", "hung up in mid-frame"),
    ],
)
def test_a_bad_frame_is_refused_in_little_memory_and_the_others_go_on(site, start, how, reason):
    def client(client):
        if client.number:
            return contribute(client)
        break_upload(client, how)
        raise SystemExit

    def server(server):
        return average(server), tracemalloc.get_traced_memory()[1]

    links = site(4)
    tracemalloc.start()
    try:
        parties = [start(play, party, server, client) for party in links]
        (first, _), (second, peak) = (party.result() for party in parties[:2])
    finally:
        tracemalloc.stop()
    assert first[0] == second[0] == (1, 2, 3)
    assert reason in second[1][0]
    assert peak < 200e6  # nearly all of which is `keep_freed_memory`, which touches none of it
    assert [party.result() for party in parties[4:]] == [None] * 3


def test_clients_on_thin_links_do_not_make_the_others_miss_the_deadline(site, start):
    asked, is_over = threading.Barrier(7), threading.Event()

    def trickle(client):
        """Often enough that the upload never counts as stalled."""
        upload, link = mask_update(update(0, 10**6), PLAN), client._servers[1]
        text = message.describe("share", {"plan": PLAN.terms}, upload.layout)
        client._upload(1, text, {0: memoryview(upload.seed)})
        link.send(Envelope(client.number, 1, len(upload.masked), text).encode())
        link.wire.connection.setblocking(True)
        link.wire.connection.sendall(len(upload.masked).to_bytes(8))
        asked.wait()
        while not is_over.wait(0.1):
            link.wire.connection.sendall(bytes(1 << 16))
        raise SystemExit

    def client(client):
        if client.number < 4:
            trickle(client)
        asked.wait()
        time.sleep(0.2)
        client.share(update(client.number, 10**6), PLAN, round=1)

    def server(server):
        try:
            return server.mean(PLAN, round=1, deadline=2.5).clients
        finally:
            is_over.set()

    parties = [start(play, party, server, client) for party in site(7)]
    assert parties[0].result() == parties[1].result() == (4, 5, 6)


def test_three_of_ten_clients_killed_in_mid_round_leave_the_exact_mean_of_the_rest(site, start):
    size, killed = 500_000, (1, 4, 8)

    def client(client):
        client.receive()
        if client.number not in killed:
            return client.share(update(client.number, size), PLAN, round=1)
        if client.number != 1:
            break_upload(client, "half" if client.number == 4 else "half, then stalls", size)
        time.sleep(0.3 * (client.number == 8))
        return os.kill(os.getpid(), signal.SIGKILL)

    def server(server):
        server.send(None, {})
        return average(server)

    links, fork = site(10), multiprocessing.get_context("fork")
    processes = [fork.Process(target=play, args=(party, server, client)) for party in links[2:]]
    for process in processes:
        process.start()
    first, second = (party.result() for party in [start(play, one, server) for one in links[:2]])
    assert first[0] == second[0] == (0, 2, 3, 5, 6, 7, 9)
    assert tuple(sorted(second[1])) == killed
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes[1:]] == [
        -9 * (n in killed) for n in range(10)
    ]


def test_a_slow_client_ends_normally_after_the_servers_have_left(site, start, monkeypatch):
    monkeypatch.setattr("secfl.parties.inbox._GRACE", 0.1)
    size = 2_000_000

    def server(server):
        mean = server.mean(PLAN, round=1, deadline=1)
        server.send(None, {"stop": True})
        return mean.clients

    def client(client):
        if client.number == 0:
            first.result(), second.result()
        client.share(update(client.number, 10 if client.number else size), PLAN, round=1)
        return client.receive().header

    links = site(4)
    first, second = (start(play, party, server) for party in links[:2])
    _, *clients = [start(play, party, server, client) for party in links[2:]]
    assert first.result() == (1, 2, 3)
    assert [client.result() for client in clients] == [{"stop": True}] * 4


@pytest.mark.parametrize("failing", [0, 1])
def test_a_servers_error_ends_every_party_promptly(site, start, failing):
    def server(server):
        if server.party == failing:
            raise KeyError("a secret")
        return server.collect(round=1, deadline=math.inf, both=False)

    began = time.monotonic()
    parties = [start(play, party, server, lambda client: client.receive()) for party in site(2)]
    errors = [party.exception() for party in parties]
    assert time.monotonic() - began < 10
    assert isinstance(errors.pop(failing), KeyError)
    assert all(isinstance(error, PeerError) and "secret" not in str(error) for error in errors)


def test_a_key_is_private_and_is_never_overwritten(tmp_path):
    make_keys(["dealer"], tmp_path)
    key = tmp_path / "dealer.key"
    before = key.read_bytes()
    assert key.stat().st_mode & 0o777 == 0o600
    assert b"PRIVATE" not in (tmp_path / "dealer.pub").read_bytes()
    with pytest.raises(SetupError, match="never overwritten"):
        make_keys(["client0", "Dealer"], tmp_path)
    assert (key.read_bytes(), len(list(tmp_path.iterdir()))) == (before, 2)
    key.chmod(0o640)
    with pytest.raises(SetupError, match="chmod 600"):
        certificate_in(key)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace("[client0]", "[client2]"), "client0 is missing"),
        (lambda text: text.replace("[dealer]", "[deeler]"), "'deeler' is not a role"),
        (lambda text: text.replace("[client1]", "[Client-0]"), "client0 has two entries"),
        (lambda text: text.replace("127.0.0.1:", "127.0.0.1/"), "is not an address"),
        (lambda text: text.replace("address", "adress"), "must have address and certificate"),
        (lambda text: text.replace('"MI', '"'), "certificate of server0 is damaged"),
        (lambda text: text + "[client2]" + text.rpartition("]")[2], "have the same certificate"),
        (lambda text: text + text, "is not valid TOML"),
        (lambda text: "a = " + "[" * 10_000, "is not valid TOML"),
        (lambda text: text + " " * 5_000_000, "larger than the limit"),
        (
            lambda text: text.replace("t0]", "t]").replace("t1]", "t0]").replace("t]", "t1]"),
            "is not the key that the roster",
        ),
    ],
)
def test_a_faulty_roster_is_refused_with_its_cause(site, tmp_path, change, cause):
    key, roster = site(2)[3].key, tmp_path / "roster.toml"
    roster.write_text(change(roster.read_text()))
    with pytest.raises(SetupError, match=cause):
        TlsLinks("client0", roster, key)
