"""A client rank: load its clients' records, then run the servers' tasks until told to stop."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch

from secfl.aggregation import AGGREGATIONS, Aggregation, send_model
from secfl.learning.architectures import build_learners
from secfl.learning.learner import Learner
from secfl.parties import Client
from secfl.protocols import MeanPlan
from secfl.settings import Config
from secfl.tasks import unpack

_LARGEST = float(np.finfo(np.float32).max)


def work(client: Client, config: Config, out: Path | None) -> None:
    torch.set_num_threads(1)
    aggregation = AGGREGATIONS[config.aggregation]
    message = client.receive()  # our turn to read the data: see `secfl.enrolment.enrol`
    learners = build_learners(config, client.numbers, out)
    while "stop" not in (request := message.header):
        call = unpack(request, message.arrays)
        for number in sorted(learners.keys() & request["members"]):
            learner = learners[number]
            result = call(learner)
            learner.folder.save(learner)
            _reply(client[number], aggregation, learner, request, result)
        message = client.receive()
    for learner in learners.values():
        learner.folder.clear()


def _reply(
    client: Client, aggregation: Aggregation, learner: Learner, request: dict[str, Any], result: Any
) -> None:
    """Send a task's result in the form that the servers' `Federation` is waiting for."""
    round = request["round"]
    match request["reply"]:
        case "done":
            client.send({}, to=aggregation.servers, round=round)
        case "answer" if isinstance(result, dict):
            client.send({}, result, to=aggregation.servers, round=round)
        case "answer":
            client.send({"answer": result}, to=aggregation.servers, round=round)
        case "upload":
            send_model(client, result, _LARGEST, round)
        case "mean":
            plan = MeanPlan(**request["plan"])
            values = learner.guard.admit(request["allowance"], result, plan)
            weight = len(learner.labels) if request["weighted"] else 1
            aggregation.send_values(client, values, plan, weight, round)
        case "test":  # the one thing computed from records that is outside ε
            counts = {"counts": np.array([result], dtype=np.float64)}
            aggregation.send_values(client, counts, MeanPlan(**request["plan"]), 1, round)
        case "row":
            if not np.isfinite(result).all():
                logging.warning("Client %d's vector is not finite: it sends zeros.", learner.number)
                result = np.zeros_like(result)
            aggregation.send_row(client, result, round)
