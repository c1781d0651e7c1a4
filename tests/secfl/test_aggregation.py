"""Secure and plain aggregation keep one contract. This file is also the program on the ranks."""

import json
import sys

import numpy as np
import pytest

from secfl.aggregation import AGGREGATIONS
from secfl.parties import run_federation
from secfl.protocols import MeanPlan

MEMBERS = tuple(range(5))
VALUES = [0.5, np.nan, 9.0, -1000.5, 1000.0]
WEIGHTS = [1, 2, 3, 4, 6]
EXACT = MeanPlan(bound=1000, clients=5, max_weight=6)
NOISY = MeanPlan(bound=1, clients=5, noise=0.05)
SIZE = 100_000


def server_side(server, aggregation):
    if server.party in aggregation.servers:
        mean = aggregation.mean(server, EXACT, MEMBERS)
        noises = [aggregation.mean(server, NOISY, MEMBERS).values["w"] for _ in range(2)]
        if server.party == 0:
            deviation, correlation = float(noises[0].std()), np.corrcoef(noises)[0, 1]
            print(json.dumps([mean.values["w"].item(), mean.left_out, deviation, correlation]))


def client_side(client, aggregation):
    for number in client.numbers:
        aggregation.send_values(
            client[number], {"w": np.array([VALUES[number]])}, EXACT, WEIGHTS[number]
        )
    for number in 2 * client.numbers:
        aggregation.send_values(client[number], {"w": np.zeros(SIZE, np.float32)}, NOISY, 1)


@pytest.fixture(scope="module", params=AGGREGATIONS)
def opened(request, mpirun):
    job = mpirun(5, __file__, request.param)
    assert job.returncode == 0, job.stderr
    return json.loads(job.stdout)


def test_nan_and_values_beyond_the_bound_are_left_out_and_not_clipped(opened):
    mean, left_out, _, _ = opened
    assert left_out == [1, 3]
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
