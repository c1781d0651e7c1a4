"""The examples, and the Python in the README and the docs, run as written."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.datasets import load_diabetes

from secfl.config.loading import load_config
from secfl.config.writing import to_toml

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
EXPERIMENTS = sorted(file for file in ROOT.glob("launch/*.toml") if "roster" not in file.name)


def numbers(text):
    return [float(number) for number in re.findall(r"-?\d+\.?\d*(?:e-\d+)?", text)]


def test_two_party_statistics_are_those_of_the_pooled_table(mpirun):
    table = load_diabetes(scaled=False).data[:, 2:4]
    expected = [*table.mean(0), *table.std(0), np.corrcoef(table.T)[0, 1], sum(table[:, 0] >= 30)]
    job = mpirun(3, EXAMPLES / "two_party_statistics.py")
    assert numbers(job.stdout) == pytest.approx(expected, abs=2e-4), job.stderr


def test_linear_regression_finds_the_least_squares_solution(capsys):
    example = runpy.run_path(EXAMPLES / "linear_regression.py", run_name="__main__")
    solution = np.linalg.lstsq(example["features"], example["targets"])[0]
    assert numbers(capsys.readouterr().out) == pytest.approx(solution, abs=2e-4)


def test_the_torch_loop_learns(mpirun):
    job = mpirun(6, EXAMPLES / "torch_loop.py")
    accuracies = numbers(job.stdout)[1::2]
    assert len(accuracies) == 3, job.stderr
    assert np.mean(accuracies) > 0.85


def test_the_custom_channel_carries_a_comparison():
    command = [sys.executable, EXAMPLES / "custom_channel.py"]
    assert subprocess.check_output(command, text=True, timeout=60) == "server 1 is richer\n"


def test_hospitals_average_over_tls():
    command = [sys.executable, EXAMPLES / "tls_mean.py"]
    assert subprocess.check_output(command, text=True, timeout=60) == "5.20 days\n"


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def assert_promises(block, output):
    promised = re.findall(r"print\(.*\)  # (.*)", block)
    assert promised
    for text in promised:
        assert text.removesuffix(" ...") in output


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(block, id=f"{page}:{number}")
        for page in ("README.md", "docs/embedding.md")
        for number, block in enumerate(python_blocks(page), 1)
    ],
)
def test_a_program_in_the_docs_prints_what_its_comments_say(block, mpirun, tmp_path):
    (tmp_path / "program.py").write_text(block)
    ranks = re.match(r"# mpirun -n (\d+)", block)
    job = mpirun(ranks[1] if ranks else 1, tmp_path / "program.py")
    assert job.returncode == 0, job.stderr
    assert_promises(block, job.stdout)


def test_the_guides_train_from_python_load_the_model_and_train_an_own_one(tmp_path):
    [call], [load, own] = python_blocks("docs/training.md"), python_blocks("docs/models.md")
    (tmp_path / "my_models.py").write_text(own)
    (tmp_path / "script.py").write_text(call + load)
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert_promises(call, output)
    [command] = re.findall(r"```sh\n(.*)\n```", (ROOT / "docs/models.md").read_text())
    subprocess.run([sys.executable, "-m", *command.split(), "--ranks=4"], cwd=tmp_path, check=True)
    assert "out.weight" in load_file(tmp_path / "own/models/cluster-0.safetensors")


def test_the_configuration_page_is_the_one_that_the_schema_gives():
    generator = runpy.run_path(ROOT / "docs/configuration.py")
    assert generator["page"]() == generator["PAGE"].read_text(), "Run docs/configuration.py"


@pytest.mark.parametrize("file", EXPERIMENTS, ids=lambda file: file.name)
def test_each_experiment_file_is_a_config_that_is_saved_as_it_was_read(file, tmp_path):
    config = load_config(file)
    (tmp_path / "saved.toml").write_text(to_toml(config))
    assert load_config(tmp_path / "saved.toml") == config


def test_every_link_in_the_docs_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w\- ]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"
