"""Per-record clipping, against one backward pass for each record."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from secfl.learning.clipping import clipped_sum
from secfl.learning.models import build_model


def loss(batch):
    losses = nn.functional.cross_entropy(batch.logits, batch.labels, reduction="none")
    return losses + 0.1 * batch.embeddings.square().mean(dim=1)


def built_in(name):
    return lambda: build_model(name, (1, 16, 20), classes=5, hidden=8)


def around(*middle):
    return nn.Sequential(nn.Flatten(), nn.Linear(320, 8), *middle, nn.Linear(8, 5))


def frozen():
    model = around(nn.ReLU())
    model[1].weight.requires_grad_(False)
    return model


class Residual(nn.Linear):
    def forward(self, x):
        return x + super().forward(x).tanh()


MODELS = {
    **{name: built_in(name) for name in ("linear", "mlp", "cnn", "tanh_cnn", "resnet")},
    "uneven-kernel": lambda: nn.Sequential(
        nn.Conv2d(1, 2, (3, 5), (2, 3), (0, 1), (2, 1), bias=False), nn.Flatten(), nn.Linear(72, 5)
    ),
    "group-norm": lambda: around(nn.GroupNorm(2, 8)),
    "in-place": lambda: around(nn.ReLU(inplace=True)),
    "own-layer": lambda: around(Residual(8, 8)),
    "tied": lambda: around(*[nn.Linear(8, 8), nn.Tanh()] * 2),
    "frozen": frozen,
    "float64": lambda: around(nn.Tanh()).double(),
}


def records(model, count):
    inputs = torch.rand(count, 1, 16, 20) * torch.logspace(-1, 1, count).view(-1, 1, 1, 1)
    return inputs.to(next(model.parameters()).dtype), torch.randint(5, (count,))


def flat(sums):
    return np.concatenate([values.ravel() for values in sums.values()])


def one_by_one(model, inputs, labels):
    model = copy.deepcopy(model).double()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for x, y in zip(inputs.double()[:, None], labels[:, None], strict=True):
        h = model[:-1](x)
        value = nn.functional.cross_entropy(model[-1](h), y) + 0.1 * h.square().mean()
        yield torch.cat([g.flatten() for g in torch.autograd.grad(value, trained)]).numpy()


@pytest.mark.parametrize("name", MODELS)
def test_the_sum_is_that_of_gradients_clipped_one_by_one(name):
    torch.manual_seed(0)
    model = MODELS[name]()
    inputs, labels = records(model, 300 if name in ("mlp", "tied") else 20)
    gradients = np.stack([*one_by_one(model, inputs, labels)])
    norms = np.linalg.norm(gradients, axis=1)
    clip = float(np.median(norms))
    found = flat(clipped_sum(model, model[-1], loss, inputs, labels, clip))
    assert np.linalg.norm(found - np.minimum(1, clip / norms) @ gradients) < 1e-4 * clip


@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
@pytest.mark.parametrize("name", ["linear", "mlp", "cnn", "tanh_cnn", "group-norm"])
def test_a_record_whose_gradient_is_not_finite_counts_as_zero(name, poison):
    model = MODELS[name]()
    inputs, labels = records(model, 6)
    rest = flat(clipped_sum(model, model[-1], loss, inputs[1:], labels[1:], 1))
    inputs[0] = poison
    np.testing.assert_allclose(
        flat(clipped_sum(model, model[-1], loss, inputs, labels, 1)), rest, atol=1e-5
    )


def test_an_empty_sample_sums_to_zeros():
    model = MODELS["cnn"]()
    sums = clipped_sum(model, model[-1], loss, *records(model, 0), 1)
    assert sums.keys() == model.state_dict().keys()
    assert not flat(sums).any()


@pytest.mark.parametrize("name", ["mlp", "group-norm"])
def test_half_precision_does_not_carry_a_record_past_the_clip(name):
    model = MODELS[name]().bfloat16()
    for x, y in zip(*records(model, 20), strict=True):
        norm = np.linalg.norm(flat(clipped_sum(model, model[-1], loss, x[None], y[None], 1e-4)))
        assert norm == pytest.approx(1e-4, rel=1e-5)


class Largest(TorchDispatchMode):
    """The most bytes in any tensor that is made."""

    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes())
        return result


@pytest.mark.parametrize("activation", [nn.ReLU, nn.GELU], ids=["by-layer", "by-record"])
def test_memory_does_not_grow_with_batch_times_parameters(activation):
    model = nn.Sequential(nn.Flatten(), nn.Linear(320, 512), activation(), nn.Linear(512, 5))
    with Largest() as largest:
        clipped_sum(model, model[-1], loss, *records(model, 300), 1)
    assert 0 < largest.size < 300 * 320 * 512 * 4 / 10
