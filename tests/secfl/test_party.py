"""`secfl keys` and `secfl party`: each party is a process with a folder of its own."""

import json
import shutil
import subprocess
import sys

import pytest

ROLES = ["server0", "server1", "dealer", "client0", "client1", "client2", "client3"]
SETTINGS = """
method = "fedavg"
rounds = 10
model.name = "linear"
data = { clients = 4, partition = "iid" }
privacy.unit = "none"
"""


@pytest.fixture
def site(secfl, tmp_path, free_ports):
    servers = [f"server{k}=127.0.0.1:{port}" for k, port in enumerate(free_ports)]
    assert secfl("keys", *servers, *ROLES[2:], cwd=tmp_path).returncode == 0
    roster = "".join(entry.read_text() for entry in tmp_path.glob("*.pub"))
    for role in ROLES:
        (tmp_path / role).mkdir()
        shutil.move(tmp_path / f"{role}.key", tmp_path / role)
        (tmp_path / role / "roster.toml").write_text(roster)
        (tmp_path / role / "experiment.toml").write_text(SETTINGS)
    return tmp_path


def start(site, role, *more):
    command = [sys.executable, "-m", "secfl", "party", role, "experiment.toml", "--out=run", *more]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=site / role, text=True, **pipes)


def test_parties_train_apart_and_go_on_without_one_that_is_killed(site):
    """Client 0 is turned away at first for a setting that differs."""
    parties = {role: start(site, role) for role in ROLES if role != "client0"}
    try:
        stray = start(site, "client0", "--set=rounds=11")
        assert "has 'rounds = 10', where this party has 'rounds = 11'" in stray.communicate()[0]
        assert stray.returncode == 1
        parties["client0"] = start(site, "client0")
        assert any(line.startswith("Starting") for line in parties["server0"].stdout)
        parties["client3"].kill()
        said = {role: party.communicate(timeout=100)[0] for role, party in parties.items()}
    finally:
        for party in parties.values():
            party.kill()
    assert [parties[role].returncode for role in ROLES] == [0] * 6 + [-9], said
    summary = json.loads((site / "server0" / "run" / "summary.json").read_text())
    assert (list(summary["gone"]), summary["tested"]) == (["3"], 3)
    assert summary["accuracy"] > 0.8


def test_a_roster_of_another_size_is_refused_at_once(site):
    party = start(site, "dealer", "--set=data.clients=5")
    said = party.communicate()[0]
    assert said == "secfl: data.clients is 5, but the roster roster.toml lists 4.\n"
