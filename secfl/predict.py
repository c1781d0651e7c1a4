"""Step 9: answering a client's records with its cluster's model."""

from pathlib import Path

import numpy as np

from secfl.data.unlabelled import read_values
from secfl.errors import RunError
from secfl.run_folder import RunFolder

_CHUNK = 4096


def predict_file(
    run: Path, client: int | None, file: Path, decimal: str | None = None
) -> list[str]:
    """The label of each record in `file`."""
    folder = RunFolder(run)
    summary = folder.read_summary()
    if client is None and len(summary.clusters) > 1:
        raise RunError(f"{run} has {len(summary.clusters)} models. Choose one with --client.")
    client = summary.clusters[0][0] if client is None else client
    members = next((members for members in summary.clusters if client in members), None)
    if members is None:
        last = sum(map(len, summary.clusters)) - 1
        raise RunError(f"{run} has clients 0 to {last}, and no client {client}.")
    values = read_values(file, summary.inputs, decimal)

    # Only now, so that a bad file is refused without the wait for torch.
    from secfl.learning.architectures import load_network

    model, schema = summary.model, summary.inputs
    network = load_network(folder.model(members), model.of(client), model, schema)
    chunks = (values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))
    logits = (network.outputs(network.tensor(schema.to_inputs(chunk)))[1] for chunk in chunks)
    classes = np.concatenate([chunk.argmax(dim=1).numpy() for chunk in logits])
    return [schema.labels[number] for number in classes.tolist()]
