"""Whole runs on a user's tables."""

import csv
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.datasets import load_breast_cancer

from secfl.commands.predict import predict

ROOT = Path(__file__).parents[2]


def test_the_example_of_the_docs_trains_within_its_budget_and_predicts(
    secfl, tmp_path, monkeypatch, capsys, gaussian_epsilon
):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples" / "save_tables.py")
    job = secfl("train", ROOT / "launch" / "breast-cancer.toml", "--out=run", "--ranks=4")
    assert job.returncode == 0, job.stderr

    releases = json.loads(Path("run/ledgers.jsonl").read_text().splitlines()[0])["releases"]
    training = [r for r in releases if r["part"] == "training" for _ in range(r["count"])]
    multipliers = np.array([release["multiplier"] for release in training])
    scaling = np.array([release["allowance"] == "scaling" for release in training])
    assert 7.9 < gaussian_epsilon(multipliers, 1e-5) <= 8
    assert np.average(scaling, weights=multipliers**-2) == pytest.approx(0.2, abs=1e-3)

    capsys.readouterr()
    predict(Path("run"), Path("breast-cancer.csv"))
    answers, table = np.array(capsys.readouterr().out.split()), load_breast_cancer()
    assert (answers == table.target_names[table.target]).mean() > 0.9

    # The saved model and summary are enough to do the same without secfl.
    inputs = json.loads(Path("run/summary.json").read_text())["inputs"]
    weights = load_file("run/models/cluster-0.safetensors")
    scaled = np.arcsinh((table.data - inputs["centres"]) / inputs["spreads"])
    logits = scaled @ weights["1.weight"].T + weights["1.bias"]
    assert (np.array(inputs["labels"])[logits.argmax(axis=1)] == answers).mean() > 0.998


def test_clients_with_their_own_files_learn_from_numbers_and_categories(train, tmp_path, capsys):
    rng, labels = np.random.default_rng(0), ["well", "ill\x1b[2J"]
    for client in range(3):
        with (tmp_path / f"{client}.csv").open("w", newline="") as file:
            order = rng.permutation(4)
            rows = [["year", "ward", "dose", "state"]]
            for year, ward in zip(
                rng.normal(2000, 5, 200), rng.choice(["A", "B"], 200), strict=True
            ):
                rows.append(
                    [year, ward, rng.choice(["", "1e-6"]), labels[int(ward == "B" and year > 2000)]]
                )
            csv.writer(file).writerows([row[column] for column in order] for row in rows)
    folder, summary = train(
        *("method=fedavg", "rounds=10", "data.clients=3", f"data.source={tmp_path}/{{client}}.csv"),
        *("data.label=state", f"data.labels={json.dumps(labels)}", "data.missing=fill"),
        "data.categories.ward=A,B",
        ranks=4,
    )
    assert summary["accuracy"] > 0.9
    assert summary["inputs"]["columns"] == ["dose", "year"]
    assert summary["inputs"]["centres"] == pytest.approx([1e-6, 2000], rel=1e-3)
    (tmp_path / "new.tsv").write_text("Ward\tDose\tYear\nA\t\t2008\nB\t\t2008\nB\t\t1992\n")
    predict(folder, tmp_path / "new.tsv")
    assert capsys.readouterr().out == "well\nill\\x1b[2J\nwell\n"
