"""A user's own models and methods, and the Python call. This file holds the models too."""

import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load, load_file
from sklearn.metrics import recall_score
from torch import nn

import secfl
from secfl.config.loading import load_config
from secfl.data.partition import load_holdings
from secfl.errors import ConfigError, RunError
from secfl.learning.architectures import build_learners
from secfl.steps import local_update
from secfl.tasks import describe

ROOT = Path(__file__).parents[2]


class Awkward(nn.Module):
    """Its last layer is defined first. It has frozen and tied weights, a constant and dropout."""

    def __init__(self, shape, classes, norm=nn.Identity):
        super().__init__()
        self.out = nn.Linear(32, classes)
        self.frozen = nn.Linear(64, 64).requires_grad_(False)
        self.first, self.norm, self.drop = nn.Linear(64, 32), norm(32), nn.Dropout(0.1)
        self.second, self.twin = nn.Linear(32, 32), nn.Linear(32, 32)
        self.twin.weight = self.second.weight
        self.register_buffer("gain", torch.tensor(100.0))

    def forward(self, x):
        h = self.drop(self.norm(self.first(self.frozen(x.flatten(1)) * self.gain / 25)).relu())
        return self.out(h + self.twin(self.second(h).tanh()))


def with_batch_norm(shape, classes):
    return Awkward(shape, classes, nn.BatchNorm1d)


def in_float64(shape, classes):
    return Awkward(shape, classes).double()


def in_bfloat16(shape, classes):
    return Awkward(shape, classes).bfloat16()


def in_low_precision(shape, classes):
    torch.set_float32_matmul_precision("medium")
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))


def with_softmax(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes), nn.Softmax(1))


def three_classes(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 3))


def wrong_inputs(shape, classes):
    return nn.Linear(5, classes)


def no_arguments():
    return nn.Linear(5, 5)


def mixing_behind_zeros(shape, classes):
    model = nn.Sequential(Centred(shape, classes), nn.Linear(classes, classes))
    nn.init.zeros_(model[1].weight)
    return model


class Centred(nn.Linear):
    def __init__(self, shape, classes):
        super().__init__(64, classes)

    def forward(self, x):
        return super().forward((x - x.mean(0)).flatten(1))


@pytest.fixture
def here(tmp_path, monkeypatch):
    shutil.copy(__file__, tmp_path / "my_models.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def learner_of(factory, *settings):
    config = load_config(None, ["method=fedavg", f"model.name=my_models:{factory}", *settings])
    return build_learners(config, [0])[0]


@pytest.mark.parametrize(
    ("factory", "settings", "cause"),
    [
        ("Awkward", [], "not those of the layer taken for its last. Name that in model.head"),
        ("Awkward", ["model.head=fc"], "no layer fc. It has out, frozen"),
        ("with_batch_norm", ["model.head=out"], r"\(norm.num_batches_tracked\).*GroupNorm"),
        ("with_batch_norm", ["model.head=out", "privacy.unit=client"], "GroupNorm"),
        ("Centred", [], "mixes the records of a batch"),
        ("mixing_behind_zeros", [], "mixes the records of a batch"),
        ("Awkward", ["model.head=out", "dp_sgd.sample_rate=0.5"], "as dropout is"),
        ("with_softmax", [], "with no softmax"),
        ("three_classes", [], r"shape \(5, 3\) for 5 records, but there are 10 classes"),
        ("wrong_inputs", [], r"failed on a batch of shape \(5, 1, 8, 8\)"),
        ("no_arguments", [], "given a record's shape and the classes"),
        ("absent", [], "defines no function or class absent"),
        ("Awkward", ["model.name=absent:model"], "no module absent"),
        ("Awkward", ["model.head=out", "device=cuda:99"], "CUDA devices here"),
    ],
)
def test_a_model_that_cannot_train_safely_is_refused_with_its_cause(here, factory, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        learner_of(factory, *settings)


@pytest.mark.parametrize("unit", ["none", "record"])
@pytest.mark.parametrize(
    ("factory", "dtype"), [("in_float64", torch.float64), ("in_bfloat16", torch.bfloat16)]
)
def test_types_are_kept_and_only_what_trains_travels(here, factory, dtype, unit):
    learner = learner_of(factory, "model.head=out", f"privacy.unit={unit}")
    sent = local_update(learner, model=1, seed=0)
    names = {name.partition(".")[0] for name in (sent if unit == "none" else sent.values)}
    assert names == {"out", "first", "second", "twin"}
    saved = load(learner.network.export(learner.weights()))
    assert {values.dtype for values in saved.values()} == {dtype}
    torch.testing.assert_close(saved, learner.network.module.state_dict(), rtol=0.01, atol=1e-6)


def test_a_factory_cannot_lower_the_precision_that_the_sensitivity_rests_on(here):
    learner_of("in_low_precision").load(1)
    assert torch.get_float32_matmul_precision() == "highest"
    assert not torch.backends.cudnn.allow_tf32


def test_the_python_call_trains_an_own_model_that_plain_torch_loads(here):
    settings = {
        "method": "fedavg", "rounds": np.int64(4), "privacy.unit": "none", "data.partition": "iid",
        "model": {"name": "my_models:with_batch_norm", "head": "out"},
    }  # fmt: skip
    seen = []
    result = secfl.train(settings=settings, out="run", ranks=4, watch=seen.append)
    assert seen == result.rounds()
    assert [metrics.round for metrics in seen] == [1, 2, 3, 4]
    assert result == secfl.Result.open("run")

    model = with_batch_norm((1, 8, 8), 10)
    model.load_state_dict(load_file("run/models/cluster-0.safetensors"))
    torch.testing.assert_close(model.state_dict(), result.model().state_dict())
    assert model.gain == 100
    assert model.norm.running_mean.abs().max() > 0.1
    inputs, labels = learner_of("with_batch_norm", "model.head=out", "privacy.unit=none").parts[
        "test"
    ]
    accuracy = (model.eval()(inputs).argmax(1) == labels).float().mean().item()
    assert accuracy == pytest.approx(result.summary.client_accuracy[0], abs=5e-4)
    assert result.summary.accuracy > 0.8

    config = load_config(Path("run/config.toml"))
    scores = []
    for client, holding in load_holdings(config.data, config.seed, range(8))[0].items():
        np.save("test.npy", holding.test.values)
        answers = np.array(result.predict("test.npy", client), int)
        held = np.unique(holding.test.labels)
        scores.append(recall_score(holding.test.labels, answers, labels=held, average="macro"))
    assert result.summary.balanced_accuracy == pytest.approx(np.mean(scores), abs=5e-4)


def test_the_python_call_names_a_bad_setting():
    with pytest.raises(ConfigError, match=r"Did you mean data\.clients"):
        secfl.train(settings={"data.clinets": 4})
    with pytest.raises(ConfigError, match="as settings="):
        secfl.train({"rounds": 3})
    with pytest.raises(ConfigError, match="module:name"):
        secfl.train(settings={"model.name": with_softmax})


def test_a_slip_in_a_method_is_named(here):
    source = (ROOT / "examples/fine_tune.py").read_text()
    (here / "slipped.py").write_text(
        source.replace("settings.rounds, check", "settings.foo, check")
    )
    with pytest.raises(ConfigError, match=r"slipped\.plan failed. AttributeError.*foo"):
        load_config(None, ["method=slipped"])
    with pytest.raises(RunError, match="with_softmax: mark it with @task"):
        describe(partial(with_softmax))


def test_the_method_in_the_docs_runs_under_privacy_and_passes_its_audit(tmp_path):
    source = (ROOT / "examples/fine_tune.py").read_text()
    [block] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/new-method.md").read_text(), re.S)
    assert block == source
    assert source.count("\n") < 60
    (tmp_path / "fine_tune.py").write_text(source)
    settings = ["method=fine_tune", "fine_tune.rounds=12", "rounds=5", "data.clients=4"]
    command = [sys.executable, "-P", "-m", "secfl"]
    options = [*(f"--set={s}" for s in settings), "--ranks=4", "--out=run"]
    job = subprocess.run(
        [*command, "train", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert job.returncode == 0, job.stderr
    summary = secfl.Result.open(tmp_path / "run").summary
    assert (summary.epsilon, len(summary.clusters)) == (8, 4)
    assert summary.accuracy > 0.6  # one model for both groups stays under a half
    audit = subprocess.run(
        [*command, "audit", "run", "--trust-method"], cwd=tmp_path, capture_output=True
    )
    assert audit.returncode == 0, audit.stdout
