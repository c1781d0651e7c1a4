"""The examples, and the Python in the README and the embedding guide, run as written."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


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
    job = mpirun(7, EXAMPLES / "torch_loop.py")
    accuracies = numbers(job.stdout)[1::2]
    assert len(accuracies) == 4, job.stderr
    assert np.mean(accuracies) > 0.85


def test_the_custom_channel_carries_a_comparison():
    command = [sys.executable, EXAMPLES / "custom_channel.py"]
    assert subprocess.check_output(command, text=True, timeout=60) == "server 1 is richer\n"


def test_hospitals_average_over_tls():
    command = [sys.executable, EXAMPLES / "tls_mean.py"]
    assert subprocess.check_output(command, text=True, timeout=60) == "5.20 days\n"


def python_blocks(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [pytest.param(block, id=f"{page}:{number}") for number, block in enumerate(blocks, 1)]


@pytest.mark.parametrize("block", python_blocks("README.md") + python_blocks("docs/embedding.md"))
def test_a_program_in_the_docs_prints_what_its_comments_say(block, mpirun, tmp_path):
    (tmp_path / "program.py").write_text(block)
    ranks = re.match(r"# mpirun -n (\d+)", block)
    job = mpirun(ranks[1] if ranks else 1, tmp_path / "program.py")
    assert job.returncode == 0, job.stderr
    promised = re.findall(r"print\(.*\)  # (.*)", block)
    assert promised
    for text in promised:
        assert text.removesuffix(" ...") in job.stdout
