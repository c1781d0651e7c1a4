"""The experiments behind docs/privacy-results.md. All but `step` run over real MPI ranks.

python benchmarks/privacy.py default --seeds 20
python benchmarks/privacy.py groups --seeds 5 --ranks 5
python benchmarks/privacy.py ablation --set privacy.epsilon=1 --ranks 5
python benchmarks/privacy.py tramer-boneh --noise 1.52 --ranks 5
python benchmarks/privacy.py step
"""

import argparse
import time
import warnings
from collections.abc import Callable
from statistics import median

import torch
from opacus import PrivacyEngine
from opacus.accountants import RDPAccountant
from torch.utils.data import DataLoader, TensorDataset
from training import LAUNCH, Trials, compare

from secfl.config.loading import load_config
from secfl.data.partition import Holding
from secfl.data.sources import load_source
from secfl.disk.run_folder import RunFolder
from secfl.disk.summary import Summary
from secfl.learning.architectures import build_network, load_network
from secfl.learning.learner import Learner
from secfl.privacy.mechanisms import MARGIN
from secfl.protocols.memory import keep_freed_memory

TRAMER_BONEH = LAUNCH / "tramer-boneh.toml"


class OfficialTest(Trials):
    """Runs whose model is scored on the 10,000 images that follow the training set."""

    def read(self, folder: RunFolder) -> Summary:
        summary, data = folder.read_summary(), load_config(folder.config).data
        test = load_source(data.model_copy(update={"records": None}))[0][data.records :]
        model = load_network(
            folder.model(summary.clusters[0]), summary.model.of(0), summary.model, summary.inputs
        )
        _, logits = model.outputs(model.tensor(summary.inputs.to_inputs(test.values)))
        accuracy = (logits.argmax(dim=1).numpy() == test.labels).mean()
        return summary.model_copy(update={"accuracy": float(accuracy)})


def epsilon_of(noise: float) -> float:
    """What it gives when each server adds `noise` times the clip in Tramèr and Boneh's setting."""
    config, accountant = load_config(TRAMER_BONEH), RDPAccountant()
    accountant.history = [(noise / MARGIN, config.dp_sgd.sample_rate, config.rounds)]
    return float(accountant.get_epsilon(config.privacy.delta, alphas=list(range(2, 64))))


def steps(source: str, name: str, batch: int) -> tuple[Callable[[], None], Callable[[], None]]:
    """One DP-SGD step on the same model and records: ours, and that of Opacus's defaults."""
    settings = [f"data.source={source}", f"data.records={batch}", f"model.name={name}"]
    config = load_config(None, [*settings, "method=local", "dp_sgd.steps=1"])
    records, schema = load_source(config.data)
    holding = Holding(records, records[:1], records[:1])
    learner = Learner(0, holding, schema, build_network(name, config, schema), config)

    model, rates = build_network(name, config, schema).module, config.dp_sgd
    model, optimizer, _ = PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), rates.learning_rate, rates.momentum),
        data_loader=DataLoader(TensorDataset(learner.inputs, learner.labels), batch),
        noise_multiplier=learner.guard.ledger.multiplier("final"),
        max_grad_norm=rates.clip,
    )

    def theirs() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(learner.inputs), learner.labels).backward()
        optimizer.step()

    return lambda: learner.guard.fit(learner, 0, None), theirs


def time_steps() -> None:
    warnings.simplefilter("ignore", UserWarning)  # Opacus's, of its default generator and hooks
    torch.set_num_threads(1)
    keep_freed_memory()  # as on a rank; it helps both
    source = load_config(TRAMER_BONEH).data.source
    print("| Model | Batch | secfl, ms | Opacus, ms |\n|---|---|---|---|")
    for name in ("mlp", "cnn", "tanh_cnn"):
        for batch in (32, 256):
            seconds: dict[Callable[[], None], list[float]] = {
                step: [] for step in steps(source, name, batch)
            }
            for _ in range(21):
                for step, times in seconds.items():
                    started = time.perf_counter()
                    step()
                    times.append(time.perf_counter() - started)
            cells = (f"{1e3 * median(times):.1f}" for times in seconds.values())
            print(f"| `{name}` | {batch} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description="Long experiments under differential privacy.")
    experiments = ["default", "groups", "ablation", "client", "tramer-boneh", "step"]
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--seeds", type=int, default=3, help="how many, counting from 0")
    parser.add_argument("--ranks", type=int, help="default: one for each client")
    parser.add_argument("--noise", type=float, help="for tramer-boneh, in place of its ε")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()

    def trials(name: str, file: str, *settings: str, kind: type[Trials] = Trials) -> Trials:
        return kind(name, file, [*settings, *args.set], args.ranks)

    match args.experiment:
        case "default":
            runs = [trials("clustered", "digits.toml")]
        case "groups":
            runs = [trials("clustered", "fashion-mnist-private.toml")]
        case "ablation":
            unsteered = "local_dp.mutual_information=false"
            runs = [
                trials("constant noise", "local-dp.toml", unsteered, "local_dp.kl_weight=0"),
                trials("+ KL", "local-dp.toml", unsteered),
                trials("+ mutual information", "local-dp.toml"),
            ]
        case "client":
            runs = [
                trials("fedavg", "fedavg-client.toml"),
                trials("local_dp", "local-dp-client.toml"),
            ]
        case "tramer-boneh":
            epsilon = epsilon_of(args.noise) if args.noise else 3.0
            setting = f"privacy.epsilon={epsilon}"
            runs = [trials(f"ε = {epsilon:.2f}", TRAMER_BONEH.name, setting, kind=OfficialTest)]
        case _:
            return time_steps()
    return compare(runs, range(args.seeds))


if __name__ == "__main__":
    main()
