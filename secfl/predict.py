"""Step 9: answering a client's records with its cluster's model."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from secfl.data.images import read_images
from secfl.errors import RunError
from secfl.run_folder import RunFolder

_CHUNK = 4096


def predict_file(run: Path, client: int, file: Path) -> NDArray[np.int64]:
    """The label of each image in `file`."""
    folder = RunFolder(run)
    summary = folder.read_summary()
    members = next((members for members in summary.clusters if client in members), None)
    if members is None:
        last = sum(map(len, summary.clusters)) - 1
        raise RunError(f"{run} has clients 0 to {last}, and no client {client}.")
    images = read_images(file, summary.inputs)

    # Only now, so that a bad file is refused without the wait for torch.
    import torch

    from secfl.learning.models import load_model, outputs

    model = load_model(folder.model(members), summary.model, summary.inputs)
    chunks = (images[start : start + _CHUNK] for start in range(0, len(images), _CHUNK))
    inputs = (torch.from_numpy(summary.inputs.to_inputs(chunk)) for chunk in chunks)
    return torch.cat([outputs(model, chunk).argmax(dim=1) for chunk in inputs]).numpy()
