"""What one client can do with its own records."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from secfl.data.partition import Holding
from secfl.data.sources import Records, Schema
from secfl.learning.models import initialise, outputs
from secfl.seeds import derive_seed
from secfl.settings import Training
from secfl.tasks import Start, Weights

Penalty = Callable[[Tensor, Tensor], Tensor]
"""A term added to the cross-entropy, from a batch's embeddings h(x) and its labels."""


class Learner:
    """One client. The clients on a rank share `model`, so every task begins with `load`."""

    def __init__(
        self,
        number: int,
        holding: Holding,
        schema: Schema,
        model: nn.Sequential,
        training: Training,
    ) -> None:
        def tensors(records: Records) -> tuple[Tensor, Tensor]:
            return torch.from_numpy(schema.to_inputs(records.images)), torch.tensor(records.labels)

        self.number = number
        self.inputs, self.labels = tensors(holding.train)
        self.own: Weights = {}
        """A model that stays with this client, in methods that leave it one."""
        self._held_out = {"validation": tensors(holding.validation), "test": tensors(holding.test)}
        self._classes = schema.classes
        self._training = training
        self._model, self._body, self._head = model, model[:-1], model[-1]
        self._state = {name: tensor.numpy() for name, tensor in model.state_dict().items()}

    def load(self, start: Start | None) -> None:
        """Take these weights, fresh ones from this seed, or with None those kept by `keep`."""
        start = self.own if start is None else start
        if isinstance(start, int):
            initialise(self._model, start)
        else:
            for name, values in self._state.items():
                np.copyto(values, start[name])

    def weights(self) -> Weights:
        """The model's weights, as views that the next `load` or `fit` overwrites."""
        return dict(self._state)

    def keep(self) -> None:
        """Make the current weights this client's own."""
        self.own = {name: values.copy() for name, values in self._state.items()}

    def last_layer(self) -> NDArray[np.float64]:
        """A flat copy of the classifying layer's weights and biases."""
        flat = torch.cat([parameter.detach().flatten() for parameter in self._head.parameters()])
        return flat.double().numpy()

    def fit(self, seed: int, penalty: Penalty | None = None) -> None:
        """One round's epochs of SGD, in an order that depends on `seed` and the client alone."""
        generator = torch.Generator().manual_seed(derive_seed(seed, self.number))
        parameters = list(self._model.parameters())
        for _ in range(self._training.epochs):
            order = torch.randperm(len(self.labels), generator=generator)
            # Batches of nearly equal size: a last batch of one record would be a wild step.
            for batch in order.tensor_split(-(-len(order) // self._training.batch_size)):
                embeddings, labels = self._body(self.inputs[batch]), self.labels[batch]
                loss = cross_entropy(self._head(embeddings), labels)
                if penalty:
                    loss = loss + penalty(embeddings, labels)
                gradients = torch.autograd.grad(loss, parameters)
                # By hand, because the first use of torch.optim costs each rank a second.
                with torch.no_grad():
                    for parameter, gradient in zip(parameters, gradients, strict=True):
                        parameter.sub_(gradient, alpha=self._training.learning_rate)

    def class_means(self) -> Tensor:
        """The mean embedding of each class's training records; zeros for a class not held."""
        embeddings = outputs(self._body, self.inputs)
        sums = torch.zeros(self._classes, embeddings.shape[1]).index_add_(
            0, self.labels, embeddings
        )
        return sums / self.labels.bincount(minlength=self._classes).clamp(min=1)[:, None]

    def correct(
        self, model: Start | None, part: Literal["validation", "test"]
    ) -> NDArray[np.bool_]:
        """Load `model`, and say which of these records it classifies correctly."""
        self.load(model)
        inputs, labels = self._held_out[part]
        return (outputs(self._model, inputs).argmax(dim=1) == labels).numpy()
