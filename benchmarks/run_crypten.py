"""Times CrypTen as two processes. Usage: run_crypten.py TTP|TFP headline|sweep

TTP is its dealer in a third process. With TFP, its default, one of the servers deals.
"""

import sys

import sweep_workloads
import torch
import workloads

from secfl.audit.crypten.compat import crypten


def shared(array):
    return crypten.cryptensor(torch.from_numpy(array), src=0)


def opened(result):
    """get_plain_text() is off by a whole unit for some negative numbers."""
    return result if torch.is_tensor(result) else result.reveal().double() / result.encoder.scale


def two_means(rows):
    first, second = rows[0], rows[-1]
    for _ in range(workloads.ITERATIONS):
        gap = first - second
        labels = (rows.matmul(gap) < gap.dot(first + second) / 2).get_plain_text().bool()
        first, second = rows[~labels].mean(0), rows[labels].mean(0)
    return labels


def secure_sum(updates):
    total = shared(updates[0])
    for update in updates[1:]:
        total += shared(update)
    return total.get_plain_text()


def measure(name, run, expected, calls=1, repeats=5):
    communicator = crypten.comm.get()
    result = opened(run()).numpy()
    ms = workloads.median_ms(run, communicator.barrier, calls, repeats)
    if communicator.get_rank() == 0:
        workloads.report(name, ms, result, expected)


def measure_operation(name, operation, run, repeats=5):
    inputs = operation.inputs()
    operands = [shared(array) for array in inputs]
    calls = workloads.calls_for(operation)
    measure(name, lambda: run(*operands), operation.run(*inputs), calls, repeats)


def headline():
    for name, operation in workloads.HEADLINE.items():
        measure_operation(
            name, operation, (lambda x, y: x.dot(y)) if "dot" in name else operation.run
        )
    updates = workloads.updates()
    measure("aggregation", lambda: secure_sum(updates), updates.sum(0, float))
    rows, groups = workloads.points()
    secret = shared(rows)
    measure("2-means", lambda: two_means(secret), groups)


def sweep():
    spelling = {
        "dot product": lambda x, y: x.dot(y),
        "abs": lambda x: x.abs(),
        "relu": lambda x: x.relu(),
        "clip": lambda x: x.hardtanh(-0.5, 0.5),
        "where": lambda x, y: crypten.where(x < y, x, y),
        "argmax": lambda x: x.argmax(one_hot=False),
        "sqrt": lambda x: x.sqrt(),
        "inverse sqrt": lambda x: x.inv_sqrt(),
        "reciprocal": lambda x: x.reciprocal(),
        "norm": lambda x: x.norm(),
        "concatenate": lambda x, y: crypten.cat([x, y]),
        "public product": lambda x: x * torch.from_numpy(sweep_workloads.public(x.shape[0])),
        "public sum": lambda x: x + torch.from_numpy(sweep_workloads.public(x.shape[0])),
        "strided product": lambda x, y: x.t()[::2] * y.t()[::2],
    }
    for (name, size), operation in sweep_workloads.cases(for_crypten=True):
        measure_operation(f"{name}|{size}", operation, spelling.get(name, operation.run), repeats=3)


if __name__ == "__main__":
    torch.set_num_threads(1)
    crypten.cfg.mpc.provider = sys.argv[1]
    crypten.mpc.run_multiprocess(world_size=2)(
        {"headline": headline, "sweep": sweep}[sys.argv[2]]
    )()
