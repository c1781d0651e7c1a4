"""Who counts when clients are late, gone or wrong. Each party is a thread, over pipes."""

import math
import threading
import time

import numpy as np
import pytest

from secfl.parties import message, run_federation
from secfl.parties.message import Envelope
from secfl.protocols import MeanPlan, QuorumError
from secfl.protocols.aggregation import mask_update

PLAN = MeanPlan(bound=100, clients=6)
SIZE = 5000


@pytest.fixture
def federation(over_pipes):
    """The servers' results, which must be the same."""

    def run(server, client, clients=6, hosts=6, timeout=30):
        def play(links):
            return run_federation(server, client, clients=clients, comm=links, timeout=timeout)

        first, second, *_ = over_pipes(3 + hosts, play)
        assert first.result() == second.result()
        return first.result()

    return run


def update(number):
    return {"w": np.full(SIZE, 2.0**number, np.float32)}


def outline(mean):
    """The clients, once the value is known to be exactly theirs."""
    exact = np.mean([2.0**number for number in mean.clients])
    assert mean.value["w"] == pytest.approx(np.full(SIZE, exact), abs=1e-5)
    return mean.clients, mean.left_out


def parts(number):
    upload = mask_update(update(number), PLAN)
    text = message.describe("share", {"plan": PLAN.terms}, upload.layout)
    return text, memoryview(upload.seed), upload.masked


def misbehave(client, how):
    text, seed, masked = parts(client.number)
    match how:
        case "reaches server 0 only":
            client._upload(1, text, {0: seed})
        case "reaches server 1 only":
            client._upload(1, text, {1: masked})
        case "another layout":
            client.share({"w": np.zeros(SIZE + 1, np.float32)}, PLAN, round=1)
        case "another layout at each server":
            client._upload(1, text.replace(b'"w"', b'"v"'), {0: seed})
            client._upload(1, text, {1: masked})
        case "the seed of one upload and the vector of another":
            client._upload(1, text, {0: seed})
            client._upload(1, text, {1: parts(client.number)[2]})
        case "another plan":
            client.share(update(0), MeanPlan(bound=99, clients=6), round=1)
        case "another call":
            client.send({}, update(0), round=1)
        case "a short seed":
            client._upload(1, text, {0: seed[:8], 1: masked})
        case "a short vector":
            client._upload(1, text, {0: seed, 1: masked[:-8]})
        case "less than it announced":
            for link, size, sent in zip(
                client._servers, (16, len(masked)), (seed, masked[:-8]), strict=True
            ):
                link.send(Envelope(client.number, 1, size, text).encode())
                link.send(sent)
        case "huge arrays":
            client._upload(1, text.replace(b"5000]", b"5000000000000]"), {0: seed, 1: masked})
        case "no JSON":
            client._upload(1, b"\xff", {0: seed, 1: masked})
        case "a stale round":
            client.share(update(0), PLAN, round=0)
        case "abstains":
            client.abstain(round=1)


@pytest.mark.parametrize("hosts", [2, 6])
@pytest.mark.parametrize(
    "how",
    [
        "reaches server 0 only",
        "reaches server 1 only",
        "another layout",
        "another layout at each server",
        "the seed of one upload and the vector of another",
        "another plan",
        "another call",
        "a short seed",
        "a short vector",
        "less than it announced",
        "huge arrays",
        "no JSON",
        "a stale round",
        "abstains",
    ],
)
def test_both_servers_leave_out_a_faulty_client_and_the_next_round_has_it(federation, how, hosts):
    """The faulty one speaks first, and the second round's uploads come before they are wanted."""
    has_spoken = threading.Event()

    def server(server):
        return [outline(server.mean(PLAN, round=round, deadline=20)) for round in (1, 2)]

    def client(client):
        for round in (1, 2):
            for one in client:
                if (round, one.number) == (1, 0):
                    misbehave(one, how)
                    has_spoken.set()
                else:
                    has_spoken.wait()
                    one.share(update(one.number), PLAN, round=round)

    everyone = tuple(range(6))
    assert federation(server, client, hosts=hosts) == [(everyone[1:], (0,)), (everyone, ())]


def test_a_late_client_is_left_out_until_its_stale_answer_has_come(federation):
    is_missed = threading.Barrier(3)

    def server(server):
        story = [outline(server.mean(PLAN, round=1, deadline=0.5)), server.available(), server.late]
        with pytest.raises(ValueError, match="round 1 is not new"):
            server.mean(PLAN, round=1, deadline=1)
        is_missed.wait()
        while len(server.available()) < 6:
            time.sleep(0.01)
        server.send(None, {})
        return [*story, outline(server.mean(PLAN, round=2, deadline=math.inf))]

    def client(client):
        if client.number == 4:
            is_missed.wait()
        client.share(update(client.number), PLAN, round=1)
        client.receive()
        client.share(update(client.number), PLAN, round=2)

    timely = (0, 1, 2, 3, 5)
    assert federation(server, client) == [(timely, (4,)), timely, {4}, (tuple(range(6)), ())]


def test_a_client_that_fails_or_poses_as_another_is_gone_and_is_not_waited_for(federation):
    def server(server):
        mean = outline(server.mean(PLAN, round=1, deadline=math.inf))
        while len(server.gone) < 2:
            server.available(both=False)
        before = server.downloaded
        server.send([0, 1], {}, update(0))
        assert server.downloaded == before
        server.send(None, {}, update(0))
        assert server.downloaded - before == pytest.approx((1 - server.party) * 16 * SIZE, rel=0.01)
        return mean, server.gone

    def client(client):
        if client.number == 0:
            raise KeyError("a secret")
        if client.number == 1:
            client.numbers = (2,)
            client.share(update(0), PLAN, round=1)
            raise SystemExit
        client.share(update(client.number), PLAN, round=1)
        assert client.receive().arrays["w"].sum() == SIZE

    mean, gone = federation(server, client)
    assert mean == ((2, 3, 4, 5), (0, 1))
    assert gone == {
        0: "client 0 (rank 3) stopped with KeyError",
        1: "client 1 (rank 4) posed as client 2",
    }


def test_below_the_quorum_nothing_is_opened_and_the_session_goes_on(federation):
    def server(server):
        with pytest.raises(QuorumError, match="only 2 clients"):
            server.mean(PLAN, round=1, deadline=20)
        assert not server.mpc.openings
        return outline(server.mean(PLAN, round=2, deadline=20))

    def client(client):
        if client.number < 2:
            client.share(update(0), PLAN, round=1)
        client.share(update(client.number), PLAN, round=2)

    assert federation(server, client) == (tuple(range(6)), ())


def test_rows_and_messages_are_those_that_both_servers_got_alike(federation):
    def server(server):
        rows, present = server.gather_present(bound=9, round=1, deadline=20)
        nobody = server.gather_present(round=2, deadline=20)
        heard = server.collect(round=3, deadline=20)
        return rows.reveal().tolist(), present, nobody, {c: m.arrays["n"] for c, m in heard.items()}

    def client(client):
        for one in client:
            n = one.number
            one.share_row([n] * (3 if n == 0 else 2), bound=8 if n == 3 else 9, round=1)
        for one in client:
            for server in (0, 1):
                n = one.number
                one.send({}, {"n": n + server * (n == 2)}, to=[server], round=3)

    rows = [[1, 1], [2, 2], [4, 4], [5, 5]]
    heard = {n: n for n in (0, 1, 3, 4, 5)}
    assert federation(server, client, hosts=2) == (rows, (1, 2, 4, 5), (None, ()), heard)


def test_those_not_waited_for_are_late_and_their_answers_never_count_later(federation):
    def server(server):
        if server.party == 0:
            first, _ = next(server.arrivals(round=1, deadline=math.inf))
            assert server.late == set(range(6)) - {first}
            heard = server.collect(round=2, deadline=math.inf, both=False)
            assert [answer.header["round"] for answer in heard.values()] == [2] * 6
            assert not server.late

    def client(client):
        for round in (1, 2):
            client.send({"round": round}, update(round), to=[0], round=round)

    federation(server, client)


def test_asking_who_is_available_never_drops_arrivals_in_silence(federation):
    def server(server):
        if server.party == 0:
            arrivals = server.arrivals(round=1, deadline=20)
            next(arrivals)
            server.available(both=False)
            with pytest.raises(ValueError, match="after arrivals"):
                next(arrivals)

    federation(server, lambda client: client.send({}, to=[0], round=1))


def test_an_upload_over_the_servers_limit_ends_only_that_clients_link(federation):
    def server(server):
        server.limit_uploads(8 * SIZE)
        heard = server.collect(round=1, deadline=20)
        return list(heard), "announced 40,008 bytes" in server.gone[0]

    def client(client):
        client.send({}, {"x": np.zeros(SIZE + (client.number == 0))}, round=1)
        if client.number == 0:
            raise SystemExit

    assert federation(server, client) == ([1, 2, 3, 4, 5], True)


def test_nobody_times_out_while_the_servers_wait_for_a_long_deadline(over_pipes):
    def server(server):
        mean = outline(server.mean(PLAN, round=1, deadline=1.5))
        server.send(None, {})
        return mean

    def client(client):
        if client.number:
            client.share(update(client.number), PLAN, round=1)
        client.receive()

    def play(links):
        return run_federation(server, client, clients=4, comm=links, timeout=0.5)

    assert [party.result() for party in over_pipes(7, play)] == [((1, 2, 3), (0,))] * 2 + [None] * 5
