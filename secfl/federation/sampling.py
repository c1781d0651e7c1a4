"""Which clients are invited to a round. It is public, so it earns no privacy."""

import numpy as np

from secfl.config.settings import Config
from secfl.seeds import derive_seed
from secfl.tasks import Members


def invited(config: Config, role: str, members: Members, number: int) -> Members:
    """Rounds come in cycles. Each deals the members out afresh, and invites none twice."""
    size = _size(config, len(members))
    if size == len(members):
        return members
    cycle, turn = divmod(number - 1, len(members) // size)
    order = np.random.default_rng(derive_seed(config.seed, role, members, "cycle", cycle))
    return tuple(sorted(order.permutation(members)[turn * size :][:size].tolist()))


def most_turns(config: Config) -> int:
    """The most rounds of a training of all clients to which any one is invited."""
    clients = config.data.clients
    return -(-config.rounds // (clients // _size(config, clients)))


def _size(config: Config, members: int) -> int:
    return min(max(round(config.participation * members), config.quorum), members)
