"""Times SPU (Semi2k, 64 bits) as two threads on its in-memory link. Compilation is left out."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax.numpy as jnp
import numpy as np
import spu
import workloads
from spu import libspu
from spu.experimental import reveal
from spu.utils import frontend

SECRET = libspu.Visibility.VIS_SECRET


def measure(name, function, inputs, expected, calls=1, with_sharing=False):
    inputs = [np.asarray(array, np.float32) for array in inputs]
    names = [f"in{i}" for i in range(len(inputs))]
    program, _ = frontend.compile(
        frontend.Kind.JAX, function, inputs, {}, names, [SECRET] * len(inputs), lambda _: ["out"]
    )
    config = libspu.RuntimeConfig(protocol=libspu.ProtocolKind.SEMI2K, field=libspu.FieldType.FM64)
    config.max_concurrency = 1
    io, link = spu.Io(2, config), libspu.link.Desc()
    link.id = f"link{time.monotonic_ns()}"
    for rank in range(2):
        link.add_party(f"id_{rank}", f"thread_{rank}")

    def share():
        for name, array in zip(names, inputs, strict=True):
            for runtime, part in zip(runtimes, io.make_shares(array, SECRET), strict=True):
                runtime.set_var(name, part)

    def read():
        return io.reconstruct([runtime.get_var("out") for runtime in runtimes])

    def run():
        if with_sharing:
            share()
        list(pool.map(lambda runtime: [runtime.run(program) for _ in range(calls)], runtimes))
        if with_sharing:
            read()

    with ThreadPoolExecutor(2) as pool:
        runtimes = list(
            pool.map(lambda rank: spu.Runtime(libspu.link.create_mem(link, rank), config), range(2))
        )
        share()
        run()
        workloads.report(name, workloads.median_ms(run) / calls, read(), expected)


def two_means(rows):
    first, second = rows[0], rows[-1]
    for _ in range(workloads.ITERATIONS):
        gap = first - second
        labels = reveal(rows @ gap < gap @ (first + second) * 0.5)
        ones = labels.astype(jnp.int32)
        first = ((1 - ones) @ rows) * (1.0 / (1 - ones).sum())
        second = (ones @ rows) * (1.0 / ones.sum())
    return labels


def main():
    for name, operation in workloads.HEADLINE.items():
        inputs, calls = operation.inputs(), workloads.calls_for(operation)
        measure(
            name, lambda x, y, run=operation.run: run(x, y), inputs, operation.run(*inputs), calls
        )
    updates = workloads.updates()
    measure("aggregation", lambda *u: sum(u[1:], u[0]), updates, updates.sum(0, float), 1, True)
    rows, groups = workloads.points()
    measure("2-means", two_means, [rows], groups)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        log = libspu.logging.LogOptions()
        log.system_log_path = str(Path(folder, "spu.log"))
        log.enable_console_logger, log.log_level = False, libspu.logging.LogLevel.ERROR
        libspu.logging.setup_logging(log)
        main()
