"""Whether a launcher started this process as an MPI rank, told without loading MPI."""

import os

_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_LOCAL_RANK_VARIABLES = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")


def is_rank() -> bool:
    return any(name in os.environ for name in _RANK_VARIABLES)


def local_rank() -> int:
    """Its number among the ranks on this machine."""
    return max(int(os.environ.get(name, 0)) for name in _LOCAL_RANK_VARIABLES)
