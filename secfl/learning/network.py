"""Any torch model as the methods need it: with embeddings, and with weights that can travel."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save
from torch import Tensor, nn

from secfl.tasks import Start, Weights

_CHUNK = 256
"""Records in one forward pass outside training, so that memory does not grow with the data."""


class Batch(NamedTuple):
    """Records on their way through a model."""

    inputs: Tensor
    embeddings: Tensor
    logits: Tensor
    labels: Tensor


Loss = Callable[[Batch], Tensor]
"""One value for each record, which must depend on no other record."""

_UNLABELLED = torch.empty(0)


class Network:
    """Its weights are the parameters that train, and its real `statistics`, all as float32.

    Frozen parameters and other buffers never travel, and counters start from 0 at each `load`.
    """

    def __init__(
        self,
        module: nn.Module,
        head: nn.Module,
        draw: Callable[[int], nn.Module],
        statistics: Collection[str] = (),
    ) -> None:
        self.module, self.head, self._draw = module, head, draw
        self.trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self._statistics = sorted(statistics)
        self._like = next(iter(self.trained.values()))
        state = self._state(module)
        self._fixed = {
            name: tensor.detach().cpu().clone()
            for name, tensor in _tensors(module).items()
            if name not in state
        }

    def __call__(self, inputs: Tensor, labels: Tensor = _UNLABELLED) -> Batch:
        return forward(self.module, self.head, inputs, labels)

    @property
    def size(self) -> int:
        return sum(tensor.numel() for tensor in self._state(self.module).values())

    def tensor(self, values: NDArray[Any] | Tensor) -> Tensor:
        """Real values, in the model's type and on its device."""
        values = _read(values) if isinstance(values, np.ndarray) else values
        return values.to(self._like.device, self._like.dtype)

    def train(self, seed: int | None) -> None:
        """Switch to training, with dropout drawn from `seed`; or with None, to evaluation."""
        if self.module.training != (seed is not None):
            self.module.train(seed is not None)
        if seed is not None:
            cuda = self._like.is_cuda and torch.cuda.default_generators[self._like.device.index]
            (cuda or torch.default_generator).manual_seed(seed)

    @torch.no_grad()
    def outputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The embeddings and the logits, in evaluation mode."""
        self.train(None)
        batches = [self(chunk) for chunk in torch.split(inputs, _CHUNK)]
        return torch.cat([b.embeddings for b in batches]), torch.cat([b.logits for b in batches])

    def weights(self) -> Weights:
        """They may be views, which the next `load` or training step overwrites."""
        state = self._state(self.module)
        return {name: t.detach().to("cpu", torch.float32).numpy() for name, t in state.items()}

    @torch.no_grad()
    def load(self, start: Start) -> None:
        """Take these weights, or fresh ones from this seed."""
        self._fill(self.module, start)
        _use_full_precision()  # after the factory, which may have chosen otherwise
        for name in self._statistics:
            if name in self._fixed:
                self.module.get_buffer(name).copy_(self._fixed[name])

    @torch.no_grad()
    def export(self, start: Start) -> bytes:
        """A safetensors file that `load_state_dict` takes. It is made from a fresh model, so that
        it holds nothing of the records but these weights."""
        module = self._draw(0).cpu()
        self._fill(module, start)
        tensors = _tensors(module)
        for name, tensor in self._fixed.items():
            tensors[name].copy_(tensor)
        return save({name: t.clone().contiguous() for name, t in module.state_dict().items()})

    @contextmanager
    def shifted(self, shift: list[Tensor], scale: float) -> Iterator[None]:
        """Add `scale` × `shift` to the parameters, then put them and the statistics back."""
        parameters = list(self.trained.values())
        places = [parameter.data for parameter in parameters]
        statistics = {name: self.module.get_buffer(name).clone() for name in self._statistics}
        for parameter, place, offset in zip(parameters, places, shift, strict=True):
            parameter.data = place.add(offset, alpha=scale)
        try:
            yield
        finally:
            for parameter, place in zip(parameters, places, strict=True):
                parameter.data = place
            for name, values in statistics.items():
                self.module.get_buffer(name).copy_(values)

    def _fill(self, module: nn.Module, start: Start) -> None:
        fresh = self._state(self._draw(start)) if isinstance(start, int) else {}
        for name, tensor in self._state(module).items():
            tensor.copy_(fresh[name] if isinstance(start, int) else _read(start[name]))
            if name.endswith("running_var"):  # noise can make a mean of variances negative
                tensor.clamp_(min=0)

    def _state(self, module: nn.Module) -> dict[str, Tensor]:
        buffers = {name: module.get_buffer(name) for name in self._statistics}
        real = {name: buffer for name, buffer in buffers.items() if buffer.is_floating_point()}
        if module is self.module:
            return {**self.trained, **real}
        return {**{name: module.get_parameter(name) for name in self.trained}, **real}


def forward(module: nn.Module, head: nn.Module, inputs: Tensor, labels: Tensor) -> Batch:
    """The embeddings are what enters the classifying layer."""
    entered: list[Tensor] = []
    with head.register_forward_pre_hook(lambda _, arguments: entered.append(arguments[0])):
        logits = module(inputs)
    return Batch(inputs, entered[-1].flatten(1), logits, labels)


def _use_full_precision() -> None:
    """A GPU may round to 10 bits, or not, by the size of the batch. One record more in a sample
    would then move every other's gradient, and their sum by more than the clip."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _read(values: NDArray[Any]) -> Tensor:
    """Without a copy, unless it is read-only, which torch does not support."""
    return torch.from_numpy(np.require(values, requirements="W"))
