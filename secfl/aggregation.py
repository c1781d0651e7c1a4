"""How clients' values reach the servers: in shares, or in the clear as a reference."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from secfl.parties import Client, RowQuorum, Server
from secfl.protocols import Generator, MeanPlan, QuorumError, RangeError, Shared
from secfl.tasks import Arrays, Members

Rows = Shared | NDArray[np.float64]


@dataclass(frozen=True)
class Average:
    values: Arrays
    left_out: Members


class Aggregation(Protocol):
    """The `send_` methods run on clients, and the others on the servers."""

    servers: tuple[int, ...]
    """The servers that take part."""

    def send_values(self, client: Client, values: Arrays, plan: MeanPlan, weight: float) -> None:
        """Contribute to a mean, or abstain if a value is not finite or is beyond the bound."""

    def mean(
        self, server: Server, plan: MeanPlan, members: Members, rows: RowQuorum | None = None
    ) -> Average:
        """The noised, weighted mean. Raises QuorumError if too few members contributed."""

    def send_row(self, client: Client, row: NDArray[np.float64]) -> None:
        """Contribute a vector of at most unit length."""

    def rows(self, server: Server, members: Members) -> Rows:
        """The members' vectors as a matrix."""

    def announce(self, server: Server, decision: bool) -> bool:
        """Server 0's decision."""

    def uploaded(self, server: Server) -> int:
        """The bytes that clients have sent to the servers so far."""


class Secure:
    """Neither server sees a client's values."""

    servers: tuple[int, ...] = (0, 1)

    def send_values(self, client: Client, values: Arrays, plan: MeanPlan, weight: float) -> None:
        try:
            client.share(values, plan, weight)
        except RangeError:
            client.abstain()

    def mean(
        self, server: Server, plan: MeanPlan, members: Members, rows: RowQuorum | None = None
    ) -> Average:
        mean = server.mean(plan, members, rows=rows)
        return Average(mean.value, tuple(mean.left_out))

    def send_row(self, client: Client, row: NDArray[np.float64]) -> None:
        client.share_row(row)

    def rows(self, server: Server, members: Members) -> Rows:
        return server.gather(members)

    def announce(self, server: Server, decision: bool) -> bool:
        return bool(server.mpc.input(int(decision), owner=0, bound=1, integer=True).reveal())

    def uploaded(self, server: Server) -> int:
        first, second = (
            server.mpc.input(server.uploaded, owner=party, bound=2**50, integer=True)
            for party in self.servers
        )
        return int((first + second).reveal())


class Plain:
    """Server 0 sees everything and works alone: what the same training costs with no secrecy."""

    servers: tuple[int, ...] = (0,)

    def send_values(self, client: Client, values: Arrays, plan: MeanPlan, weight: float) -> None:
        # A NaN fails both comparisons.
        usable = all(-plan.bound <= x.min() and x.max() <= plan.bound for x in values.values())
        client.send({"weight": weight}, values if usable else {}, to=self.servers)

    def mean(
        self, server: Server, plan: MeanPlan, members: Members, rows: RowQuorum | None = None
    ) -> Average:
        sums: dict[str, Any] = {}
        total = 0.0
        left_out = []
        for member in members:
            upload = server.receive(member)
            weight = upload.header["weight"]
            if not upload.arrays:
                left_out.append(member)
                continue
            total += weight
            for name, values in upload.arrays.items():
                if name in sums:
                    sums[name] += values if weight == 1 else weight * values
                else:
                    sums[name] = weight * values
        if (counted := len(members) - len(left_out)) < plan.quorum:
            raise QuorumError(f"{counted} clients contributed, and a mean needs {plan.quorum}.")
        if plan.noise:
            for values in sums.values():
                # As much as two servers add between them.
                values += math.sqrt(2) * plan.noise * Generator().normal(values.shape)
        if rows:
            enough = sums[rows.holders] >= rows.fewest
            sums = {name: (values.T * enough).T for name, values in sums.items()}
            sums[rows.holders] = enough * total
        return Average({name: values / total for name, values in sums.items()}, tuple(left_out))

    def send_row(self, client: Client, row: NDArray[np.float64]) -> None:
        client.send({}, {"row": row}, to=self.servers)

    def rows(self, server: Server, members: Members) -> Rows:
        return np.stack([server.receive(member).arrays["row"] for member in members])

    def announce(self, server: Server, decision: bool) -> bool:
        return decision

    def uploaded(self, server: Server) -> int:
        return server.uploaded


AGGREGATIONS: dict[str, Aggregation] = {"secure": Secure(), "plain": Plain()}
