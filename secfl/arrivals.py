"""Averaging at server 0 that closes a round as soon as enough uploads are in."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

import numpy as np

from secfl.aggregation import Average
from secfl.errors import RunError
from secfl.parties import Server
from secfl.section import QUORUM
from secfl.tasks import Arrays, Weights, as_weights, request


class Arrivals:
    """A client works on one task at a time, so a slow one never builds up a backlog."""

    def __init__(self, server: Server, records: list[int], late: Counter[int]) -> None:
        self._server, self._records, self._late = server, records, late
        self._busy: set[int] = set()

    def average(self, needed: int, call: partial[Weights]) -> Average:
        """The first `needed` results of `call`, weighted by record counts.

        An upload from an earlier round is dropped, and its client joins this one.
        """
        behind = set(self._busy)
        self._start(set(range(len(self._records))) - behind, call)
        sums: Arrays = {}
        counted: list[int] = []
        left_out: list[int] = []
        while len(counted) < needed and self._busy:
            client, model = self._next()
            if client in behind:
                behind.remove(client)
                self._late[client] += 1
                self._start([client], call)
            elif all(np.isfinite(values).all() for values in model.values()):
                counted.append(client)
                weight = np.float64(self._records[client])
                sums = {name: sums.get(name, 0) + weight * values for name, values in model.items()}
            else:
                left_out.append(client)
        if len(counted) < QUORUM:
            raise RunError(
                f"Fewer than {QUORUM} clients had a model that was finite."
                " Lower training.learning_rate."
            )
        total = sum(self._records[client] for client in counted)
        mean = as_weights({name: values / total for name, values in sums.items()})
        return Average(mean, tuple(left_out))

    def drain(self) -> None:
        """Take and drop every upload that is still to come, since a send cannot be cancelled."""
        while self._busy:
            self._late[self._next()[0]] += 1

    def _start(self, clients: Iterable[int], call: partial[Weights]) -> None:
        members = tuple(sorted(clients))
        request(self._server, members, call, reply="upload")
        self._busy.update(members)

    def _next(self) -> tuple[int, Arrays]:
        client, upload = self._server.receive_any(self._busy)
        self._busy.remove(client)
        return client, upload.arrays
