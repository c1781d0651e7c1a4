"""From a model's name to a `Network`: a built-in one, or a user's, checked before it trains."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from secfl.config.plugins import describe, load_factory, names_a_factory
from secfl.config.settings import Config, Model
from secfl.data.partition import load_holdings
from secfl.data.schema import Schema
from secfl.errors import ConfigError, RunError
from secfl.learning.learner import Learner
from secfl.learning.models import build_model, initialise
from secfl.learning.network import Network
from secfl.learning.trial import try_out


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
        copy = draw(config.seed).cpu()
        trial = Network(copy, _head(copy, name, config.model.head), draw)
        statistics = try_out(trial, name, config, schema)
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
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ConfigError(f"{name} has no weights to train.")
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


def _device(name: str, rank: int) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    present, wanted = torch.cuda.device_count(), torch.device(name).index
    if (wanted or 0) >= present:
        raise ConfigError(
            f'device is "{name}", but torch {torch.__version__} finds {present} CUDA devices here.'
        )
    return torch.device("cuda", rank % present if wanted is None else wanted)
