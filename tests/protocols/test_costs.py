"""The meter counts what really moves. The audit compares the wire with each protocol's formula."""

import numpy as np
import pytest

from secfl.protocols import Cost, MeanPlan, aggregation, simulate, simulation


def test_opening_a_mean_costs_what_its_formula_says():
    plan = MeanPlan(bound=1, clients=1, quorum=1)
    upload = aggregation.mask_update(np.zeros(10_000), plan)

    def program(mpc):
        total = aggregation.RunningSum(upload.layout, plan)
        total.add_masked(upload.masked) if mpc.party else total.add_seed(upload.seed)
        mpc.core.begin("mean")
        total.open(mpc.core)
        return mpc.costs["mean"], aggregation.open_cost(mpc.core, upload.layout, plan)

    measured, declared = simulate(program, block=1024)
    assert measured == declared == Cost(1, 40_008, 40_008)


@pytest.mark.parametrize("to", [None, 0])
def test_an_opening_waits_once_for_every_twelve_messages(to):
    values = np.arange(25 * 256)

    def program(mpc):
        x = mpc.input(values, owner=1, bound=values.size, integer=True)
        return x.reveal(to), mpc.costs["reveal"].rounds

    found, rounds = simulate(program, block=64)
    assert np.array_equal(found, values)
    assert rounds == 3


def test_the_meter_counts_the_bytes_on_every_link(monkeypatch):
    between, dealt = [], []
    send, receive = simulation._Pipe.send, simulation._DealerCall.receive
    monkeypatch.setattr(simulation._Pipe, "send", lambda p, m: (between.append(len(m)), send(p, m)))
    monkeypatch.setattr(
        simulation._DealerCall, "receive", lambda d: dealt.append(receive(d)) or dealt[-1]
    )
    sessions = {}

    def program(mpc):
        x = mpc.input(np.zeros(64), owner=0, bound=1)
        for _ in range(7):  # enough to leave some of the pool unused
            (x * x < x @ x).reveal(to=0)
        sessions[mpc.party] = mpc

    simulate(program)
    cost = sessions[0].cost
    assert sessions[0].costs == sessions[1].costs
    assert {"input", "multiply", "matmul", "less", "reveal", "pool"} < set(sessions[0].costs)
    assert len(between) == 2 * cost.rounds
    assert sum(between) == cost.server0 + cost.server1 + 8 * len(between)
    assert 0 <= sum(map(len, dealt)) - cost.dealer < 8 * len(dealt)


@pytest.mark.parametrize(("bound", "most"), [(1, 64), (2**41, 100)])
def test_a_comparison_moves_few_bytes(bound, most):
    def program(mpc):
        x, y = (mpc.input(np.zeros(64_000), owner=k, bound=bound) for k in (0, 1))
        assert (x < y).shape == x.shape
        return mpc.costs["less"]

    assert 8 < simulate(program).bytes / 64_000 <= most
