"""`distill`, step by step. This file is also the program on the ranks."""

import copy
import json
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.special import softmax
from torch import nn

from secfl.config.loading import load_config
from secfl.data.partition import load_holdings, load_public
from secfl.errors import BudgetError, ConfigError
from secfl.learning.network import Network
from secfl.learning.rules import SGD, WeightedSam
from secfl.methods import distill
from secfl.methods.distill import (
    distil,
    learn,
    pseudo_data,
    sample_weights,
    samples_of,
    weighted_logits,
)
from secfl.predict import predict_file
from secfl.privacy.mechanisms import Derived
from secfl.privacy.prototypes import noised_means
from secfl.protocols import MeanPlan

PLAIN = ("method=distill", "privacy.unit=none", "data.partition=iid")
ONE_STEP = ("training.epochs=1", "training.batch_size=1000")
MIXED = "model.name=mlp,cnn,resnet"
CLIENTS = 5


def gradient_at(model, inputs, labels, shift=None):
    model = copy.deepcopy(model).train()
    for parameter, offset in zip(model.parameters(), shift or (), strict=False):
        parameter.data += offset
    nn.functional.cross_entropy(model(inputs), labels).backward()
    return [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize(
    ("weight", "part"), [(0, 0), (0.5, 1), (0.7, 7 / 3)], ids=["sgd", "sam", "wsam"]
)
def test_the_step_is_sgd_at_zero_and_sam_at_a_half(learner_for, weight, part):
    learner, _ = learner_for(*PLAIN, *ONE_STEP, "training.learning_rate=0.3")
    learner.load(1)
    model, records = copy.deepcopy(learner.network.module), (learner.inputs, learner.labels)
    here = gradient_at(model, *records)
    norm = torch.cat([g.flatten() for g in here]).norm()
    there = gradient_at(model, *records, [0.5 * g / norm for g in here])
    learner.fit(0, None, WeightedSam(0.5, weight))
    moved = learner.network.module.parameters()
    for before, after, g, h in zip(model.parameters(), moved, here, there, strict=True):
        assert (g - h).norm() > 0.01 * g.norm()
        torch.testing.assert_close(after, before - 0.3 * ((1 - part) * g + part * h))


def test_batch_norm_statistics_follow_the_first_pass_alone(learner_for):
    learner, _ = learner_for(*PLAIN, *ONE_STEP)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 9), nn.BatchNorm1d(9), nn.Linear(9, 10))
    buffers = []
    for rule in (SGD, WeightedSam(2.0, 0.7)):
        module = copy.deepcopy(model)
        learner.network = Network(module, module[-1], None, dict(module.named_buffers()))
        learner.fit(0, None, rule)
        buffers.append(dict(module.named_buffers()))
    torch.testing.assert_close(*buffers, rtol=0, atol=0)
    assert buffers[1]["2.num_batches_tracked"] == 1


def test_under_record_both_gradients_are_paid_for_on_samples_of_their_own(learner_for, monkeypatch):
    settings = ("method=distill", "distill.sharpness=0.5", "dp_sgd.steps=3", "rounds=1")
    learner, _ = learner_for(*settings, "dp_sgd.sample_rate=0.5")
    samples, clipped = [], learner.clipped_gradients
    watched = lambda *args: samples.append(tuple(args[2])) or clipped(*args)  # noqa: E731
    monkeypatch.setattr(learner, "clipped_gradients", watched)
    learn(learner, seed=0, tau=0.0, knowledge={})
    assert len(set(samples)) == learner.guard.ledger.releases.total() == 6
    assert learner.guard.ledger.is_used_up("final")


def test_pseudo_samples_mix_records_that_no_client_holds():
    config = load_config(None, [*PLAIN, "data.public=6", "distill.mix=3", "distill.sample_noise=0"])
    holdings, schema = load_holdings(config.data, config.seed, range(8))
    parts = [part for holding in holdings.values() for part in vars(holding).values()]
    public = load_public(config.data, config.seed, schema).reshape(6, -1)
    held = {row.tobytes() for part in parts for row in schema.to_inputs(part.values)}
    assert len(held) == 1797 - 6
    assert not held & {row.tobytes() for row in public}

    samples = pseudo_data(config, config.distill, schema)["samples"].reshape(-1, 64)
    shares = np.linalg.lstsq(public.T, samples.T)[0].T
    np.testing.assert_allclose(shares @ public, samples, atol=1e-5)
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-4)
    assert shares.min() > -1e-4
    assert (shares > 1e-4).sum(axis=1).max() == 3
    noisy = config.distill.model_copy(update={"sample_noise": 0.05})
    noise = pseudo_data(config, noisy, schema)["samples"].reshape(-1, 64) - samples
    assert noise.std() == pytest.approx(0.05, rel=0.05)


def test_rounds_take_the_pseudo_samples_in_turn(learner_for):
    learner, _ = learner_for(*PLAIN, "distill.samples_a_round=2")
    learner.received["samples"] = np.arange(5)
    assert [samples_of(learner, r).tolist() for r in (1, 2, 3)] == [[0, 1], [2, 3], [4, 0]]


def test_nearer_samples_weigh_more_and_a_class_with_no_prototype_weighs_one():
    known = {"means": np.array([[0.0, 0.0], [9.0, 9.0]]), "held": np.array([True, False])}
    embeddings, logits = np.array([[0, 0], [3, 4], [3, 4]]), np.array([[1, 0], [1, 0], [0, 1]])
    assert sample_weights(embeddings, logits, known).tolist() == [1, 1 / 6, 1]
    assert sample_weights(embeddings, logits, {}).tolist() == [1, 1, 1]


def test_distilling_follows_tau_times_kl_plus_the_rest_times_cross_entropy(learner_for, rng):
    learner, _ = learner_for(
        *PLAIN, "model.name=linear", "distill.learning_rate=0.5", "distill.epochs=1"
    )
    samples, teacher = rng.random((20, 1, 8, 8)), rng.normal(size=(20, 10))
    learner.received |= {"samples": samples, "logits": teacher, "round": np.array(1)}
    learner.load(1)
    bias, logits = learner.weights()["1.bias"].copy(), learner.outputs(samples)[1]
    distil(learner, 0, 0.3, learner.settings)
    teacher = teacher - teacher.mean(0) + logits.mean(0)
    ours, labels = softmax(logits, 1), np.eye(10)[teacher.argmax(1)]
    gradient = 0.3 * (ours - softmax(teacher, 1)) + 0.7 * (ours - labels)
    np.testing.assert_allclose(
        learner.weights()["1.bias"], bias - 0.5 * gradient.mean(0), atol=1e-6
    )


def test_a_round_distils_and_then_trains_with_the_pull_to_prototypes(learner_for, rng):
    settings = (*PLAIN, *ONE_STEP, "distill.sharpness=0", "distill.prototype_weight=3")
    learner, _ = learner_for(*settings)
    learner.received["samples"] = rng.random((20, 1, 8, 8))
    known = {"means": rng.random((10, 128)), "held": np.arange(10) < 5}
    known |= {"logits": 5 * rng.normal(size=(20, 10)), "round": np.array(1)}
    learner.received |= known
    learner.load(None)
    distil(learner, 7, 0.5, learner.settings)
    model, labels = copy.deepcopy(learner.network.module), learner.labels
    pull = (model[:-1](learner.inputs) - torch.tensor(known["means"])[labels]).square().mean(1)
    loss = (
        nn.functional.cross_entropy(model(learner.inputs), labels)
        + 3 * (pull * (labels < 5)).mean()
    )
    expected = model[1].weight - 0.2 * torch.autograd.grad(loss, model[1].weight)[0]
    learn(learner, seed=7, tau=0.5, knowledge=known)
    np.testing.assert_allclose(learner.own["1.weight"], expected.detach(), atol=1e-6)

    embeddings, logits = learner.outputs(learner.received["samples"])
    weights, sent = sample_weights(embeddings, logits, known), weighted_logits(learner, number=1)
    assert weights.min() < 0.5
    np.testing.assert_allclose(sent.values["weights"], weights)
    np.testing.assert_allclose(1024 * sent.values["logits"], weights[:, None] * logits)


def test_the_servers_divide_by_the_weights_and_raise_tau_over_the_rounds():
    config = load_config(
        None, [*PLAIN, "rounds=4", "distill.prototype_weight=0", "distill.sample_weights=false"]
    )
    asked, federation = [], mock.Mock(config=config, census=mock.Mock(widths=[128]))
    federation.rounds.return_value = range(1, 5)
    federation.ask = lambda call, _: asked.append(call.keywords["tau"])
    federation.derived_sums.return_value = {
        "logits": np.array([[3.0]]) / 1024,
        "weights": np.array([0.5]),
    }
    distill.run(federation, config.distill)
    assert asked == [0, 0.25, 0.5, 0.75]
    assert distill.global_knowledge(federation, (), 1, config.distill)["logits"].item() == 6


def test_under_noise_a_class_with_a_small_count_has_no_prototype():
    records = np.array([0, 90, 110, 1000])  # the noise in a mean of 100 values is 100 / records
    known = noised_means(
        {"embeddings": 0.05 * np.outer(records, np.ones(100)), "counts": records / 2}, 10, 4
    )
    assert known["held"].tolist() == [False, False, True, True]
    np.testing.assert_allclose(known["means"][2:], 4 * 0.05)


def test_only_a_privately_trained_model_may_answer_without_noise(learner_for):
    plan, values = MeanPlan(1, 3), {"x": np.ones(2)}
    guard = learner_for("method=distill")[0].guard
    assert guard.admit("logits", Derived(values), plan) == values
    with pytest.raises(BudgetError):
        guard.admit("logits", values, plan)
    with pytest.raises(BudgetError):
        learner_for("method=fedavg", "privacy.unit=client")[0].guard.admit(
            "x", Derived(values), plan
        )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["method=distill", "privacy.unit=client"], "cannot run with"),
        (["method=fedavg", MIXED], "need one architecture"),
        (["method=distill", "data.source=mine.npz", "data.classes=3"], "data.public"),
        (["model.name=mlp,vgg"], "'vgg' is not one of"),
    ],
)
def test_settings_that_cannot_distil_are_refused(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config(None, settings)


def test_different_embedding_widths_are_refused_before_training(secfl, tmp_path):
    settings = ("--set=method=distill", "--set=model.name=mlp,linear")
    job = secfl("train", *settings, "--ranks=4", "--out", tmp_path)
    assert job.returncode
    assert "mlp has 128 and linear has 64" in job.stderr
    assert not (tmp_path / "metrics.jsonl").read_text()


def test_mixed_architectures_learn_and_each_client_predicts_with_its_own_model(train, tmp_path):
    settings = (*PLAIN, MIXED, "data.clients=3", "data.records=600", "rounds=4")
    folder, summary = train(
        *settings, "training.learning_rate=0.1", "distill.samples=32", "aggregation=plain"
    )
    assert summary["accuracy"] > 0.6
    assert summary["clusters"] == [[0], [1], [2]]
    assert len({len(load_file(path)) for path in (folder / "models").iterdir()}) == 3
    config = load_config(folder / "config.toml")
    for client, holding in load_holdings(config.data, config.seed, range(3))[0].items():
        np.save(tmp_path / "test.npy", holding.test.values)
        labels = np.array(predict_file(folder, client, tmp_path / "test.npy"), int)
        expected = summary["client_accuracy"][str(client)]
        assert (labels == holding.test.labels).mean() == pytest.approx(expected, abs=5e-4)


@pytest.fixture(scope="module")
def knowledge(mpirun, tmp_path_factory):
    """What the servers opened in one round, and what each client put in."""
    cwd = tmp_path_factory.mktemp("knowledge")
    settings = (*PLAIN, "model.name=mlp,cnn", f"data.clients={CLIENTS}", "rounds=2")
    job = mpirun(4, __file__, "train", *(f"--set={s}" for s in settings), "--out=run", cwd=cwd)
    assert job.returncode == 0, job.stderr
    clients = [np.load(cwd / f"client-{client}.npz") for client in range(CLIENTS)]
    return np.load(cwd / "opened.npz"), clients, cwd / "run"


def test_secure_global_knowledge_is_the_plain_one_within_the_stated_error(knowledge):
    opened, clients, _ = knowledge
    logits, counts, sums = (sum(c[key] for c in clients) for key in ("logits", "counts", "sums"))
    assert np.abs(opened["logits"] - logits / CLIENTS).max() < 1024 * 2.0**-20
    common = slice(2, None)
    error = (
        256 * max(c["counts"].sum() for c in clients) * 2.0**-20 * CLIENTS / counts[common].min()
    )
    assert np.abs(opened["means"][common] - sums[common] / counts[common, None]).max() < error
    assert error < 0.05 * opened["means"].max()


def test_a_class_of_one_or_two_holders_is_not_opened(knowledge):
    opened, clients, _ = knowledge
    assert sum(c["counts"] > 0 for c in clients)[:3].tolist() == [1, 2, 3]
    assert opened["held"].tolist() == [False, False] + [True] * 8
    for name in ("embeddings", "counts"):
        assert not opened[name][:2].any()
        assert opened[name][2].any()
    assert opened["holders"].tolist() == opened["held"].tolist()


def test_bytes_a_round_do_not_depend_on_the_model_and_are_under_2_percent_of_fedavgs(knowledge):
    lines = (knowledge[2] / "openings.jsonl").read_text().splitlines()
    shapes = {
        line["name"]: line["shapes"] for line in map(json.loads, lines) if line["kind"] == "sum"
    }
    assert shapes["logits"] == {"logits": [200, 10], "weights": [200]}
    assert shapes["means"] == {"embeddings": [10, 128], "counts": [10], "holders": [10]}
    uploaded = json.loads((knowledge[2] / "summary.json").read_text())["phases"]["final"][
        "uploaded"
    ]
    assert uploaded / CLIENTS < 0.02 * 4 * 215_370  # the cnn on 28 × 28 images


if __name__ == "__main__":
    from secfl.cli import main
    from secfl.learning.learner import Learner
    from secfl.parties import Server

    prepare, keep, mean, opened = Learner.prepare, Learner.keep, Server.mean, {}
    global_knowledge = distill.global_knowledge

    def with_rare_classes(self, schema):
        """Class k has k + 1 holders, for k up to 2."""
        prepare(self, schema)
        self.labels[self.labels < min(self.number, 3)] = 9

    def keep_and_note(self):
        if not self.own:
            sums, counts = self.class_sums()
            logits = self.outputs(self.received["samples"][:200])[1]
            np.savez(f"client-{self.number}", sums=sums, counts=counts, logits=logits)
        keep(self)

    def noted_mean(self, *args, **options):
        result = mean(self, *args, **options)
        opened.update(result.value if "holders" in result.value else {})
        return result

    def noted_knowledge(federation, *args):
        result = global_knowledge(federation, *args)
        federation.at_first_server(lambda: np.savez("opened", **opened, **result))
        return result

    Learner.prepare, Learner.keep, Server.mean = with_rare_classes, keep_and_note, noted_mean
    distill.global_knowledge = noted_knowledge
    main()
