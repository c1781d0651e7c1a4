"""On the path of a run's ranks, this adds up their processor time in learning and cryptography."""

import atexit
import json
import os
import time
from collections import Counter
from functools import wraps
from pathlib import Path

spent: Counter[str] = Counter()


def timed(kind, function):
    """Time inside another timed call counts for the inner one alone."""

    @wraps(function)
    def call(*args, **options):
        started = time.thread_time() - spent.total()
        try:
            return function(*args, **options)
        finally:
            spent[kind] += time.thread_time() - spent.total() - started

    return call


if "PMI_RANK" in os.environ:
    from secfl import tasks
    from secfl.methods import clustered
    from secfl.parties import client, encryption
    from secfl.privacy import record_level
    from secfl.protocols.aggregation import RunningSum
    from secfl.run import enrolment, experiment

    for owner, names in (
        (encryption._Direction, ["seal", "unseal", "vouch", "verify"]),
        (RunningSum, ["add_seed", "add_masked", "open"]),
        (client, ["mask_update"]),
        (clustered, ["two_means"]),
        (record_level, ["add_noise"]),
    ):
        for name in names:
            setattr(owner, name, timed("cryptography", getattr(owner, name)))
    for name, task in tasks._TASKS.items():
        if task not in (enrolment.introduce, experiment.open_folder):
            tasks._TASKS[name] = timed("learning", task)
    file = Path(os.environ["STOPWATCH"], os.environ["PMI_RANK"])
    atexit.register(lambda: file.write_text(json.dumps(spent)))
