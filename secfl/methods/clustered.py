"""`clustered`: find groups of similar clients on two servers, and train one model for each.

The step numbers are those of docs/methods.md. A star marks a reconstruction of our own.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from secfl.config.section import CHECKPOINTS, MAX_CLIENTS, QUORUM, Section
from secfl.config.settings import Config, Noise
from secfl.errors import ConfigError
from secfl.outcome import Cluster, Gain, Node, Outcome
from secfl.privacy.interface import Contribution, Course, Plan, Reveals
from secfl.privacy.ledger import Allowance
from secfl.protocols import two_means, two_means_as_described
from secfl.steps import local_update, prototype_pull, train
from secfl.tasks import Arrays, Members, Start, task

if TYPE_CHECKING:
    from secfl.federation.clients import Federation
    from secfl.learning.learner import Learner


# Shares of the training records' budget. The final training has the rest.
_SIGNATURE, _SPLIT, _PROBE, _MEANS = 0.02, 0.2, 0.1, 0.02
_SCORE = 0.8
"""The scores' share of the validation records' budget."""

_REVEALS: dict[str, Reveals] = {
    "two_means": {"gram": "servers", "labels": "servers"},
    "as_described": {"scalar_products": "server 0", "iteration_labels": "servers"},
}


class Settings(Section):
    noise: Noise = Field(
        default=0.001,
        description="Without privacy, the standard deviation that each server adds to every"
        " weight of the mean.",
    )
    probe_rounds: int | None = Field(
        default=None,
        gt=0,
        le=100_000,
        description="t, the rounds behind a signature or a score. If not set, a fifth of `rounds`.",
    )
    prototype_weight: float = Field(
        default=0.1, ge=0, le=1000, description="λ, the weight of the pull towards class means."
    )
    embedding_clip: float = Field(
        default=5.0,
        ge=1e-3,
        le=1e6,
        description="Under `record`, the largest norm of an embedding in a released class mean.",
    )
    min_gain: float = Field(
        default=0.01,
        ge=0,
        le=1,
        description="θ, the least gain in accuracy that keeps the search going.",
    )
    max_depth: int = Field(
        default=3, ge=0, le=16, description="There are at most 2^depth clusters."
    )
    min_size: int = Field(
        default=QUORUM,
        ge=QUORUM,
        le=MAX_CLIENTS,
        description="The smallest cluster; at least the quorum.",
    )
    split: Literal["two_means", "as_described"] = Field(
        default="two_means",
        description="`as_described` starts from random centres, and shows server 0 every scalar"
        " product.",
    )
    stop: Literal["sibling", "as_described"] = Field(
        default="sibling",
        description="`as_described` stops where neither child gains on its parent.",
    )
    true_groups: bool = Field(
        default=False,
        description="Skip the search and train on the planted groups, as a reference.",
    )

    def check(self, config: Config) -> None:
        if config.quorum > self.min_size:
            raise ConfigError(f"clustered.min_size must be at least the quorum of {config.quorum}.")
        data = config.data
        if self.true_groups and not data.planted:
            raise ConfigError(
                f"clustered.true_groups needs planted groups; {data.partition} has none."
            )
        if self.true_groups and data.clients // data.groups < self.min_size:
            raise ConfigError(
                f"clustered.true_groups needs at least {self.min_size} clients in each group."
            )


def plan(config: Config, settings: Settings) -> Plan:
    """A client lies on one path down the tree, so siblings' releases do not add up."""
    rounds, rate = _probe_rounds(config, settings), config.dp_sgd.sample_rate
    splits = _most_splits(config, settings)
    probes = splits and splits + 1
    budget = {
        "signature": Allowance(_SIGNATURE * bool(splits), splits * (rounds - 1), rate=rate),
        "split": Allowance(_SPLIT * bool(splits), splits, by_client=True),
        "probe": Allowance(_PROBE * bool(probes), probes * rounds, rate=rate),
    }
    search = tuple(budget)
    if settings.prototype_weight:
        budget["means"] = Allowance(_MEANS, probes + 1)
    rest = 1 - sum(allowance.share for allowance in budget.values())
    budget["final"] = Allowance(rest, config.rounds, rate=rate, inherits=search)
    scores = _SCORE * bool(probes)
    budget["score"] = Allowance(scores, probes + 2 * splits, "validation")
    budget["progress"] = Allowance(1 - scores, CHECKPOINTS, "validation", inherits=("score",))
    course = _course(settings, "final", config.rounds)
    return Plan(budget, course, rows=("signature",), reveals=_REVEALS[settings.split])


def run(federation: Federation, settings: Settings) -> Outcome:
    search = Search(federation, settings)
    everyone, groups = federation.clients, federation.config.data.groups
    if settings.true_groups:
        tree, partition = None, [everyone[group::groups] for group in range(groups)]
    elif not _most_splits(federation.config, settings):
        tree, partition = None, [everyone]
    else:
        [model] = search.probe([everyone])
        tree = search.grow(search.evaluate(everyone, model), model)
        partition = sorted(select(tree)[0])
    # Steps 8 and 9: the servers keep one fully trained model a cluster.
    models = train(federation, _course(settings, "final", federation.config.rounds), partition)
    return Outcome(
        list(map(Cluster, partition, models)), tree, unplaced=tuple(sorted(search.unplaced))
    )


def _most_splits(config: Config, settings: Settings) -> int:
    """On one path down the tree. Each takes at least `min_size` clients from it."""
    possible = max(config.data.clients // settings.min_size - 1, 0)
    return 0 if settings.true_groups else min(settings.max_depth, possible)


def _probe_rounds(config: Config, settings: Settings) -> int:
    """t = ⌈T/5⌉*, the rounds of a short training."""
    return settings.probe_rounds or math.ceil(config.rounds / 5)


def _course(settings: Settings, role: str, rounds: int) -> Course:
    """Step 5: from fresh weights, with each embedding drawn towards its class's mean."""
    if not settings.prototype_weight:
        return Course(role, rounds, local_update, settings.noise)
    update = partial(prototype_update, weight=settings.prototype_weight)
    return Course(role, rounds, update, settings.noise, embedding_clip=settings.embedding_clip)


class Split(NamedTuple):
    sides: list[Members]
    absent: Members
    """They sent no signature in time, and join the larger side."""


@dataclass(frozen=True)
class Search:
    """The servers' steps."""

    federation: Federation
    settings: Settings
    unplaced: set[int] = field(default_factory=set)

    @property
    def probe_rounds(self) -> int:
        return _probe_rounds(self.federation.config, self.settings)

    def split(self, members: Members) -> Split:
        """Steps 2 to 4: two sides, by the cosine distance between the members' signatures."""
        federation, settings, rounds = self.federation, self.settings, self.probe_rounds
        federation.expect(rounds, [members])
        course = Course("signature", rounds - 1, local_update, settings.noise)
        [model] = train(federation, course, [members])
        return federation.once(("split", members), Split, partial(self._sides, members, model), 1)

    def _sides(self, members: Members, model: Start) -> Split:
        federation, rounds = self.federation, self.probe_rounds
        seed = federation.seed("signature", members, rounds)
        rows, present = federation.gather(partial(signature, model=model, seed=seed), members)
        if self.settings.split == "as_described":
            labels = two_means_as_described(rows)
        else:
            labels = two_means(rows, min_size=min(self.settings.min_size, len(present) // 2))
        federation.end_round("split", members, rounds)
        sides = [tuple(np.array(present)[labels == side].tolist()) for side in (0, 1)]
        return Split(sides, tuple(sorted(set(members).difference(present))))

    def probe(self, clusters: list[Members]) -> list[Start]:
        """Step 5 for t rounds, to judge a cluster by."""
        self.federation.expect(self.probe_rounds, clusters)
        return train(self.federation, _course(self.settings, "probe", self.probe_rounds), clusters)

    def evaluate(self, members: Members, model: Start, **rivals: Start) -> Node:
        """Step 6*: the accuracy of `model`, and its gain on each rival, on the members' records."""
        step = partial(self._score, members, model, rivals)
        return self.federation.once(("score", members), Node, step, 1 + len(rivals))

    def _score(self, members: Members, model: Start, rivals: dict[str, Start]) -> Node:
        federation, gains = self.federation, dict[str, Any]()
        for name, rival in rivals.items():
            call = partial(compare, model=model, rival=rival)
            if (counts := federation.curator.count("score", call, members)) is None:
                raise federation.too_few(members)
            wins, losses = counts.values
            gains[name] = paired_gain(counts.records, wins, losses, counts.variance)
        if (accuracy := federation.accuracy("score", members, model)) is None:
            raise federation.too_few(members)
        return Node(members, accuracy, **gains)

    def grow(self, node: Node, model: Start, depth: int = 0) -> Node:
        """Step 7: split, train and score both children, and recurse on them or stop."""
        if depth == self.settings.max_depth:
            return replace(node, stopped="at the depth limit")
        if len(node.members) < 2 * self.settings.min_size:
            return replace(node, stopped="too small to split")
        sides, absent = self.split(node.members)
        if min(map(len, sides)) < self.settings.min_size:
            return replace(node, stopped="a side of its split was too small")
        larger = len(sides[1]) > len(sides[0])
        sides[larger] = tuple(sorted(sides[larger] + absent))
        self.unplaced.update(absent)
        models = self.probe(sides)
        children = [
            self.evaluate(sides[k], models[k], on_parent=model, on_sibling=models[1 - k])
            for k in (0, 1)
        ]
        if reason := reason_to_stop(children, self.settings):
            return replace(node, children=children, stopped=reason)
        grown = [self.grow(children[k], models[k], depth + 1) for k in (0, 1)]
        return replace(node, children=grown)


def paired_gain(records: int, wins: float, losses: float, noise: float) -> Gain:
    """The mean and standard error of a per-record difference that is 1, 0 or −1 (McNemar).

    `noise` is the variance of the privacy noise in each count. The error includes it, so that
    noise does not pass for a gain.
    """
    mean = (wins - losses) / records
    variance = max((wins + losses) / records - mean**2, 0.0)
    return Gain(mean, math.sqrt(variance / records + 2 * noise / records**2))


def reason_to_stop(children: list[Node], settings: Settings) -> str | None:
    """Step 7: as described, stop where neither child gains θ on its parent, or two errors*.

    By default* we ask if each child's model beats its sibling's on its own records. That gain is
    many times larger where the sides really differ, and one model's lucky start cancels out of it.
    """
    if settings.stop == "as_described":
        gains = [child.on_parent for child in children]
        gained = any(gain.mean > max(settings.min_gain, 2 * gain.error) for gain in gains)
        return None if gained else "neither child gained"
    first, second = (child.on_sibling for child in children)
    mean, error = (first.mean + second.mean) / 2, math.hypot(first.error, second.error) / 2
    return None if mean > max(settings.min_gain, 3 * error) else "its two sides are alike"


def select(node: Node) -> tuple[list[Members], float]:
    """Step 8: the partition of a node that scored best, and its mean gain on the node's model.

    A split at which step 7 stopped is within noise*, so the fewer clusters are preferred there.
    """
    clusters, gain = [], 0.0
    for child in [] if node.stopped else node.children:
        parts, further = select(child)
        clusters += parts
        gain += (child.on_parent.mean + further) * len(child.members) / len(node.members)
    return (clusters, gain) if gain > 0 else ([node.members], 0.0)


# The clients' steps.


@task
def signature(learner: Learner, *, model: Start, seed: int) -> NDArray[np.float64]:
    """Step 2: the last layer's mean gradient over a round's steps, at unit length (or zero)."""
    learner.load(model)
    gradient = learner.guard.last_layer_gradient(learner, seed)
    return gradient / (float(np.linalg.norm(gradient)) or 1.0)


@task
def prototype_update(
    learner: Learner, *, model: Start, seed: int, weight: float, released: Arrays | None = None
) -> Contribution:
    """Step 5: train on CE + λ·MSE(h(x), p_y), p being the class means."""
    learner.load(model)
    pull = prototype_pull(learner, learner.guard.class_means(learner, released or {}), weight)
    return learner.guard.update(learner, seed, pull)


@task
def compare(learner: Learner, *, model: Start, rival: Start) -> Contribution:
    """Step 6: how many validation records only `model` gets right, and how many only `rival`.

    Counts, not accuracies: a sum of fractions with different denominators can be taken apart.
    """
    ours, theirs = learner.correct(model, "validation"), learner.correct(rival, "validation")
    return learner.guard.tally(np.stack([ours & ~theirs, theirs & ~ours], axis=1))
