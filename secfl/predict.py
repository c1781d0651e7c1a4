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
    from secfl.learning.architectures import load_network

    model, schema = summary.model, summary.inputs
    network = load_network(folder.model(members), model.of(client), model, schema)
    chunks = (images[start : start + _CHUNK] for start in range(0, len(images), _CHUNK))
    logits = (network.outputs(network.tensor(schema.to_inputs(chunk)))[1] for chunk in chunks)
    return np.concatenate([chunk.argmax(dim=1).numpy() for chunk in logits])
