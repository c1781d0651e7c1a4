"""From a model's name to a `Network`: a built-in one, or a user's, checked before it trains."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from secfl.data.partition import load_holdings
from secfl.data.schema import Schema
from secfl.errors import ConfigError, RunError
from secfl.learning.learner import Learner
from secfl.learning.models import build_model, initialise
from secfl.learning.network import Network
from secfl.plugins import describe, load_factory, names_a_factory
from secfl.settings import Config, Model


def build_learners(
    config: Config, clients: Sequence[int], out: Path | None = None
) -> dict[int, Learner]:
    """Those with one architecture share a network, and take turns with it."""
    holdings, schema = load_holdings(config.data, config.seed, clients)
    names = sorted({config.model.of(client) for client in clients})
    networks = {name: build_network(name, config, schema, clients[0]) for name in names}
    return {
        c: Learner(c, holdings[c], schema, networks[config.model.of(c)], config, out)
        for c in clients
    }


def build_network(name: str, config: Config, schema: Schema, rank: int = 0) -> Network:
    """On the config's device. `rank` spreads the clients over a machine's GPUs."""
    draw = drawing(name, config.model, schema)
    module = draw(config.seed)
    head, statistics = _head(module, name, config.model.head), set[str]()
    if names_a_factory(name):
        statistics = _try_out(draw(config.seed), name, config, schema)
    elif config.privacy.unit != "record":  # a quarter faster; per-record gradients choose their own
        module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Network(module.to(_device(config.device, rank)), head, draw, statistics)


def load_network(path: Path, name: str, settings: Model, schema: Schema) -> Network:
    """A saved model, on the CPU."""
    draw = drawing(name, settings, schema)
    if names_a_factory(name):
        module = draw(0)
    else:
        with torch.device("meta"):  # the file sets the memory used, not sizes that a summary claims
            module = build_model(name, schema.shape, schema.classes, settings.hidden)
    try:
        types = {key: values.dtype for key, values in module.state_dict().items()}
        weights = {key: values.to(types[key]) for key, values in load_file(path).items()}
        module.load_state_dict(weights, assign=True)
    except (OSError, SafetensorError) as error:
        raise RunError(f"Cannot read the model {path}: {error}.") from None
    except (RuntimeError, KeyError):
        raise RunError(f"{path} does not hold this run's {name} model.") from None
    if not all(values.isfinite().all() for values in module.parameters()):
        raise RunError(f"{path} holds weights that are not finite: its training diverged.")
    return Network(module, _head(module, name, settings.head), draw)


def drawing(name: str, settings: Model, schema: Schema) -> Callable[[int], nn.Module]:
    """A function from a seed to a fresh model."""
    return partial(_own if names_a_factory(name) else _built_in, name, settings, schema)


def _built_in(name: str, settings: Model, schema: Schema, seed: int) -> nn.Module:
    model = build_model(name, schema.shape, schema.classes, settings.hidden)
    initialise(model, seed)
    return model


def _own(name: str, settings: Model, schema: Schema, seed: int) -> nn.Module:
    factory = load_factory(name)
    torch.manual_seed(seed)
    try:
        module = factory(schema.shape, schema.classes)
    except Exception as error:
        call = f"{name}({schema.shape}, {schema.classes})"
        raise ConfigError(
            f"{call} failed. {describe(error)}. It is given a record's shape and the classes."
        ) from None
    if not isinstance(module, nn.Module):
        raise ConfigError(f"{name} returned a {type(module).__name__}, not a torch.nn.Module.")
    if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
        raise ConfigError(f"{name} has lazy layers. Call the model once in the factory.")
    return module


def _head(module: nn.Module, name: str, head: str | None) -> nn.Module:
    """The classifying layer: the one named, or else the last `nn.Linear` that the model defines."""
    layers: dict[str, nn.Module] = dict(module.named_modules())
    dense = [key for key, layer in layers.items() if isinstance(layer, nn.Linear)]
    if head and names_a_factory(name):
        if head not in layers:
            raise ConfigError(f"model.head: {name} has no layer {head}. It has {', '.join(dense)}.")
        return layers[head]
    if not dense:
        raise ConfigError(f"{name} has no nn.Linear. Name its last layer in model.head.")
    return layers[dense[-1]]


def _try_out(module: nn.Module, name: str, config: Config, schema: Schema) -> set[str]:
    """Run a copy on made-up records. Returns its statistics: the buffers that training changes."""
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ConfigError(f"{name} has no weights to train.")
    network = Network(module.cpu(), _head(module, name, config.model.head), lambda _: module)
    before = {key: buffer.clone() for key, buffer in module.named_buffers()}
    inputs = network.tensor(torch.rand(5, *schema.shape))
    others = torch.cat([inputs[:1], 1 - 2 * inputs[1:]])
    last: list[torch.Tensor] = []
    network.head.register_forward_hook(lambda _, __, output: last.append(output))

    def logits(batch: torch.Tensor, training: bool) -> torch.Tensor:
        network.train(0 if training else None)
        return network(batch).logits.detach()

    try:
        pairs = [(logits(inputs, mode), logits(others, mode)) for mode in (True, False)]
    except Exception as error:
        raise ConfigError(
            f"{name} failed on a batch of shape {tuple(inputs.shape)}. {describe(error)}"
        ) from None
    if (found := tuple(pairs[1][1].shape)) != (5, schema.classes):
        raise ConfigError(
            f"{name} gives outputs of shape {found} for 5 records, but there are"
            f" {schema.classes} classes. It must give one logit for each."
        )
    head = last[-1].detach().flatten(1)
    if head.shape != found or not _same(head.softmax(1), pairs[1][1].softmax(1)):
        raise ConfigError(
            f"The outputs of {name} are not those of the layer taken for its last. Name that in"
            " model.head, and return logits, with no softmax."
        )
    changed = {key for key, buffer in module.named_buffers() if not buffer.equal(before[key])}
    unit = config.privacy.unit
    mixes = unit == "record" and not all(_same(first[0], second[0]) for first, second in pairs)
    if mixes or (changed and unit != "none"):
        culprit = f" ({min(changed)})" if changed else ""
        raise ConfigError(
            f"{name} mixes the records of a batch, or keeps statistics of them{culprit}, as"
            f' BatchNorm does. privacy.unit = "{unit}" cannot protect that. Use GroupNorm.'
        )
    return changed


def _same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.allclose(
        first, second, rtol=max(1e-4, 4 * torch.finfo(first.dtype).eps), atol=1e-6
    )


def _device(name: str, rank: int) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    present, wanted = torch.cuda.device_count(), torch.device(name).index
    if (wanted or 0) >= present:
        raise ConfigError(
            f'device is "{name}", but torch {torch.__version__} finds {present} CUDA devices here.'
        )
    return torch.device("cuda", rank % present if wanted is None else wanted)
