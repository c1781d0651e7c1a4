"""Running a user's model on made-up records, to refuse one that cannot be trained as promised."""

import torch
from torch import Tensor, nn

from secfl.config.plugins import describe
from secfl.config.settings import Config
from secfl.data.schema import Schema
from secfl.errors import ConfigError
from secfl.learning.network import Network

_RECORDS = 5


def try_out(network: Network, name: str, config: Config, schema: Schema) -> set[str]:
    """It spoils the network, and returns its statistics: the buffers that training changes."""
    module, unit = network.module, config.privacy.unit
    before = {key: buffer.clone() for key, buffer in module.named_buffers()}
    for parameter in network.trained.values():  # a layer that starts at zero hides those before it
        parameter.data += 0.01 * torch.randn_like(parameter)
    inputs = network.tensor(torch.rand(_RECORDS, *schema.shape))
    _check_outputs(network, name, inputs, schema.classes)

    def first_record(batch: Tensor, seed: int | None) -> Tensor:
        network.train(seed)
        _, embeddings, logits, _ = network(batch)
        return torch.cat([embeddings[0], logits[0]]).detach()

    others = torch.cat([inputs[:1], 1 - 2 * inputs[1:]])
    alike = [_same(first_record(inputs, seed), first_record(others, seed)) for seed in (0, None)]
    norms = [
        layer for layer in module.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)
    ]
    changed = {key for key, buffer in module.named_buffers() if not buffer.equal(before[key])}
    if (unit == "record" and (norms or not all(alike))) or (unit != "none" and changed):
        culprit = f" ({min(changed)})" if changed else ""
        raise ConfigError(
            f"{name} mixes the records of a batch, or keeps statistics of them{culprit}, as"
            f' BatchNorm does. privacy.unit = "{unit}" cannot protect that. Use GroupNorm.'
        )
    is_sampled = unit == "record" and config.dp_sgd.sample_rate < 1
    if is_sampled and not _same(first_record(inputs, 0), first_record(inputs, 1)):
        raise ConfigError(
            f"{name} is random in training, as dropout is. One record in the sample would then"
            " change the others' draws. Remove that, or set dp_sgd.sample_rate = 1."
        )
    return changed


def _check_outputs(network: Network, name: str, inputs: Tensor, classes: int) -> None:
    last: list[Tensor] = []
    try:
        with network.head.register_forward_hook(lambda _, __, output: last.append(output)):
            network.train(0)
            network(inputs)
            _, logits = network.outputs(inputs)
    except Exception as error:
        raise ConfigError(
            f"{name} failed on a batch of shape {tuple(inputs.shape)}. {describe(error)}"
        ) from None
    if logits.shape != (_RECORDS, classes):
        raise ConfigError(
            f"{name} gives outputs of shape {tuple(logits.shape)} for {_RECORDS} records, but there"
            f" are {classes} classes. It must give one logit for each."
        )
    head = last[-1].flatten(1)
    if head.shape != logits.shape or not _same(head.softmax(1), logits.softmax(1)):
        raise ConfigError(
            f"The outputs of {name} are not those of the layer taken for its last. Name that in"
            " model.head, and return logits, with no softmax."
        )


def _same(first: Tensor, second: Tensor) -> bool:
    tolerance = max(1e-4, 4 * torch.finfo(first.dtype).eps)
    return torch.allclose(first, second, rtol=tolerance, atol=1e-6)
