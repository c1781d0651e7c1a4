"""What one client can do with its own records."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from secfl.config.method import method_plan, method_settings
from secfl.config.settings import Config, Training
from secfl.data.partition import Holding
from secfl.data.schema import Records, Schema
from secfl.disk.client_folder import ClientFolder
from secfl.learning.clipping import clip_rows, clipped_sum
from secfl.learning.network import Batch, Loss, Network
from secfl.learning.rules import SGD, Rule
from secfl.privacy.ledger import Ledger
from secfl.privacy.units import UNITS
from secfl.seeds import derive_seed
from secfl.tasks import Arrays, Start, Weights

Part = Literal["training", "validation", "test"]


class Learner:
    """One client. The clients on a rank share a `network`, so every task begins with `load`."""

    def __init__(
        self,
        number: int,
        holding: Holding,
        schema: Schema,
        network: Network,
        config: Config,
        out: Path | None = None,
    ) -> None:
        self.number, self.config, self.network, self.holding = number, config, network, holding
        self.settings: Any = method_settings(config)
        """The method's table."""
        self.prepare(schema)
        ledger = Ledger(config.privacy, method_plan(config).budget)
        self.guard = UNITS[config.privacy.unit].guard(config, ledger)
        """Whatever is computed from the records to leave the client goes through it."""
        self.notes: Arrays = {}
        """What a method remembers from round to round. An entry is saved when it is replaced."""
        self.received: Arrays = {}
        """What the servers sent for later. It is not saved, so they send it again on resuming."""
        self.folder = ClientFolder(number, out)
        self.own: Weights = {}
        """A model that stays with this client, in methods that leave it one."""

    @property
    def own_start(self) -> Start:
        """The client's own model, or until it has one, the same fresh weights as every client."""
        return self.own or derive_seed(
            self.config.seed, "final", [*range(self.config.data.clients)]
        )

    def prepare(self, schema: Schema) -> None:
        """Turn the records into a model's inputs."""

        def tensors(records: Records) -> tuple[Tensor, Tensor]:
            inputs = self.network.tensor(schema.to_inputs(records.values))
            return inputs, torch.tensor(records.labels, device=inputs.device)

        self.schema, holding = schema, self.holding
        self.parts: dict[Part, tuple[Tensor, Tensor]] = {
            "training": tensors(holding.train),
            "validation": tensors(holding.validation),
            "test": tensors(holding.test),
        }
        self.inputs, self.labels = self.parts["training"]

    def load(self, start: Start | None) -> None:
        """Take these weights, fresh ones from this seed, or with None the client's own."""
        self.network.load(self.own_start if start is None else start)

    def weights(self) -> Weights:
        """The model's weights, as views that the next `load` or `fit` overwrites."""
        return self.network.weights()

    def keep(self) -> None:
        """Make the current weights this client's own."""
        self.own = {name: values.copy() for name, values in self.weights().items()}

    def last_layer(self) -> NDArray[np.float64]:
        """A flat copy of the classifying layer's weights and biases."""
        return _array(torch.cat([p.flatten() for p in self.network.head.parameters()]))

    def frozen(self) -> nn.Module:
        """A copy of the model as it is now, through which no gradient flows."""
        return copy.deepcopy(self.network.module).requires_grad_(False).eval()

    def outputs(self, inputs: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The embeddings and the logits of inputs that are not the client's."""
        embeddings, logits = self.network.outputs(self.network.tensor(inputs))
        return _array(embeddings), _array(logits)

    def fit(self, seed: int, penalty: Loss | None = None, rule: Rule = SGD) -> None:
        """One round's epochs on the training records, with no protection: see `Guard.fit`."""
        loss = partial(_losses, penalty=penalty)
        self.descend(self.inputs, self.labels, loss, seed, self.config.training, rule)

    def descend(
        self,
        inputs: Tensor,
        labels: Tensor,
        loss: Loss,
        seed: int,
        settings: Training,
        rule: Rule = SGD,
    ) -> None:
        """Minibatch descent, in an order that depends on `seed` and the client alone."""
        network, seed = self.network, derive_seed(seed, self.number)
        generator, parameters = torch.Generator().manual_seed(seed), list(network.trained.values())
        network.train(derive_seed(seed, "dropout"))

        def gradient(inputs: Tensor, labels: Tensor) -> list[Tensor]:
            mean = loss(network(inputs, labels)).mean()
            return list(torch.autograd.grad(mean, parameters, materialize_grads=True))

        for _ in range(settings.epochs):
            order = torch.randperm(len(labels), generator=generator).to(inputs.device)
            # Batches of nearly equal size: a last batch of one record would be a wild step.
            for chosen in order.tensor_split(-(-len(order) // settings.batch_size)):
                steps = rule.direction(network, partial(gradient, inputs[chosen], labels[chosen]))
                # By hand, because the first use of torch.optim costs each rank a second.
                with torch.no_grad():
                    for parameter, step in zip(parameters, steps, strict=True):
                        parameter.sub_(step, alpha=settings.learning_rate)

    def direction(self, rule: Rule, gradient: Callable[[], Arrays]) -> Arrays:
        """`rule` applied to gradients that are arrays."""
        network = self.network
        steps = rule.direction(network, lambda: [*map(network.tensor, gradient().values())])
        return {
            name: s.cpu().float().numpy() for name, s in zip(network.trained, steps, strict=True)
        }

    def clipped_gradients(
        self, clip: float, penalty: Loss | None, sample: NDArray[np.intp] | None, seed: int = 0
    ) -> Arrays:
        """The sum of the clipped gradients of these training records, or of all."""
        network, chosen = self.network, slice(None) if sample is None else torch.from_numpy(sample)
        network.train(derive_seed(seed, self.number))
        loss, inputs, labels = partial(_losses, penalty=penalty), self.inputs, self.labels
        return clipped_sum(network.module, network.head, loss, inputs[chosen], labels[chosen], clip)

    def clipped_last_layer_gradients(self, clip: float) -> Arrays:
        """The same for the cross-entropy, with the last layer's part clipped by itself."""
        head, (embeddings, _) = self.network.head, self.network.outputs(self.inputs)
        return clipped_sum(nn.Sequential(head), head, _losses, embeddings, self.labels, clip)

    def class_sums(self, clip: float | None = None) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each class, the sum of its training records' embeddings, and their number."""
        embeddings = self.network.outputs(self.inputs)[0].double()
        if clip:
            embeddings = clip_rows(embeddings, clip)
        sums = embeddings.new_zeros(self.schema.classes, embeddings.shape[1])
        counts = self.labels.bincount(minlength=self.schema.classes)
        return _array(sums.index_add_(0, self.labels, embeddings)), _array(counts)

    def class_means(self) -> Arrays:
        """The mean embedding of each class's training records, and which classes are held."""
        sums, counts = self.class_sums()
        return {"means": sums / np.maximum(counts, 1)[:, None], "held": counts > 0}

    def correct(self, model: Start | None, part: Part) -> NDArray[np.bool_]:
        """Load `model`, and say which of these records it classifies correctly."""
        self.load(model)
        inputs, labels = self.parts[part]
        return (self.network.outputs(inputs)[1].argmax(dim=1) == labels).cpu().numpy()


def _losses(batch: Batch, penalty: Loss | None = None) -> Tensor:
    losses = cross_entropy(batch.logits, batch.labels, reduction="none")
    return losses + penalty(batch) if penalty else losses


def _array(values: Tensor) -> NDArray[np.float64]:
    return values.detach().cpu().double().numpy()
