"""Least squares by gradient descent: one server holds the features, the other the targets.

python examples/linear_regression.py
"""

import numpy as np

from secfl.protocols import Session, simulate

rng = np.random.default_rng(0)
features = rng.uniform(-1, 1, (2000, 5))
targets = features @ [1.5, -2, 0, 0.5, 3] + rng.normal(0, 0.1, 2000)


def fit(mpc: Session) -> np.ndarray:
    # Masked once, the matrix is never sent again, whichever way round it is used.
    x = mpc.input(features if mpc.party == 0 else None, owner=0, bound=1).masked()
    y = mpc.input(targets if mpc.party == 1 else None, owner=1, bound=10)
    weights = np.zeros(x.shape[1])
    for _ in range(40):
        gradient = x.T @ (x @ weights - y) / len(x)
        # Bounds grow with every step. Clipping resets them, and unlike assume_range it is checked.
        weights = (weights - gradient).clip(-10, 10)
    return weights.reveal()


if __name__ == "__main__":
    print("weights", simulate(fit).round(4))
