import re
import subprocess
import sys
from pathlib import Path

import pytest

from secfl.config.loading import load_config
from secfl.config.writing import to_toml
from secfl.protocols import SecflError

ROOT = Path(__file__).parents[2]
POSITIVE = ["training.bound", "training.learning_rate", "timeout", "rounds", "privacy.epsilon"]
POSITIVE += ["privacy.delta", "privacy.update_clip", "dp_sgd.clip", "dp_sgd.sample_rate"]


@pytest.fixture
def toml(tmp_path):
    def write(content):
        path = tmp_path / "experiment.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def test_set_overrides_the_file_which_overrides_the_defaults(toml):
    path = toml("rounds = 7\nseed = 1\n[data]\nclients = 12\n")
    config = load_config(path, ["seed=2", "data.partition=iid", "dp_sgd.learning_rate=.25"])
    assert (config.rounds, config.seed, config.data.clients) == (7, 2, 12)
    assert (config.data.partition, config.dp_sgd.learning_rate) == ("iid", 0.25)
    assert config.method == "clustered"


@pytest.mark.parametrize("text", ["2024", '"2024"', "'2024'"])
def test_text_that_looks_like_a_number_stays_text(text):
    assert load_config(None, [f"data.source={text}"]).data.source == str(Path.cwd() / "2024")


def test_set_reaches_one_columns_entry_and_takes_lists_without_brackets(toml):
    path = toml("[data]\nlabel = 'y'\nranges.age = [0, 99]")
    settings = ["data.ranges.dose.mg=0,1.5", "data.categories.'a b'=x,y", "data.ignore=name"]
    data = load_config(path, ['data.source="a,b.csv"', *settings]).data
    assert data.ranges == {"age": [0, 99], "dose.mg": [0, 1.5]}
    assert (data.categories, data.ignore) == ({"a b": ["x", "y"]}, ["name"])
    assert data.source == str(Path.cwd() / "a,b.csv")


def test_a_file_saved_on_windows_is_read(toml):
    assert load_config(toml("\ufeffrounds = 7\r\n[data]\r\nclients = 9\r\n")).data.clients == 9


@pytest.mark.parametrize(
    ("content", "key", "meant"),
    [
        ("round = 3", "round", "rounds"),
        ("[data]\nclinets = 3", "data.clinets", "data.clients"),
        ("[dat]\nclients = 3", "dat.clients", "data.clients"),
        ("clients = 3", "clients", "data.clients"),
        ("[data]\nrounds = 3", "data.rounds", "rounds"),
        ("[training]\nlearning-rate = 1", "training.learning-rate", "training.learning_rate"),
        ("Seed = 1", "Seed", "seed"),
    ],
)
def test_a_misspelt_or_misplaced_key_suggests_the_right_one(toml, content, key, meant):
    message = re.escape(f"Unknown setting {key}. Did you mean {meant}?")
    with pytest.raises(SecflError, match=message):
        load_config(toml(content))
    with pytest.raises(SecflError, match=message):
        load_config(None, [f"{key}=3"])


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "true"])
@pytest.mark.parametrize("key", POSITIVE)
def test_a_bound_that_is_not_a_positive_finite_number_is_refused(toml, key, value):
    with pytest.raises(SecflError, match=f"^{key} = "):
        load_config(toml(f"{key} = {value}"))
    with pytest.raises(SecflError, match=f"^{key} = "):
        load_config(None, [f"{key}={value}"])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["method=fedprox"], "fedprox.*fedavg"),
        (["privacy.unit=user"], "'record', 'client' or 'none'"),
        (["privacy.unit=client"], "clustered cannot run with"),
        (["privacy.unit=client", "method=local"], "describes that client"),
        (["privacy.epsilon=50", "privacy.delta=1e-9"], "cannot give a δ below 1.5e-06"),
        (["aggregation=plain"], "not yet noised"),
        (["clustered.noise=0"], "clustered.noise has no effect"),
        (["training.epochs=5"], "training.epochs has no effect"),
        (["method=local_dp", "local_dp.uploads=9"], "there are 8 clients"),
        (["data.clients=2"], "greater than or equal to 3"),
        (["clustered.min_size=2"], "greater than or equal to 3"),
        (["data.groups=9"], "8 clients cannot fill 9 groups"),
        (["data.test=0.9"], "no records for training"),
        (["clustered.true_groups=true", "data.partition=iid"], "needs planted groups"),
        (["clustered.true_groups=true", "data.groups=3"], "at least 3 clients in each group"),
        (["data.ranges.age=[1]"], r"data\.ranges\.age = \[1\]: list should have at least 2"),
        (["data.ranges={age=[1,'old']}"], r"data\.ranges\.age = 'old': .* valid number"),
        (["rounds"], "KEY=VALUE"),
        (["model=cnn"], "Did you mean model.name"),
    ],
)
def test_settings_that_cannot_run_name_their_cause(settings, cause):
    with pytest.raises(SecflError, match=cause):
        load_config(None, settings)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("rounds = 3\nmethod = fedavg", "not valid TOML.*line 2"),
        ("rounds = 3".encode("utf-16"), "not UTF-8"),
        ("#" * 2**21, "larger than the limit"),
        ("a = " + "[" * 5000, "nests too deeply"),
        ("rounds = " + "9" * 5000, "not valid TOML"),
        ('model = "cnn"', "table of settings, such as model.name"),
        ("data.source = ['a.npz', 2]", "data.source = 2: input should be a valid string"),
    ],
    ids=["syntax", "utf-16", "size", "nesting", "digits", "not-a-table", "in-a-list"],
)
def test_an_unreadable_file_names_its_cause(toml, content, cause):
    with pytest.raises(SecflError, match=cause):
        load_config(toml(content))


def test_the_resolved_config_repeats_the_experiment(toml):
    settings = ['data.source=/a "b"\\ü😀', "privacy.delta=1e-7", "data.records=500"]
    config = load_config(None, settings)
    assert load_config(toml(to_toml(config))) == config


def test_every_shipped_experiment_is_valid():
    configs = [load_config(path) for path in (ROOT / "launch").glob("*.toml")]
    shipped = {(config.method, config.privacy.unit) for config in configs}
    for method in ("clustered", "fedavg", "local_dp"):
        assert {(method, "record"), (method, "none")} <= shipped


@pytest.mark.parametrize("args", [["--help"], ["train", "--set", "round=3"]])
def test_help_and_config_errors_load_neither_torch_nor_mpi(args):
    command = [sys.executable, "-X", "importtime", "-m", "secfl", *args]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    imported = set(re.findall(r"\| +(\w+)", log))
    assert "typer" in imported
    assert not imported & {"torch", "mpi4py", "sklearn", "numba", "opacus"}
