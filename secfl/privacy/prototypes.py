"""The mean embedding of each class over a cluster, from secure sums of its members' records."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from secfl.privacy.interface import Contribution
from secfl.privacy.mechanisms import Bounded, clip_norm
from secfl.tasks import Arrays, Start, task

if TYPE_CHECKING:
    from secfl.learning.learner import Learner

_COUNT = 0.5
"""What a record adds to its class's count, beside an embedding of at most unit length."""

SENSITIVITY = math.hypot(1, _COUNT)

_LARGEST = 256.0
"""Without clipping, a client is left out if a mean embedding has a value beyond this."""


@task
def clipped_class_sums(learner: Learner, *, model: Start | None, clip: float) -> Contribution:
    learner.load(model)
    embeddings, counts = learner.class_sums(clip)
    return Bounded({"embeddings": embeddings / clip, "counts": _COUNT * counts}, SENSITIVITY)


def noised_means(sums: Arrays, deviation: float, clip: float) -> Arrays:
    """Every sum was opened. A class counts as held if the noise in its mean is under `clip`."""
    counts = np.maximum(sums["counts"], deviation) / _COUNT
    means = np.stack([clip_norm(mean, 1) for mean in sums["embeddings"] / counts[:, None]])
    held = sums["counts"] / _COUNT > deviation * max(math.sqrt(means.shape[1]), 3 / _COUNT)
    return {"means": (clip * means).astype(np.float32), "held": held}


@task
def exact_class_sums(learner: Learner, *, model: Start | None) -> Contribution:
    """No value is above the client's number of records."""
    learner.load(model)
    embeddings, counts = learner.class_sums()
    holders = (counts > 0).astype(np.int64)
    return {"embeddings": embeddings / _LARGEST, "counts": counts, "holders": holders}


def exact_means(sums: Arrays) -> Arrays:
    means = _LARGEST * sums["embeddings"] / np.maximum(sums["counts"], 1)[:, None]
    return {"means": means.astype(np.float32), "held": sums["holders"] > 0}
