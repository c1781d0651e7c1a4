"""How clients' values reach the servers: in shares, or in the clear as a reference."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from secfl.federation.means import Average, Sum
from secfl.parties import Client, Message, Server
from secfl.protocols import Generator, MeanPlan, QuorumError, RangeError, Shared
from secfl.tasks import Arrays, Members

if TYPE_CHECKING:
    from secfl.federation.calls import Call

Rows = Shared | NDArray[np.float64]

_MOST_LAYOUTS = 4


class Aggregation(Protocol):
    """The `send_` methods run on clients, and the others on the servers."""

    servers: tuple[int, ...]
    """The servers that take part."""

    def send_values(
        self, client: Client, values: Arrays, plan: MeanPlan, weight: float, round: int
    ) -> None:
        """Contribute to a mean, unless a value is not finite or is beyond the bound."""

    def mean(self, server: Server, call: Call, terms: Sum) -> Average:
        """The noised, weighted mean. Raises QuorumError if too few members contributed."""

    def send_row(self, client: Client, row: NDArray[np.float64], round: int) -> None:
        """Contribute a vector of at most unit length."""

    def rows(self, server: Server, call: Call) -> tuple[Rows | None, Members]:
        """The vectors that came, as a matrix, and whose they are."""


class Secure:
    """Neither server sees a client's values."""

    servers: tuple[int, ...] = (0, 1)

    def send_values(
        self, client: Client, values: Arrays, plan: MeanPlan, weight: float, round: int
    ) -> None:
        try:
            client.share(values, plan, weight, round=round)
        except RangeError:
            client.abstain(round=round)

    def mean(self, server: Server, call: Call, terms: Sum) -> Average:
        mean = server.mean(
            terms.plan, call.members, round=call.round, rows=terms.rows, deadline=call.deadline
        )
        return Average(mean.value, mean.clients)

    def send_row(self, client: Client, row: NDArray[np.float64], round: int) -> None:
        client.share_row(row, round=round)

    def rows(self, server: Server, call: Call) -> tuple[Rows | None, Members]:
        return server.gather_present(call.members, round=call.round, deadline=call.deadline)


class Plain:
    """Server 0 sees everything and works alone: what the same training costs with no secrecy."""

    servers: tuple[int, ...] = (0,)

    def send_values(
        self, client: Client, values: Arrays, plan: MeanPlan, weight: float, round: int
    ) -> None:
        send_model(client, values, plan.bound, round)

    def mean(self, server: Server, call: Call, terms: Sum) -> Average:
        uploads = server.arrivals(call.members, round=call.round, deadline=call.deadline)
        sums, total, counted = add_up(uploads, terms.weights, len(call.members))
        if len(counted) < terms.plan.quorum:
            raise QuorumError(f"only {len(counted)} clients took part")
        if noise := math.sqrt(2) * terms.plan.noise:  # as much as two servers add between them
            for values in sums.values():
                values += noise * Generator().normal(values.shape)
        if terms.rows:
            enough = sums[terms.rows.holders] >= terms.rows.fewest
            sums = {name: (values.T * enough).T for name, values in sums.items()}
            sums[terms.rows.holders] = enough * total
        return Average({name: values / total for name, values in sums.items()}, counted)

    def send_row(self, client: Client, row: NDArray[np.float64], round: int) -> None:
        client.send({}, {"row": row}, to=self.servers, round=round)

    def rows(self, server: Server, call: Call) -> tuple[Rows | None, Members]:
        found = server.collect(call.members, round=call.round, deadline=call.deadline, both=False)
        rows = [upload.arrays["row"] for upload in found.values()]
        return np.stack(rows) if rows else None, tuple(found)


def send_model(client: Client, values: Arrays, bound: float, round: int) -> None:
    """To server 0, in the clear; or nothing if a value is beyond the bound."""
    # A NaN fails both comparisons.
    usable = all(-bound <= x.min() and x.max() <= bound for x in values.values())
    client.send({}, values if usable else {}, to=[0], round=round)


def add_up(
    uploads: Iterable[tuple[int, Message]], weights: Sequence[int] | None, needed: int
) -> tuple[Arrays, int, Members]:
    """The weighted sums of the first `needed` uploads, their weight, and whose they are.

    As in a secure mean, if their names, shapes or types differ, those of the most clients count.
    """
    groups: dict[object, tuple[Arrays, dict[int, int]]] = {}
    for client, (_, arrays) in uploads:
        layout = tuple((name, values.shape, values.dtype) for name, values in arrays.items())
        if not arrays or (layout not in groups and len(groups) == _MOST_LAYOUTS):
            continue
        sums, counted = groups.setdefault(layout, ({}, {}))
        weight = counted[client] = weights[client] if weights else 1
        for name, values in arrays.items():
            if name in sums:
                sums[name] += values if weight == 1 else weight * values
            else:
                sums[name] = weight * values
        if len(counted) == needed:
            break
    sums, counted = max(groups.values(), key=lambda group: len(group[1]), default=({}, {}))
    return sums, sum(counted.values()), tuple(sorted(counted))


AGGREGATIONS: dict[str, Aggregation] = {"secure": Secure(), "plain": Plain()}
