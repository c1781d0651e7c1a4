"""Run by test_crypten.py: two CrypTen parties compute on the shares in a folder."""

import sys
from pathlib import Path

import numpy as np
import torch

from secfl.audit.crypten.compat import crypten

PRECISION = 16


def two_means(rows):
    """Lloyd's iteration by cosine, from the first and last rows, in CrypTen's own operations."""
    centres = [rows[0], rows[-1]]
    for _ in range(4):
        cosines = [rows.matmul(centre) * centre.square().sum().inv_sqrt() for centre in centres]
        labels = (cosines[0] < cosines[1]).get_plain_text().bool()
        centres = [rows[~labels].mean(0), rows[labels].mean(0)]
    return labels.long()


@crypten.mpc.run_multiprocess(world_size=2)
def main(folder):
    rank = crypten.comm.get().get_rank()
    given = np.load(folder / f"given{rank}.npz")

    def adopt(name, precision=PRECISION):
        words = torch.from_numpy(given[name].view(np.int64))
        return crypten.mpc.MPCTensor.from_shares(words, precision=precision)

    x, y = adopt("x"), adopt("y")
    results = {
        "x": x.reveal(),
        "ring dot": adopt("x", 0).dot(adopt("y", 0)).reveal(),
        "ring matmul": adopt("x", 0).view(20, 50).matmul(adopt("y", 0).view(50, 20)).reveal(),
        "dot": x.dot(y).reveal(),
        "less": (x < y).get_plain_text(),
        "labels": two_means(adopt("rows")),
        "our product": adopt("product").reveal(),
        "their share": crypten.cryptensor(torch.tensor([0.75, -0.5]), src=0).share,
    }
    np.savez(folder / f"results{rank}.npz", **{k: v.numpy() for k, v in results.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
