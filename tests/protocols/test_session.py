import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from secfl.protocols import (
    FixedPoint,
    Opening,
    PeerError,
    ProtocolError,
    RangeError,
    Session,
    reconstruct,
    share,
    simulate,
    simulation,
    two_means,
)


def unseen_product(x, party):
    """One server alone uses up some of the dealer's randomness, in a step that sends nothing."""
    bits = (x < 0.5).masked()
    if party == 0:
        bits * bits
    return (x * x).reveal()


@pytest.fixture
def traffic(monkeypatch):
    """What each server sends to the other."""
    sent, send = ([], []), simulation._Pipe.send

    def recording(pipe, message):
        sent[1 - pipe._peer].append(bytes(message))
        send(pipe, message)

    monkeypatch.setattr(simulation._Pipe, "send", recording)
    return sent


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e15, 1.0000001, -777.25])
def test_a_bad_input_stops_both_servers_and_tells_the_other_nothing(traffic, bad):
    errors = {}

    def program(mpc):
        with pytest.raises(RangeError) as raised:
            mpc.input([0.5, bad] if mpc.party == 1 else None, owner=1, bound=1.0)
        errors[mpc.party] = str(raised.value)

    simulate(program)
    assert errors[0] == "server 1 refused its own input, and shows why"
    assert "777" not in errors[1]
    assert traffic[1][1][:-8].rstrip(b"\0") == b"null"


def test_simulate_raises_the_owners_account_of_a_bad_input():
    with pytest.raises(RangeError, match="outside its declared bound"):
        simulate(lambda mpc: mpc.input(2.0, owner=1, bound=1.0))
    with pytest.raises(RangeError, match="has a fraction"):
        simulate(lambda mpc: mpc.input(0.5, owner=1, bound=1, integer=True))


@pytest.mark.parametrize("bound", [0, -1, np.nan, np.inf, (2, 1), (1, 2, 3), 1e15])
def test_a_bad_bound_is_refused(bound):
    with pytest.raises(RangeError, match="bound"):
        simulate(lambda mpc: mpc.input(0.0, owner=0, bound=bound))


def test_integer_and_float_inputs_cause_the_same_messages(traffic):
    def run(values):
        result = simulate(lambda mpc: (mpc.input(values, owner=1, bound=4) ** 2).reveal())
        shape = [[(len(m), m[-8:]) for m in messages] for messages in traffic], traffic[1][1]
        for messages in traffic:
            messages.clear()
        return result.tolist(), shape

    assert run(np.array([1, 3])) == run(np.array([1.0, 3.0]))


def test_a_value_revealed_to_one_server_is_not_sent_to_the_other(traffic):
    seen = {}

    def program(mpc):
        seen[mpc.party] = mpc.input([0.25] * 100, owner=0, bound=1).reveal(to=1)

    simulate(program)
    assert seen[0] is None
    assert seen[1].tolist() == [0.25] * 100
    assert max(map(len, traffic[1])) < 100


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        (lambda x, p: x[: 2 + p].reveal(), r"reveal of shape \(2,\), and server 1 at .* \(3,\)"),
        (lambda x, p: x * x if p else x < x, "server 0 is at less .* server 1 at multiply"),
        (lambda x, p: p and x.reveal(), "server 0 is at the end of its program.* reveal"),
        (lambda x, p: p or x.reveal(), "server 0 is at reveal.* the end of its program"),
        (lambda x, p: x.reveal(to=p), "to 0, and server 1 at .* to 1"),
        (lambda x, p: (x + p).reveal(), "different values, bounds or public operands"),
        (lambda x, p: x[p].reveal(), "different values"),
        (lambda x, p: (x - np.eye(4)[p]).reveal(), "different values"),
        (lambda x, p: x.reshape(2, 2).sum(p).reveal(), "different values"),
        (lambda x, p: unseen_product(x, p), "different values"),
        (lambda x, p: x.assume_range(0, 0.5 + p).reveal(), "different values"),
    ],
)
def test_servers_that_run_different_programs_say_where_they_parted(step, complaint):
    with pytest.raises(ProtocolError, match=complaint):
        simulate(lambda mpc: step(mpc.input(np.zeros(4), owner=0, bound=1), mpc.party), timeout=10)


def test_servers_that_disagree_on_precision_or_a_bound_say_so():
    with pytest.raises(ProtocolError, match=r"within \(-1, 1\).*within \(-2, 2\)"):
        simulate(lambda mpc: mpc.input(0, owner=0, bound=1 + mpc.party))

    def differing(party, peer, dealer, codec, block):
        return Session(party, peer, dealer, FixedPoint(64, 16 + party), block)

    with pytest.raises(ProtocolError, match=r"fraction_bits=16.*fraction_bits=17"):
        simulate(lambda mpc: None, session=differing)


@pytest.mark.parametrize("party", [0, 1])
def test_an_error_on_either_server_is_raised_at_once(party):
    start = time.monotonic()
    with pytest.raises(ZeroDivisionError):
        simulate(lambda mpc: 1 / (mpc.party - party))
    assert time.monotonic() - start < 5


def test_a_silent_server_is_named_after_the_deadline():
    release = threading.Event()
    with pytest.raises(PeerError, match=r"server 1 sent nothing for 0\.1 s"):
        simulate(lambda mpc: mpc.party and release.wait(30), timeout=0.1)
    release.set()


@pytest.mark.parametrize("codec", [FixedPoint(), FixedPoint(24, 8)])
def test_raw_shares_go_in_and_come_out(codec):
    shares, out = share(codec.encode([1.5, -2.0])), {}

    def program(mpc):
        x = mpc.from_share(shares[mpc.party], bound=2)
        out[mpc.party] = (x * x - x).share

    simulate(program, codec=codec)
    assert codec.decode(reconstruct(out[0], out[1])).tolist() == [0.75, 6.0]


def test_a_share_of_another_width_is_refused():
    with pytest.raises(TypeError, match="64-bit"):
        simulate(lambda mpc: mpc.from_share(np.zeros(3, np.uint32), bound=1))


def test_sessions_in_one_process_do_not_interfere():
    def run(k):
        def program(mpc):
            x = mpc.input(np.full(20_000, k), owner=k % 2, bound=8)
            return [(x * x < 30).sum().reveal() + (x * x).max().reveal() for _ in range(3)]

        return simulate(program, codec=FixedPoint(64, 10 + k))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, [4, 5, 6, 7])) == [[20_016] * 3, [20_025] * 3, [36] * 3, [49] * 3]


def test_values_of_two_sessions_do_not_mix():
    earlier = simulate(lambda mpc: mpc.input(1, owner=0, bound=1))
    with pytest.raises(ValueError, match="different sessions"):
        simulate(lambda mpc: mpc.input(1, owner=0, bound=1) + earlier)
    with pytest.raises(ProtocolError, match="has ended"):
        earlier.reveal()


def test_a_small_program_loads_neither_torch_nor_mpi_nor_numba():
    program = """
import sys, secfl.parties
from secfl.protocols import simulate
simulate(lambda mpc: ((x := mpc.input([.1, .2], owner=0, bound=1)) @ x < x.norm()).reveal())
print(sorted({"torch", "mpi4py", "numba"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_session_counts_what_it_opens_in_the_clear_and_nothing_masked():
    def program(mpc):
        x = mpc.input(np.eye(4), owner=0, bound=1)
        for _ in range(3):
            (x.masked() @ x < x * x).sum(0).reveal(to=1)
        two_means(x, iterations=1)
        return mpc.openings

    assert simulate(program) == {
        Opening("reveal", (4,), to=1): 3,
        Opening("gram", (1,)): 1,
        Opening("labels", (4,)): 1,
    }
