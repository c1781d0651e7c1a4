"""The sum of per-record gradients, each clipped in norm, in memory that the batch does not set.

Stacks of standard layers take one backward pass, and never form a dense layer's per-record
gradients (Goodfellow, arXiv 1510.01799). Any other model goes through `torch.func`.
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.grad import conv2d_weight

from secfl.learning.network import Batch, Loss, forward
from secfl.tasks import Arrays

_CHUNK = 256
_HELD = 1 << 22
"""The most values of per-record gradients in memory, unless one record's are more."""

_UNDERFLOW = 1e-30
"""Added to a squared norm, so that squares lost to underflow cannot make it too small."""

_ROW_WISE = (nn.ReLU, nn.Tanh, nn.MaxPool2d)


def clipped_sum(
    model: nn.Module, head: nn.Module, loss: Loss, inputs: Tensor, labels: Tensor, clip: float
) -> Arrays:
    """Σ clip(∇loss, `clip`) over the records, in float64. One that is not finite counts as zero."""
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    if type(model) is nn.Sequential and model[-1] is head and _is_standard(model, inputs.ndim == 2):
        chunk_sum = partial(_by_layer, model, loss)
        held = sum(layer.weight.numel() for layer in model if isinstance(layer, nn.Conv2d))
    else:
        chunk_sum = partial(_by_record, _Losses(model, head, loss))
        held = sum(parameter.numel() for parameter in trained.values())
    size = max(1, min(_CHUNK, _HELD // max(held, 1)))
    total = {name: p.new_zeros(p.shape, dtype=torch.float64) for name, p in trained.items()}
    for start in range(0, len(labels), size):
        chunk = slice(start, start + size)
        for name, values in chunk_sum(inputs[chunk], labels[chunk], clip):
            total[name] += values
    return {name: values.cpu().numpy() for name, values in total.items()}


def clip_rows(rows: Tensor, clip: float) -> Tensor:
    """Each row cut to a norm of at most `clip`, or zeros if it is not finite."""
    return _scaled(rows, _factors(_squares(rows), clip))


def _is_standard(model: nn.Sequential, flat: bool) -> bool:
    """Whether `_by_layer` is right: known layers, no hooks, and no weight frozen or used twice."""
    parameters = [parameter for layer in model for parameter in layer.parameters()]
    for layer in model:
        if type(layer) is nn.Flatten:
            known = flat = (layer.start_dim, layer.end_dim) == (1, -1)
        elif type(layer) is nn.Conv2d:
            plain = (layer.groups, layer.padding_mode) == (1, "zeros")
            known = plain and not isinstance(layer.padding, str)
        elif type(layer) is nn.Linear:
            known = flat
        else:
            known = type(layer) in _ROW_WISE and not getattr(layer, "inplace", False)
        if not known or layer._forward_hooks or layer._forward_pre_hooks:
            return False
    distinct = len(set(map(id, parameters))) == len(parameters)
    hooked = model._forward_hooks or model._forward_pre_hooks
    return distinct and not hooked and all(parameter.requires_grad for parameter in parameters)


def _by_layer(
    model: nn.Sequential, loss: Loss, inputs: Tensor, labels: Tensor, clip: float
) -> Iterator[tuple[str, Tensor]]:
    """A record's gradient in a layer is the product of what went in and what came back."""
    layers, outputs, values = [], [], inputs
    for name, layer in model._modules.items():
        assert layer is not None
        embeddings, values = values, layer(values)
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layers.append((name, layer, embeddings.detach()))
            outputs.append(values)
        if values.ndim == 4:  # pooling is several times faster in this layout
            values = values.contiguous(memory_format=torch.channels_last)
    errors = torch.autograd.grad(loss(Batch(inputs, embeddings, values, labels)).sum(), outputs)

    # Each parameter's gradients as rows, or for a dense weight as the two factors of each row.
    parts: dict[str, tuple[Tensor, Tensor | None]] = {}
    for (name, layer, entered), error in zip(layers, errors, strict=True):
        if isinstance(layer, nn.Conv2d):
            parts[f"{name}.weight"] = _kernel_gradients(layer, entered, error), None
            error = error.sum((2, 3))
        else:
            parts[f"{name}.weight"] = error, entered
        if layer.bias is not None:
            parts[f"{name}.bias"] = error, None
    squares = [
        _squares(rows) if right is None else _squares(rows) * _squares(right)
        for rows, right in parts.values()
    ]
    factors = _factors(torch.stack(squares).sum(0), clip)
    for name, (rows, right) in parts.items():
        if right is None:
            yield name, _weighted_sum(rows, factors)
        else:
            yield name, _scaled(rows, factors).T @ _precise(_kept(right, factors))


def _kernel_gradients(layer: nn.Conv2d, images: Tensor, errors: Tensor) -> Tensor:
    """Each record's, as that of one group in a convolution that has a group for each record."""
    records, (channels, *kernel) = len(images), layer.weight.shape
    gradients: Tensor = conv2d_weight(  # type: ignore[no-untyped-call]
        images.flatten(0, 1)[None],
        (records * channels, *kernel),
        errors.flatten(0, 1)[None],
        layer.stride,
        layer.padding,
        layer.dilation,
        groups=records,
    )
    return gradients.reshape(records, channels, *kernel)


class _Losses(nn.Module):
    """A model with its loss, as one module whose parameters `functional_call` can replace."""

    def __init__(self, model: nn.Module, head: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.model, self._loss, self._forward = model, loss, partial(forward, model, head)

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return self._loss(self._forward(inputs, labels)).sum()


def _by_record(
    losses: _Losses, inputs: Tensor, labels: Tensor, clip: float
) -> Iterator[tuple[str, Tensor]]:
    """Each record goes through the model as a batch of its own."""
    trained = {name: p.detach() for name, p in losses.named_parameters() if p.requires_grad}
    each = vmap(grad(partial(functional_call, losses)), (None, 0), randomness="different")
    gradients = each(trained, (inputs[:, None], labels[:, None]))
    factors = _factors(torch.stack([_squares(rows) for rows in gradients.values()]).sum(0), clip)
    for name, rows in gradients.items():
        yield name.removeprefix("model."), _weighted_sum(rows, factors)


def _squares(rows: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(_precise(rows).reshape(len(rows), -1), dim=1)
    return norms.double().square() + _UNDERFLOW


def _factors(squares: Tensor, clip: float) -> Tensor:
    """min(1, clip / norm), and 0 where the norm is infinite or NaN."""
    return (clip * squares.rsqrt()).clamp(max=1).nan_to_num(0)


def _kept(rows: Tensor, factors: Tensor) -> Tensor:
    """Zeros for the rows that do not count: 0 × NaN would spoil the sum."""
    return rows if factors.all() else rows.index_fill(0, (factors == 0).nonzero()[:, 0], 0)


def _scaled(rows: Tensor, factors: Tensor) -> Tensor:
    rows = _precise(_kept(rows, factors))
    return rows * factors.to(rows.dtype)[:, None]


def _weighted_sum(rows: Tensor, factors: Tensor) -> Tensor:
    rows = _precise(_kept(rows, factors))
    return torch.tensordot(factors.to(rows.dtype), rows, 1)  # type: ignore[no-any-return]


def _precise(values: Tensor) -> Tensor:
    """At least float32: a half-precision norm or sum errs by more than the sensitivity's margin."""
    return values.to(torch.promote_types(values.dtype, torch.float32))
