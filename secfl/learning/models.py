"""The built-in models. Each is a plain `nn.Sequential` whose last module classifies."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from secfl.errors import DataError

Shape = tuple[int, ...]
"""Of one record: channels, height and width for an image."""


class Residual(nn.Module):
    """A basic block (He et al., CVPR 2016) with GroupNorm, which does not mix records."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        first, second = _normed(inputs, outputs, stride), _normed(outputs, outputs)
        self.body = nn.Sequential(*first, nn.ReLU(), *second)
        same = (inputs, stride) == (outputs, 1)
        self.shortcut = nn.Identity() if same else nn.Conv2d(inputs, outputs, 1, stride)

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu(self.body(images) + self.shortcut(images))


def _normed(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.GroupNorm(4, outputs)]


def _cnn(channels: int) -> list[nn.Module]:
    layers = nn.Conv2d(channels, 16, 5, padding=2), nn.Conv2d(16, 32, 5, padding=2)
    return [module for layer in layers for module in (layer, nn.ReLU(), nn.MaxPool2d(2))]


def _wide_cnn(channels: int) -> list[nn.Module]:
    """PFLlib's, with a hidden layer of 512."""
    layers = nn.Conv2d(channels, 32, 5), nn.Conv2d(32, 64, 5)
    return [module for layer in layers for module in (layer, nn.ReLU(), nn.MaxPool2d(2))]


def _tanh_cnn(channels: int) -> list[nn.Module]:
    """Tramèr and Boneh's, made for DP-SGD."""
    layers = nn.Conv2d(channels, 16, 8, stride=2, padding=2), nn.Conv2d(16, 32, 4, stride=2)
    return [module for layer in layers for module in (layer, nn.Tanh(), nn.MaxPool2d(2, stride=1))]


def _resnet(channels: int) -> list[nn.Module]:
    stem = *_normed(channels, 16), nn.ReLU(), nn.MaxPool2d(2)
    return [*stem, Residual(16, 16), Residual(16, 32, stride=2), nn.AvgPool2d(2, ceil_mode=True)]


# The layers before the dense ones, the smallest side, and the channels and side that come out.
_CONVOLUTIONAL: dict[str, tuple[Callable[[int], list[nn.Module]], int, int, Callable[[int], int]]]
_CONVOLUTIONAL = {
    "cnn": (_cnn, 4, 32, lambda side: side // 4),
    "wide_cnn": (_wide_cnn, 16, 64, lambda side: side // 4 - 3),
    "tanh_cnn": (_tanh_cnn, 16, 32, lambda side: side // 4 - 3),
    "resnet": (_resnet, 4, 32, lambda side: -(-(side // 2) // 4)),
}


def build_model(name: str, shape: Shape, classes: int, hidden: int) -> nn.Sequential:
    if name == "linear":
        return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), classes))
    convolutions: list[nn.Module] = []
    if name != "mlp":
        layers, smallest, channels, shrink = _CONVOLUTIONAL[name]
        if len(shape) != 3 or min(shape[1:]) < smallest:
            raise DataError(
                f"The model {name} needs images of at least {smallest} × {smallest} pixels."
                " Use mlp."
            )
        convolutions, shape = layers(shape[0]), (channels, *map(shrink, shape[1:]))
    return nn.Sequential(
        *convolutions,
        nn.Flatten(),
        nn.Linear(math.prod(shape), hidden),
        nn.Tanh() if name == "tanh_cnn" else nn.ReLU(),
        nn.Linear(hidden, classes),
    )


def initialise(model: nn.Sequential, seed: int) -> None:
    """Fresh weights (He et al., ICCV 2015) that depend on `seed` alone."""
    generator = torch.Generator().manual_seed(seed)
    saturates = any(isinstance(layer, nn.Tanh) for layer in model)
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            slope = 1.0 if layer is model[-1] else 0.0  # no ReLU follows the last layer
            if saturates:
                slope = 5**0.5  # torch's own, smaller weights
            nn.init.kaiming_uniform_(layer.weight, slope, generator=generator)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
