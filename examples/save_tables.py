"""Save two of scikit-learn's tables as breast-cancer.csv and wine.csv, in the current folder.

Both come from the UCI Machine Learning Repository. Train on them with launch/breast-cancer.toml
and launch/wine.toml.
"""

import csv
from pathlib import Path

from sklearn.datasets import load_breast_cancer, load_wine

TABLES = {
    "breast-cancer.csv": (load_breast_cancer(), "diagnosis"),
    "wine.csv": (load_wine(), "cultivar"),
}

for name, (table, label) in TABLES.items():
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*table.feature_names, label])
        for values, target in zip(table.data.tolist(), table.target, strict=True):
            writer.writerow([*values, table.target_names[target]])
    print(f"{name}: {len(table.data)} records")
