"""The models. Each is a plain `nn.Sequential` whose last module is the classifying layer."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from secfl.data.sources import Schema
from secfl.errors import DataError, RunError
from secfl.settings import Model

_CHUNK = 1024
"""Records in one forward pass outside training, so that memory does not grow with the data."""


def build_model(model: Model, schema: Schema) -> nn.Sequential:
    pixels = schema.height * schema.width
    if model.name == "linear":
        return nn.Sequential(nn.Flatten(), nn.Linear(pixels, schema.classes))
    convolutions: list[nn.Module] = []
    features = pixels
    activation = nn.Tanh if model.name == "tanh_cnn" else nn.ReLU
    if model.name == "cnn":
        _check_size(schema, 4)
        for channels in ((1, 16), (16, 32)):
            convolutions += [nn.Conv2d(*channels, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
        features = 32 * (schema.height // 4) * (schema.width // 4)
    elif model.name == "tanh_cnn":  # Tramèr and Boneh's, made for DP-SGD
        _check_size(schema, 16)
        for layer in (nn.Conv2d(1, 16, 8, stride=2, padding=2), nn.Conv2d(16, 32, 4, stride=2)):
            convolutions += [layer, nn.Tanh(), nn.MaxPool2d(2, stride=1)]
        features = 32 * (schema.height // 4 - 3) * (schema.width // 4 - 3)
    return nn.Sequential(
        *convolutions,
        nn.Flatten(),
        nn.Linear(features, model.hidden),
        activation(),
        nn.Linear(model.hidden, schema.classes),
    )


def _check_size(schema: Schema, side: int) -> None:
    if min(schema.height, schema.width) < side:
        raise DataError(f"The CNN needs images of at least {side} × {side} pixels. Use the MLP.")


def load_model(path: Path, settings: Model, schema: Schema) -> nn.Sequential:
    with torch.device("meta"):  # the file sets the memory used, not sizes that a summary claims
        model = build_model(settings, schema)
    try:
        weights = {name: values.float() for name, values in load_file(path).items()}
        model.load_state_dict(weights, assign=True)
    except (OSError, SafetensorError) as error:
        raise RunError(f"Cannot read the model {path}: {error}.") from None
    except RuntimeError:
        raise RunError(f"{path} does not hold this run's {settings.name} model.") from None
    if not all(values.isfinite().all() for values in weights.values()):
        raise RunError(f"{path} holds weights that are not finite: its training diverged.")
    return model


def initialise(model: nn.Sequential, seed: int) -> None:
    """Fresh weights (He et al., ICCV 2015) that depend on `seed` alone."""
    generator = torch.Generator().manual_seed(seed)
    saturates = any(isinstance(layer, nn.Tanh) for layer in model)
    for layer in model:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            slope = 1.0 if layer is model[-1] else 0.0  # no ReLU follows the last layer
            if saturates:
                slope = 5**0.5  # torch's own, smaller weights
            nn.init.kaiming_uniform_(layer.weight, slope, generator=generator)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


@torch.no_grad()
def outputs(model: nn.Module, inputs: Tensor) -> Tensor:
    return torch.cat([model(chunk) for chunk in torch.split(inputs, _CHUNK)])
