"""Leaving out of a mean the rows that too few clients contributed to, without learning how few."""

from typing import NamedTuple

import numpy as np

from secfl.protocols.aggregation import RunningSum
from secfl.protocols.errors import RangeError
from secfl.protocols.session import Session


class RowQuorum(NamedTuple):
    """Every array has a row for each item, such as a class. Rows of few holders open as zeros."""

    #: The name of an integer array, in which a client puts 1 for each row that it holds and else 0.
    #: In the mean it is 1 for the rows that were opened.
    holders: str
    fewest: int


def withhold(mpc: Session, total: RunningSum, quorum: RowQuorum) -> None:
    """Compare the numbers of holders in shares, and open one bit for each row."""
    plan, entries = total.plan, {entry.name: entry for entry in total.layout}
    if plan.noise or plan.max_weight != 1 or quorum.holders not in entries:
        raise RangeError(f"a row quorum needs the array {quorum.holders}, no noise and no weights")
    holders, unit = total.words(quorum.holders), plan.integer_lane.scale
    if entries[quorum.holders].is_real or any(e.shape[:1] != holders.shape for e in total.layout):
        raise RangeError(f"{quorum.holders} must hold an integer for each row of every array")
    counts = mpc.adopt(holders.copy(), (0.0, unit * plan.clients), scale=0, error=0.0)
    enough = np.asarray((counts >= int(unit * (quorum.fewest - 0.5))).reveal())
    for entry in total.layout:
        total.words(str(entry.name))[~enough] = 0
    holders[:] = enough * round(unit * total.count) * (mpc.party == 0)
