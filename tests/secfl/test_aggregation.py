"""Secure and plain aggregation keep one contract. This file is also the program on the ranks."""

import json
import math
import sys

import numpy as np
import pytest

from secfl.federation.aggregation import AGGREGATIONS
from secfl.federation.calls import Call
from secfl.federation.means import Sum
from secfl.parties import run_federation
from secfl.protocols import MeanPlan

MEMBERS = tuple(range(5))
VALUES = [0.5, np.nan, 9.0, -1000.5, 1000.0]
WEIGHTS = [1, 2, 3, 4, 6]
EXACT = MeanPlan(bound=1000, clients=5, max_weight=6)
NOISY = MeanPlan(bound=1, clients=5, noise=0.05)
SIZE = 100_000


def server_side(server, aggregation):
    def mean(number, plan, weights=None):
        terms = Sum("test", None, MEMBERS, plan, weights)
        return aggregation.mean(server, Call(MEMBERS, number, math.inf), terms)

    if server.party in aggregation.servers:
        exact = mean(1, EXACT, WEIGHTS)
        noises = [mean(number, NOISY).values["w"] for number in (2, 3)]
        if server.party == 0:
            deviation, correlation = float(noises[0].std()), np.corrcoef(noises)[0, 1]
            print(json.dumps([exact.values["w"].item(), exact.clients, deviation, correlation]))


def client_side(client, aggregation):
    for one in client:
        values = {"w": np.array([VALUES[one.number]])}
        aggregation.send_values(one, values, EXACT, WEIGHTS[one.number], 1)
    for number in (2, 3):
        for one in client:
            aggregation.send_values(one, {"w": np.zeros(SIZE, np.float32)}, NOISY, 1, number)


@pytest.fixture(scope="module", params=AGGREGATIONS)
def opened(request, mpirun):
    job = mpirun(5, __file__, request.param)
    assert job.returncode == 0, job.stderr
    return json.loads(job.stdout)


def test_nan_and_values_beyond_the_bound_are_left_out_and_not_clipped(opened):
    mean, counted, _, _ = opened
    assert counted == [0, 2, 4]
    assert mean == pytest.approx((0.5 + 3 * 9 + 6 * 1000) / 10, abs=1e-6)


def test_the_mean_carries_two_servers_noise_drawn_afresh(opened):
    _, _, deviation, correlation = opened
    assert deviation == pytest.approx(np.sqrt(2) * 0.05 / 5, rel=5 / np.sqrt(2 * SIZE))
    assert abs(correlation) < 5 / np.sqrt(SIZE)


if __name__ == "__main__":
    chosen = AGGREGATIONS[sys.argv[1]]
    run_federation(
        lambda server: server_side(server, chosen),
        lambda client: client_side(client, chosen),
        clients=len(MEMBERS),
    )
