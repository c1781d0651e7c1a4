"""A client rank: load its clients' records, then run the servers' tasks until told to stop."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from secfl.config.settings import Config
from secfl.errors import BudgetError
from secfl.federation.aggregation import AGGREGATIONS, Aggregation, send_model
from secfl.federation.openings import in_the_clear
from secfl.learning.architectures import build_learners
from secfl.learning.learner import Learner
from secfl.methods import find_method
from secfl.parties import Client
from secfl.protocols import MeanPlan
from secfl.tasks import unpack

_LARGEST = float(np.finfo(np.float32).max)


def work(client: Client, config: Config, out: Path | None) -> None:
    torch.set_num_threads(1)
    aggregation = AGGREGATIONS[config.aggregation]
    message = client.receive()  # our turn to read the data: see `secfl.run.enrolment.enrol`
    learners = build_learners(config, client.numbers, out)
    allowed = in_the_clear(config)
    while "stop" not in (request := message.header):
        call = unpack(request, message.arrays)
        for number in sorted(learners.keys() & request["members"]):
            learner = learners[number]
            _check_request(learner, call)
            result = call(learner)
            _check_reply(allowed, request["reply"], call, result)
            learner.folder.save(learner)
            _reply(client[number], aggregation, learner, request, result)
        message = client.receive()
    for learner in learners.values():
        learner.folder.clear()


def _check_request(learner: Learner, call: partial[Any]) -> None:
    module, own = call.func.__module__, find_method(learner.config.method).__name__
    if module.startswith("secfl.methods.") and module != own:
        raise BudgetError(f"The servers asked for a step of {module}, which is not this run's.")
    if not learner.folder.is_open and call.func.__name__ not in ("introduce", "open_folder"):
        raise BudgetError("The servers asked for work before the client's ledger was open.")


def _check_reply(
    allowed: set[tuple[str, str]], reply: str, call: partial[Any], result: Any
) -> None:
    """Only a secure sum passes the guard, so all else must have been declared."""
    name = call.func.__name__
    if reply not in ("mean", "done") and result is not None and (reply, name) not in allowed:
        raise BudgetError(f"The method's plan does not declare the {reply} of {name}: not sent.")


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
            config = learner.config  # under privacy, nothing in the records may leave a client out
            bound = _LARGEST if config.privacy.is_on else config.training.bound
            send_model(client, result, bound, round)
        case "mean":
            plan = MeanPlan(**request["plan"])
            values = learner.guard.admit(request["allowance"], result, plan)
            weight = len(learner.labels) if request["weighted"] else 1
            aggregation.send_values(client, values, plan, weight, round)
        case "test":  # the one thing computed from records that is outside ε
            counts = {"counts": np.array(result, dtype=np.float64)}
            aggregation.send_values(client, counts, MeanPlan(**request["plan"]), 1, round)
        case "row":
            if not np.isfinite(result).all():
                warning = "Client %d's vector is not finite: it sends zeros."
                logging.getLogger("secfl").warning(warning, learner.number)
                result = np.zeros_like(result)
            aggregation.send_row(client, result, round)
