"""`distill`: clients of any architecture learn from each other's prototypes and logits.

No weights travel. The step numbers are those of docs/methods.md. A star marks a reconstruction of
our own.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from secfl.config.section import MAX_CLIENTS, QUORUM, Section
from secfl.config.settings import Config, Training
from secfl.errors import ConfigError
from secfl.federation.sampling import most_turns
from secfl.learning.rules import SGD, Rule, WeightedSam
from secfl.outcome import Cluster, Outcome
from secfl.privacy.interface import Contribution, Plan, Reveals
from secfl.privacy.ledger import Allowance
from secfl.privacy.mechanisms import Derived
from secfl.seeds import derive_seed
from secfl.steps import one_training, prototype_pull
from secfl.tasks import Arrays, Members, task

if TYPE_CHECKING:
    from torch import Tensor

    from secfl.data.schema import Schema
    from secfl.federation.clients import Federation
    from secfl.learning.learner import Learner
    from secfl.learning.network import Batch

_MEANS = 0.05
"""The class sums' share of the training records' budget."""

_CONCENTRATION = 0.2
"""Of a mix's Dirichlet weights*. One record mostly leads: even blends look like no class."""

_NOISY = {"sharpness": 1 / 3, "keep_biases": False, "learning_rate": 0.03, "epochs": 1}
"""At γ = 1/3 the step is the mean of its two gradients, which has the least noise. At 0.7 it has
3.8 times as much."""

_LARGEST_LOGIT = 1024.0
_MOST_BYTES = 2**30


class Settings(Section):
    """Under `record` the defaults are `sharpness` 1/3, `keep_biases` false, `learning_rate` 0.03
    and `epochs` 1."""

    samples: int = Field(
        default=2000,
        ge=0,
        le=100_000,
        description="M, the pseudo samples. 0 turns distillation off.",
    )
    samples_a_round: int = Field(
        default=200,
        gt=0,
        le=100_000,
        description="How many of them a round uses, in turn. This sets its bytes.",
    )
    mix: int = Field(default=5, gt=0, le=1000, description="n, the public records in each.")
    sample_noise: float = Field(
        default=0.05, ge=0, le=1000, description="σ, the noise in each of their values."
    )
    prototype_weight: float = Field(
        default=1.0,
        ge=0,
        le=1000,
        description="λ, the weight of the pull towards the global prototypes. 0 turns it off.",
    )
    embedding_clip: float = Field(
        default=5.0,
        ge=1e-3,
        le=1e6,
        description="Under `record`, the largest norm of an embedding in a prototype.",
    )
    min_holders: int = Field(
        default=QUORUM,
        ge=QUORUM,
        le=MAX_CLIENTS,
        description="Without privacy, the fewest clients of a class whose prototype is opened.",
    )
    radius: float = Field(
        default=0.01, gt=0, le=1000, description="ρ, how far the sharpness-aware step looks."
    )
    sharpness: float = Field(default=0.7, ge=0, lt=1, description="γ: 0 is SGD, and 0.5 is SAM.")
    sample_weights: bool = Field(
        default=True,
        description="Whether a client's logits count for more near a prototype. If not, all weigh"
        " 1.",
    )
    tau: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="A fixed weight of the soft labels. If not set, it rises from 0 to 1 over the"
        " rounds.",
    )
    keep_biases: bool = Field(
        default=True,
        description="Whether a client shifts the global logits to its own mean for each class.",
    )
    learning_rate: float = Field(
        default=0.1, gt=0, le=1000, description="Of SGD on the pseudo samples."
    )
    epochs: int = Field(default=2, gt=0, le=1000, description="Passes over them in a round.")

    @property
    def rule(self) -> Rule:
        """Step 3."""
        return WeightedSam(self.radius, self.sharpness) if self.sharpness else SGD

    @property
    def uses_prototypes(self) -> bool:
        return bool(self.prototype_weight or (self.samples and self.sample_weights))

    def tuned(self, config: Config) -> Self:
        defaults = _NOISY if config.privacy.unit == "record" else {}
        return self.model_copy(
            update={k: defaults[k] for k in defaults.keys() - self.model_fields_set}
        )

    def check(self, config: Config) -> None:
        if self.samples and not config.data.public:
            raise ConfigError(
                "distill mixes its pseudo samples from records that are public. Set data.public to"
                " a file of them, or to how many of data.source may be made public."
            )


def plan(config: Config, settings: Settings) -> Plan:
    means = _MEANS * settings.uses_prototypes
    budget = one_training(config, alone=settings.rule, share=1 - means)
    if means:
        budget["means"] = Allowance(means, most_turns(config))
    # Without noise, one bit a class is opened: whether it has enough holders.
    reveals: Reveals = {"reveal": "servers"} if means and not config.privacy.is_on else {}
    return Plan(budget, own_models=True, derived=("logits",), reveals=reveals)


def run(federation: Federation, settings: Settings) -> Outcome:
    everyone, rounds = federation.clients, federation.config.rounds
    _check_widths(federation)
    if settings.samples:
        pseudo = federation.at_first_server(
            partial(pseudo_data, federation.config, settings, federation.census.schema)
        )
        federation.hand_out(partial(remember, pseudo=pseudo), everyone)
    knowledge = Arrays()
    for number in federation.rounds("final", rounds, [knowledge]):
        members, seed = (
            federation.invite("final", everyone, number),
            federation.seed("final", everyone, number),
        )
        tau = (number - 1) / rounds if settings.tau is None else settings.tau
        federation.ask(partial(learn, seed=seed, knowledge=knowledge, tau=tau), members)
        if number < rounds:
            knowledge |= global_knowledge(federation, members, number, settings)
        accuracy = federation.measure_progress(everyone, number, None)
        federation.end_round("final", everyone, number, accuracy)
    return Outcome([Cluster(everyone, model=None)])


def _check_widths(federation: Federation) -> None:
    model, census = federation.config.model, federation.census
    widths = {width: model.of(client) for client, width in enumerate(census.widths) if width}
    if len(widths) > 1:
        found = " and ".join(f"{name} has {width}" for width, name in widths.items())
        raise ConfigError(
            f"distill needs one embedding width, but {found}."
            " That is the number of inputs to a model's last layer."
        )


def pseudo_data(config: Config, settings: Settings, schema: Schema) -> Arrays:
    """Step 1: each sample is a weighted mix of a few public records, plus noise."""
    from secfl.data.partition import load_public  # here, so that reading a config stays quick

    public = load_public(config.data, config.seed, schema)
    rng = np.random.default_rng(derive_seed(config.seed, "pseudo"))
    count = min(settings.samples, config.rounds * settings.samples_a_round)
    if count * public[0].nbytes > _MOST_BYTES:
        raise ConfigError(f"{count:,} pseudo samples would take over 1 GiB. Lower distill.samples.")
    samples = settings.sample_noise * rng.standard_normal((count, *schema.shape), np.float32)
    for sample in samples:
        chosen = rng.choice(len(public), min(settings.mix, len(public)), replace=False)
        shares = rng.dirichlet(np.full(len(chosen), _CONCENTRATION))
        sample += np.tensordot(shares, public[chosen], 1)
    return {"samples": samples}


def global_knowledge(
    federation: Federation, members: Members, number: int, settings: Settings
) -> Arrays:
    """Steps 4 and 6: P_j = Σ n_j·p_j / Σ n_j and Z_m = Σ v_m·z_m / Σ v_m, summed in shares."""
    knowledge, call = Arrays(), partial(weighted_logits, number=number)
    if settings.samples and (sums := federation.derived_sums("logits", call, members)):
        logits = _LARGEST_LOGIT * sums["logits"] / np.maximum(sums["weights"], 1e-6)[:, None]
        knowledge |= {"logits": logits.astype(np.float32), "round": np.array(number)}
    if settings.uses_prototypes:
        clip, fewest = settings.embedding_clip, settings.min_holders
        knowledge |= federation.curator.class_means(members, None, clip, fewest)
    return knowledge


# The clients' steps.


@task
def remember(learner: Learner, *, pseudo: Arrays) -> None:
    learner.received |= pseudo


@task
def learn(learner: Learner, *, seed: int, tau: float, knowledge: Arrays) -> None:
    """Step 7 on the last round's knowledge, then steps 2 and 3 on the client's own records."""
    settings: Settings = learner.settings
    learner.load(None)
    learner.received |= knowledge
    if "logits" in knowledge:
        distil(learner, seed, tau, settings)
    pull = prototype_pull(learner, knowledge, settings.prototype_weight)
    learner.guard.fit(learner, seed, pull, rule=settings.rule)
    learner.keep()


@task
def weighted_logits(learner: Learner, *, number: int) -> Contribution:
    """Steps 4 and 5: the logits z_m of each pseudo sample, and its weight v_m."""
    learner.load(None)
    embeddings, logits = learner.outputs(samples_of(learner, number))
    weights = sample_weights(
        embeddings, logits, learner.received if learner.settings.sample_weights else {}
    )
    return Derived({"logits": weights[:, None] * logits / _LARGEST_LOGIT, "weights": weights})


def samples_of(learner: Learner, number: int) -> NDArray[np.float32]:
    """A round's part of the pseudo samples*. On fresh ones clients judge, and do not recite."""
    samples = learner.received["samples"]
    size = min(learner.settings.samples_a_round, len(samples))
    return samples.take(range((number - 1) * size, number * size), axis=0, mode="wrap")


def sample_weights(embeddings: NDArray[Any], logits: NDArray[Any], known: Arrays) -> NDArray[Any]:
    """Step 5*: v = 1 / (1 + ‖h(x) − P_ŷ‖), or 1 where the class ŷ has no prototype."""
    if "means" not in known:
        return np.ones(len(logits))
    labels = logits.argmax(axis=1)
    distances = np.linalg.norm(embeddings - known["means"][labels], axis=1)
    return np.where(known["held"][labels], 1 / (1 + distances), 1.0)


def distil(learner: Learner, seed: int, tau: float, settings: Settings) -> None:
    """Step 7: τ·KL(softmax Z ‖ softmax z) + (1 − τ)·CE(z, ŷ), with τ = r/R* and ŷ = argmax Z*.

    Up to a constant, that is the cross-entropy against τ·softmax Z + (1 − τ)·ŷ. The samples are
    public and the model is already protected, so this step spends no budget.
    """
    network, received = learner.network, learner.received
    samples = network.tensor(samples_of(learner, int(received["round"])))
    teacher = network.tensor(received["logits"])
    if settings.keep_biases:  # * or the others' label mix would replace the client's own
        teacher = teacher + (network.outputs(samples)[1] - teacher).mean(0)
    targets = tau * teacher.softmax(1)
    targets[range(len(targets)), teacher.argmax(1)] += 1 - tau

    def loss(batch: Batch) -> Tensor:
        return -(batch.labels * batch.logits.log_softmax(1)).sum(1)

    training = Training(learning_rate=settings.learning_rate, epochs=settings.epochs)
    learner.descend(samples, targets, loss, seed, training)
