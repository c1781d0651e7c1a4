"""Which rank plays which role, who talks to whom, and how long each waits."""

from dataclasses import dataclass

from secfl.protocols.errors import SecflError

SERVERS = (0, 1)
DEALER = 2
FIRST_HOST = 3


@dataclass(frozen=True)
class Roster:
    """Ranks 0 and 1 are the servers and rank 2 the dealer. The rest host the clients in turn."""

    ranks: int
    clients: int = 0

    def __post_init__(self) -> None:
        fewest, most = FIRST_HOST + min(self.clients, 1), FIRST_HOST + self.clients
        if not fewest <= self.ranks <= most:
            needed = str(most) if fewest == most else f"from {fewest} to {most}"
            hosts = f", and up to one for each of {self.clients} clients" if self.clients else ""
            raise SecflError(
                f"this job needs {needed} ranks (two servers and a dealer{hosts}), "
                f"but has {self.ranks}. Under MPI, start it with mpirun -n {most}."
            )

    def host_of(self, client: int) -> int:
        if not 0 <= client < self.clients:
            raise ValueError(f"there is no client {client}: this job has {self.clients}")
        return FIRST_HOST + client % (self.ranks - FIRST_HOST)

    def hosted_by(self, rank: int) -> tuple[int, ...]:
        return tuple(self.range_of(rank))

    def range_of(self, rank: int) -> range:
        return range(rank - FIRST_HOST, self.clients, self.ranks - FIRST_HOST)

    def peers_of(self, rank: int) -> list[int]:
        return [p for p in (range(self.ranks) if rank in SERVERS else SERVERS) if p != rank]

    def title(self, rank: int) -> str:
        return f"{self._name(rank)} (rank {rank})"

    def _name(self, rank: int) -> str:
        if rank < FIRST_HOST:
            return "the dealer" if rank == DEALER else f"server {rank}"
        hosted = self.hosted_by(rank)
        numbers = ", ".join(map(str, hosted[:3])) + (", …" if len(hosted) > 3 else "")
        return f"client{'s' if len(hosted) > 1 else ''} {numbers}"


def patience(rank: int, peer: int, timeout: float) -> float:
    """A stall is passed on through the servers. Whoever is nearest its cause gives up first."""
    if peer not in SERVERS:
        return timeout
    return timeout * (1.5 if rank in SERVERS else 2)
