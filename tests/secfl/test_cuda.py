"""Training on a GPU, against the CPU. Skipped where there is none."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from secfl.privacy.mechanisms import MARGIN
from secfl.tasks import to_vector

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def images(tmp_path, rng):
    path = tmp_path / "images.npz"
    np.savez(path, x=rng.random((1200, 1, 28, 28), np.float32), y=rng.integers(10, size=1200))
    return f"data.source={path}", "data.classes=10", "data.clients=3", "data.partition=iid"


@pytest.mark.parametrize("model", ["mlp", "cnn", "wide_cnn", "tanh_cnn", "resnet"])
def test_one_more_record_moves_the_sum_by_the_clip_at_most(learner_for, images, model):
    torch.set_float32_matmul_precision("medium")
    learner, _ = learner_for("method=fedavg", f"model.name={model}", "device=cuda", *images)
    learner.load(0)
    assert learner.inputs.is_cuda
    sums = [to_vector(learner.clipped_gradients(0.1, None, np.arange(n))) for n in range(70)]
    moves = np.linalg.norm(np.diff(sums, axis=0), axis=1)
    assert 0.099 < moves.min() <= moves.max() < 0.1 * MARGIN

    on_cpu, _ = learner_for("method=fedavg", f"model.name={model}", *images)
    on_cpu.load(0)
    expected = to_vector(on_cpu.clipped_gradients(0.1, None, np.arange(69)))
    assert np.linalg.norm(sums[-1] - expected) < 0.01 * np.linalg.norm(expected)


def models_of(folder):
    paths = sorted(folder.rglob("*.safetensors"))
    assert paths
    return np.concatenate([to_vector(load_file(path)) for path in paths])


def test_a_seed_gives_one_model_and_it_is_close_to_the_cpus(train):
    settings = ("method=fedavg", "model.name=cnn", "rounds=2")
    first, second, on_cpu = (
        models_of(train(*settings, f"device={device}")[0]) for device in ("cuda", "cuda:0", "cpu")
    )
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, on_cpu, atol=5e-3)


@pytest.mark.parametrize(
    ("unit", "settings", "accuracy"),
    [
        ("record", ["method=clustered"], 0.8),
        ("none", ["method=clustered", "rounds=20"], 0.9),
        ("client", ["method=fedavg", "data.partition=iid", "rounds=2"], 0.0),
        ("record", ["method=local_dp", "data.partition=iid"], 0.6),
        ("none", ["method=local_dp", "data.partition=iid", "rounds=20"], 0.8),
        ("record", ["method=distill", 'model.name=["mlp", "resnet"]', "rounds=3"], 0.0),
        ("none", ["method=distill", 'model.name=["mlp", "cnn", "resnet"]', "rounds=10"], 0.6),
    ],
)
def test_each_method_trains_and_passes_its_audit(train, secfl, unit, settings, accuracy):
    folder, summary = train("device=cuda", *settings, unit=unit, ranks=5)
    assert summary["accuracy"] > accuracy
    assert np.isfinite(models_of(folder)).all()
    audit = secfl("audit", folder)
    assert audit.returncode == 0, audit.stdout


@pytest.mark.parametrize(
    ("factory", "unit"),
    [("with_batch_norm", "none"), ("in_bfloat16", "record"), ("in_float64", "record")],
)
def test_an_own_model_trains_and_loads_without_a_gpu(train, monkeypatch, factory, unit):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    settings = (f"model.name=test_own_code:{factory}", "model.head=out", "data.partition=iid")
    folder, summary = train("method=fedavg", "rounds=30", "device=cuda", *settings, unit=unit)
    assert summary["accuracy"] > 0.3
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    program = f"import secfl; secfl.Result.open({str(folder)!r}).model()"
    subprocess.run([sys.executable, "-c", program], check=True)
