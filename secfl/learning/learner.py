"""What one client can do with its own records."""

import copy
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from secfl.config import method_plan
from secfl.data.partition import Holding
from secfl.data.sources import Records, Schema
from secfl.learning.clipping import Batch, Loss, clip_rows, clipped_sum, forward
from secfl.learning.models import initialise, outputs
from secfl.privacy.ledger import Ledger
from secfl.privacy.units import UNITS
from secfl.seeds import derive_seed
from secfl.settings import Config
from secfl.tasks import Arrays, Start, Weights


class Learner:
    """One client. The clients on a rank share `model`, so every task begins with `load`."""

    def __init__(
        self,
        number: int,
        holding: Holding,
        schema: Schema,
        model: nn.Sequential,
        config: Config,
    ) -> None:
        def tensors(records: Records) -> tuple[Tensor, Tensor]:
            return torch.from_numpy(schema.to_inputs(records.images)), torch.tensor(records.labels)

        self.number, self.config = number, config
        self.inputs, self.labels = tensors(holding.train)
        self.counts = {"training": len(holding.train), "validation": len(holding.validation)}
        ledger = Ledger(config.privacy, method_plan(config).budget)
        self.guard = UNITS[config.privacy.unit].guard(config, ledger)
        """Whatever is computed from the records to leave the client goes through it."""
        self.notes: dict[str, Any] = {}
        """What a method remembers from round to round."""
        self.own: Weights = {}
        """A model that stays with this client, in methods that leave it one."""
        self._held_out = {"validation": tensors(holding.validation), "test": tensors(holding.test)}
        self._classes = schema.classes
        self._training = config.training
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

    def frozen(self) -> nn.Module:
        """A copy of the model as it is now, through which no gradient flows."""
        return copy.deepcopy(self._model).requires_grad_(False)

    def fit(self, seed: int, penalty: Loss | None = None) -> None:
        """One round's epochs of SGD, in an order that depends on `seed` and the client alone."""
        generator = torch.Generator().manual_seed(derive_seed(seed, self.number))
        parameters = list(self._model.parameters())
        for _ in range(self._training.epochs):
            order = torch.randperm(len(self.labels), generator=generator)
            # Batches of nearly equal size: a last batch of one record would be a wild step.
            for chosen in order.tensor_split(-(-len(order) // self._training.batch_size)):
                batch = forward(self._model, self.inputs[chosen], self.labels[chosen])
                gradients = torch.autograd.grad(_losses(batch, penalty).mean(), parameters)
                # By hand, because the first use of torch.optim costs each rank a second.
                with torch.no_grad():
                    for parameter, gradient in zip(parameters, gradients, strict=True):
                        parameter.sub_(gradient, alpha=self._training.learning_rate)

    def clipped_gradients(
        self, clip: float, penalty: Loss | None, sample: NDArray[np.intp] | None
    ) -> Arrays:
        """The sum of the clipped gradients of these training records, or of all."""
        chosen = slice(None) if sample is None else torch.from_numpy(sample)
        loss = partial(_losses, penalty=penalty)
        return clipped_sum(self._model, loss, self.inputs[chosen], self.labels[chosen], clip)

    def clipped_last_layer_gradients(self, clip: float) -> Arrays:
        """The same for the cross-entropy, with the last layer's part clipped by itself."""
        head, embeddings = nn.Sequential(nn.Flatten(), self._head), outputs(self._body, self.inputs)
        return clipped_sum(head, _losses, embeddings, self.labels, clip)

    def class_sums(self, clip: float | None = None) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each class, the sum of its training records' embeddings, and their number."""
        embeddings = outputs(self._body, self.inputs)
        if clip:
            embeddings = clip_rows(embeddings.double(), clip)
        sums = embeddings.new_zeros(self._classes, embeddings.shape[1])
        counts = self.labels.bincount(minlength=self._classes).to(sums.dtype)
        return sums.index_add_(0, self.labels, embeddings).numpy(), counts.numpy()

    def class_means(self) -> NDArray[Any]:
        """The mean embedding of each class's training records; zeros for a class not held."""
        sums, counts = self.class_sums()
        means: NDArray[Any] = sums / np.maximum(counts, 1)[:, None]
        return means

    def correct(
        self, model: Start | None, part: Literal["validation", "test"]
    ) -> NDArray[np.bool_]:
        """Load `model`, and say which of these records it classifies correctly."""
        self.load(model)
        inputs, labels = self._held_out[part]
        return (outputs(self._model, inputs).argmax(dim=1) == labels).numpy()


def _losses(batch: Batch, penalty: Loss | None = None) -> Tensor:
    losses = cross_entropy(batch.logits, batch.labels, reduction="none")
    return losses + penalty(batch) if penalty else losses
