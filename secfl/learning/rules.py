"""How a training step's direction comes from gradients. Importing this does not load torch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from secfl.learning.network import Network

Gradient = Callable[[], list["Tensor"]]
"""The loss's gradient at the network's present weights. Under privacy each call is a release."""


class Rule(Protocol):
    gradients: ClassVar[int]
    """How many it takes for a step."""

    def direction(self, network: Network, gradient: Gradient) -> list[Tensor]: ...


@dataclass(frozen=True)
class Plain:
    gradients: ClassVar[int] = 1

    def direction(self, network: Network, gradient: Gradient) -> list[Tensor]:
        return gradient()


SGD = Plain()


@dataclass(frozen=True)
class WeightedSam:
    """Weighted sharpness-aware minimisation (Yue et al., KDD 2023).

    With g = ∇F(w) and g′ = ∇F(w + ρ·g/‖g‖), the direction is g + γ/(1 − γ)·(g′ − g). So γ = 0 is
    SGD, and γ = 0.5 is SAM. BatchNorm's statistics follow the pass at w alone.
    """

    radius: float
    weight: float
    gradients: ClassVar[int] = 2

    def direction(self, network: Network, gradient: Gradient) -> list[Tensor]:
        here = gradient()
        norm = sum(float(g.norm()) ** 2 for g in here) ** 0.5
        with network.shifted(here, self.radius / (norm or 1.0)):
            there = gradient()
        return [
            g.lerp(h, self.weight / (1 - self.weight)) for g, h in zip(here, there, strict=True)
        ]
