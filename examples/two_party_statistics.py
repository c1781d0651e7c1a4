"""Two clinics learn statistics of their pooled patients, and nothing else of each other's.

mpirun -n 3 python examples/two_party_statistics.py
"""

import numpy as np
from sklearn.datasets import load_diabetes

from secfl.parties import run_mpi
from secfl.protocols import Session


def own_patients(clinic: int) -> np.ndarray:
    """Body mass index and blood pressure. Each clinic has every second patient."""
    return load_diabetes(scaled=False).data[clinic::2, 2:4]


def statistics(mpc: Session) -> dict[str, np.ndarray]:
    mine = own_patients(mpc.party)
    table = np.concatenate([mpc.input(mine, owner=clinic, bound=(0, 150)) for clinic in (0, 1)])
    centred = table - table.mean(axis=0)
    spread = np.sqrt((centred * centred).mean(axis=0))
    standard = (centred / spread.clip(1, None)).assume_range(
        -(len(table) ** 0.5), len(table) ** 0.5
    )
    return {
        "mean": table.mean(axis=0).reveal(),
        "deviation": spread.reveal(),
        "correlation": (standard[:, 0] * standard[:, 1]).mean().reveal(),
        "obese": (table[:, 0] >= 30).sum().reveal(),
    }


def main(mpc: Session) -> None:
    for name, value in statistics(mpc).items():
        if mpc.party == 0:
            print(name, np.round(value, 4))


if __name__ == "__main__":
    run_mpi(main)
