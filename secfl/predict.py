"""Step 9: answering a client's records with its cluster's model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from secfl.data.unlabelled import read_values
from secfl.disk.run_folder import RunFolder
from secfl.disk.summary import Summary
from secfl.errors import RunError
from secfl.tasks import Members

if TYPE_CHECKING:
    from secfl.learning.network import Network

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
    _cluster_of(folder, summary, client)
    values, schema = read_values(file, summary.inputs, decimal), summary.inputs
    network = network_of(folder, summary, client)  # last, so a bad file need not wait for torch
    chunks = (values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))
    logits = (network.outputs(network.tensor(schema.to_inputs(chunk)))[1] for chunk in chunks)
    classes = np.concatenate([chunk.argmax(dim=1).numpy() for chunk in logits])
    return [schema.labels[number] for number in classes.tolist()]


def network_of(folder: RunFolder, summary: Summary, client: int) -> Network:
    from secfl.learning.architectures import load_network

    members = _cluster_of(folder, summary, client)
    path, model = folder.model(members), summary.model
    if not path.exists() and len(members) == 1:
        raise RunError(f"{path} is not here. A client's own model stays on its machine.")
    return load_network(path, model.of(client), model, summary.inputs)


def _cluster_of(folder: RunFolder, summary: Summary, client: int) -> Members:
    for members in summary.clusters:
        if client in members:
            return members
    first, last = min(map(min, summary.clusters)), max(map(max, summary.clusters))
    raise RunError(f"{folder.path} has clients {first} to {last}, and no client {client}.")
