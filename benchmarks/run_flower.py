"""Times Flower's own SecAgg+ workflow and client mod, joined in one process with no transport.

Flower's simulation engine is not used, since it starts Ray, which contacts other hosts.
"""

import copy
import logging
import os
import statistics
import time
from types import SimpleNamespace

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

import numpy as np
import workloads
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.common.serde import recorddict_to_proto
from flwr.compat.common import recorddict_compat as compat
from flwr.server import LegacyContext
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.supercore.task_identity import TaskIdentity

WEIGHT = 1000  # Flower's most precise: its default largest weight
SHARES, THRESHOLD = 3, 2  # its fastest setting: two neighbours


def context(node):
    return Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})


class Grid:
    """Calls each client in place. What a transport would do is timed apart, and left out."""

    def __init__(self, updates):
        results = [
            FitRes(Status(Code.OK, ""), ndarrays_to_parameters([u]), WEIGHT, {}) for u in updates
        ]
        self.fits = {n: compat.fitres_to_recorddict(r, False) for n, r in enumerate(results, 1)}
        self.contexts = {node: context(node) for node in self.fits}
        self.uploaded = self.transport_time = 0

    def send_and_receive(self, messages, timeout=None):
        entered, client_time, replies = time.process_time(), 0, []
        for message in map(copy.deepcopy, messages):
            node = message.metadata.dst_node_id
            start = time.process_time()
            replies.append(secaggplus_mod(message, self.contexts[node], self.fit))
            client_time += time.process_time() - start
            self.uploaded += len(recorddict_to_proto(replies[-1].content).SerializeToString())
        self.transport_time += time.process_time() - entered - client_time
        return replies

    def fit(self, message, context):
        return Message(self.fits[context.node_id], reply_to=message)


def one_round(updates):
    grid = Grid(updates)
    proxies = [SimpleNamespace(node_id=node) for node in grid.fits]
    manager = SimpleNamespace(num_available=lambda: len(proxies), sample=lambda **_: proxies)
    server = LegacyContext(context(0), strategy=FedAvg(), client_manager=manager)
    server.state.config_records[MAIN_CONFIGS_RECORD] = ConfigRecord({Key.CURRENT_ROUND: 1})
    zeros = ndarrays_to_parameters([np.zeros_like(updates[0])])
    server.state.array_records[MAIN_PARAMS_RECORD] = compat.parameters_to_arrayrecord(zeros, True)
    start = time.process_time()
    SecAggPlusWorkflow(SHARES, THRESHOLD)(grid, server)
    ms = (time.process_time() - start - grid.transport_time) * 1e3
    model = server.state.array_records[MAIN_PARAMS_RECORD]
    (mean,) = parameters_to_ndarrays(compat.arrayrecord_to_parameters(model, True))
    return ms, mean, grid.uploaded


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1
    updates = workloads.updates()
    times, means, uploads = zip(*(one_round(updates) for _ in range(6)), strict=True)
    ms, exact = statistics.median(times[1:]), updates.mean(0, float)
    workloads.report("processor time", ms, means[0], exact, uploaded=uploads[0])
