"""A client rank: load its clients' records, then run the servers' tasks until told to stop."""

import logging
from typing import Any

import numpy as np
import torch

from secfl.aggregation import AGGREGATIONS, Aggregation
from secfl.data.partition import load_holdings
from secfl.enrolment import introduce
from secfl.learning.architectures import build_network
from secfl.learning.learner import Learner
from secfl.parties import Client
from secfl.protocols import MeanPlan
from secfl.settings import Config
from secfl.tasks import unpack


def work(client: Client, config: Config) -> None:
    torch.set_num_threads(1)
    aggregation = AGGREGATIONS[config.aggregation]
    client.receive()  # our turn to read the data: see `secfl.experiment.enrol`
    holdings, schema = load_holdings(config.data, config.seed, client.numbers)
    networks = {
        name: build_network(name, config, schema, client.numbers[0])
        for name in sorted({config.model.of(number) for number in client.numbers})
    }
    learners = {
        n: Learner(n, holdings.pop(n), schema, networks[config.model.of(n)], config)
        for n in client.numbers
    }
    for number, learner in learners.items():
        client[number].send(introduce(learner, schema), to=aggregation.servers)

    while "stop" not in (message := client.receive()).header:
        if "enrol" in message.header:  # the first rank is called again if it hosts other clients
            continue
        call = unpack(message.header, message.arrays)
        for number in sorted(learners.keys() & message.header["members"]):
            learner = learners[number]
            _reply(client[number], aggregation, learner, message.header, call(learner))


def _reply(
    client: Client, aggregation: Aggregation, learner: Learner, request: dict[str, Any], result: Any
) -> None:
    """Send a task's result in the form that the servers' `Federation` is waiting for."""
    match request["reply"]:
        case "answer" if isinstance(result, dict):
            client.send({}, result, to=aggregation.servers)
        case "answer":
            client.send({"answer": result}, to=aggregation.servers)
        case "upload":
            client.send({}, result, to=[0])
        case "mean":
            plan = MeanPlan(**request["plan"])
            values = learner.guard.admit(request["allowance"], result, plan)
            weight = len(learner.labels) if request["by_records"] else 1
            aggregation.send_values(client, values, plan, weight)
        case "test":  # the one thing computed from records that is outside ε
            counts = {"counts": np.array([result], dtype=np.float64)}
            aggregation.send_values(client, counts, MeanPlan(**request["plan"]), 1)
        case "row":
            if not np.isfinite(result).all():
                logging.warning("Client %d's vector is not finite: it sends zeros.", learner.number)
                result = np.zeros_like(result)
            aggregation.send_row(client, result)
