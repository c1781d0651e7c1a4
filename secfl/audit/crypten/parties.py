"""CrypTen's side: two processes compute on the raw shares in a folder, and save their own."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from secfl.audit.crypten.compat import crypten

_ITERATIONS = 3


def _two_means(rows: Any) -> torch.Tensor:
    """Lloyd's iteration by cosine, from the first and last rows, in CrypTen's own operations."""
    centres = [rows[0], rows[-1]]
    for _ in range(_ITERATIONS):
        cosines = [rows.matmul(centre) * centre.square().sum().inv_sqrt() for centre in centres]
        labels: torch.Tensor = (cosines[0] < cosines[1]).get_plain_text().bool()
        centres = [rows[~labels].mean(0), rows[labels].mean(0)]
    return labels.long()


def _party(folder: Path, precision: int) -> None:
    rank = crypten.comm.get().get_rank()
    given = dict(np.load(folder / f"given{rank}.npz"))

    def adopt(name: str, precision: int = precision) -> Any:
        words = torch.from_numpy(given[name].view(np.int64))
        return crypten.mpc.MPCTensor.from_shares(words, precision=precision)

    x, y = adopt("x"), adopt("y")
    encoded = crypten.cryptensor(torch.from_numpy(given["plain"]), src=0, precision=precision)
    results = {
        "encoding": encoded.reveal(),
        "reading": adopt("small").get_plain_text().double() * 2**precision,
        "reconstruction": adopt("ours").reveal(),
        "ring product": (adopt("x", 0) * adopt("y", 0)).reveal(),
        "ring dot product": adopt("left", 0)[0].dot(adopt("right", 0)[:, 0]).reveal(),
        "ring matrix product": adopt("left", 0).matmul(adopt("right", 0)).reveal(),
        "product": (x * y).reveal(),
        "dot product": adopt("left")[0].dot(adopt("right")[:, 0]).reveal(),
        "matrix product": adopt("left").matmul(adopt("right")).reveal(),
        "comparison": (x < y).get_plain_text().long(),
        "sum of updates": adopt("updates").sum(0).reveal(),
        "clustering": _two_means(adopt("rows")),
        "share": encoded.share,
    }
    np.savez(folder / f"found{rank}.npz", **{k: v.numpy() for k, v in results.items()})


if __name__ == "__main__":
    torch.set_num_threads(1)
    run = crypten.mpc.run_multiprocess(world_size=2)(_party)
    sys.exit(run(Path(sys.argv[1]), int(sys.argv[2])) is None)
