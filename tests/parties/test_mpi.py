import json
import os
import re
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from secfl.protocols import simulate

PROGRAMS = Path(__file__).with_name("programs.py")
NO_SINGLE_COPY = {"MPIR_CVAR_CH4_CMA_ENABLE": "0", "OMPI_MCA_smsc": "^cma,xpmem,knem"}


def without_banners(text):
    """Open MPI's launcher adds its own to the end of a job."""
    return re.sub(r"(?s)-{70,}\n.*?-{70,}\n\0?", "", text)


@pytest.fixture
def job(mpirun):
    """What the ranks of a successful job printed."""

    def run(ranks, *arguments, said="", **options):
        finished = mpirun(ranks, PROGRAMS, *arguments, **options)
        assert (finished.returncode, without_banners(finished.stderr)) == (0, said)
        return [json.loads(line) for line in finished.stdout.splitlines()]

    return run


@pytest.mark.parametrize("single_copy", ["1", "0"])
def test_a_program_gives_the_same_results_and_costs_over_mpi_and_simulated(job, single_copy):
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 200_000))
    simulated = simulate(runpy.run_path(PROGRAMS)["arithmetic"])
    first, second = job(3, "plain_run", env={"MPIR_CVAR_CH4_CMA_ENABLE": single_copy})
    assert first == second
    assert first["costs"] == simulated["costs"]
    assert min(first["costs"]["multiply"].values()) > 0
    assert first["below"] == simulated["below"] == (np.rint(a * 2**20) < np.rint(b * 2**20)).sum()
    assert [first["dot"], first["products"]] == pytest.approx([a @ b] * 2, abs=0.01)
    assert first["labels"] == [0, 0, 0, 1, 1, 1]


def test_sessions_on_sub_communicators_leave_the_applications_messages_alone(job):
    assert sorted(job(6, "beside_the_application")) == [
        [0, [4, 8], "from 2"],
        [1, [9, 27], "from 2"],
        [2, [4, 8], "from 0"],
        [3, [9, 27], "from 0"],
        [4, [None, None], "from 1"],
        [5, [None, None], "from 1"],
    ]


@pytest.mark.parametrize("single_copy", ["1", "0"])
def test_messages_that_cross_arrive_intact(job, single_copy):
    sizes = [0, 8, 7983, 7984, 200_000, 8_000_000, 8, 8_000_000]
    environment = {"MPIR_CVAR_CH4_CMA_ENABLE": single_copy}
    assert job(3, "crossing_messages", *sizes, env=environment) == [True, True]


def test_nothing_crosses_mpi_in_the_clear(job):
    assert sorted(job(4, "eavesdropped"), key=str) == [[True, False], *[{"word": "swordfish"}] * 2]


@pytest.mark.parametrize("hosts", [1, 2, 5])
def test_the_mean_is_that_of_the_clients_who_did_not_abstain(job, hosts):
    lines = job(3 + hosts, "weighted_mean")
    servers, clients = ([line for line in lines if key in line] for key in ("rows", "counted"))
    expected = {"left out": [3], "weight": pytest.approx(11), "rows": [[0, 0], [2, -2], [4, -4]]}
    assert servers == [expected] * 2
    assert clients == [{"counted": [0, 1, 2, 4], "mean": [pytest.approx(28 / 11)]}] * hosts


def test_a_servers_memory_does_not_grow_with_the_uploads(job):
    few, many = (sorted(job(5, "many_uploads", n), key=lambda s: s["uploaded"]) for n in (10, 500))
    for server in (0, 1):
        assert many[server]["mean"] == pytest.approx(0.5, abs=1e-6)
        assert many[server]["peak"] < 1.1 * few[server]["peak"]
    assert 4 < sum(server["uploaded"] for server in many) / (500 * 100_000) <= 4.01


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("client raises", r"client 1 \(rank 4\) failed: ZeroDivisionError.*programs.py:\d+"),
        ("client exits", r"client 1 \(rank 4\) failed: SystemExit"),
        ("client stalls", r"client 1 \(rank 4\) sent nothing for 2 s"),
        ("server stalls", r"server 1 \(rank 1\) sent nothing for 3 s"),
        ("client forgets", r"client 1 \(rank 4\) finished without sending"),
        ("one too many", r"client 1 \(rank 4\) sent a message that was never read"),
        ("other shape", r"client 1 shares the array .* \(2,\), where others have .* \(\)"),
        ("other plan", r"client 1's plan is .*'bound': 2.0"),
        ("wrong call", r"client 1 called send\(\), where share\(\) was expected"),
        ("stale round", "client 1's round is 7, but the servers expect 0"),
        ("below quorum", "only 2 clients took part"),
        ("both servers raise", "this product may reach"),
        ("bad input", r"server 1 \(rank 1\) failed: the input has a value outside"),
        ("skipped reveal", "the servers disagree"),
    ],
)
def test_a_mishap_ends_the_job_with_one_message_and_leaves_nothing(mpirun, mishap, message):
    start = time.monotonic()
    finished = mpirun(6, PROGRAMS, "mishap", mishap)
    assert time.monotonic() - start < 20
    assert finished.returncode != 0
    (line,) = without_banners(finished.stderr).splitlines()
    assert re.search(f"^secfl: .*{message}", line)
    assert "31337" not in line
    processes = re.findall(r"pid (\d+)", finished.stdout)
    assert len(processes) == 6
    while any(map(is_running, processes)):
        assert time.monotonic() - start < 25
        time.sleep(0.05)


def test_stalled_clients_hold_up_neither_the_round_nor_the_end_of_the_job(job):
    """Without single-copy transfer, a transfer needs both its ends to go on."""
    start = time.monotonic()
    said = "A client never finished, so secfl ends all ranks that are still running.\n"
    lines = job(9, "stalls", said=said, env=NO_SINGLE_COPY)
    assert time.monotonic() - start < 30
    first, second = (line for line in lines if isinstance(line, list))
    assert first == second
    assert first[:2] == [[[0, 1, 2, 3, 4, 5], [2.5]], [[3, 4, 5], [4]]]
    assert {f"client {number} is done" for number in (2, 3, 4, 5)} <= set(map(str, lines))
    processes = re.findall(r"pid (\d+)", str(lines))
    while any(map(is_running, processes)):
        assert time.monotonic() - start < 35
        time.sleep(0.05)


def test_a_stall_neither_cuts_short_another_ranks_work_nor_hides_its_failure(mpirun):
    finished = mpirun(7, PROGRAMS, "work_after_a_stall")
    assert (finished.returncode, finished.stdout) == (1, '"saved"\n')
    assert "the disk is full" in finished.stderr


def test_an_upload_counts_although_its_client_goes_on_to_long_work(job):
    assert job(6, "share_then_work", env=NO_SINGLE_COPY) == [[0, 1, 2]] * 2


def test_hard_means_are_exact_and_leave_out_whoever_reached_one_server_or_was_stale(job):
    means = [(336.5, []), (2, []), (1 + 8 / (2e7 + 1), []), (4, [0, 1, 2])]
    expected = [[*[pytest.approx(mean, abs=1e-6)] * 2, left_out] for mean, left_out in means]
    assert job(5, "hard_means") == [expected] * 2


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_idle_ranks_outlast_their_deadline_while_the_job_makes_progress(job):
    assert job(5, "long_idle") == [{"done": True}]


def test_a_server_can_take_messages_as_they_come(job):
    assert job(6, "first_come") == [[[1, 2], 0]]


def test_a_waiting_rank_leaves_the_processor_to_others(job):
    assert max(job(3, "processor_share_while_waiting")) < 0.2


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_a_wrong_number_of_ranks_gets_one_message(mpirun, ranks):
    finished = mpirun(ranks, PROGRAMS, "plain_run")
    assert finished.returncode != 0
    (line,) = without_banners(finished.stderr).splitlines()
    assert f"needs 3 ranks (two servers and a dealer), but has {ranks}" in line


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (
            {"OMPI_COMM_WORLD_SIZE": "3", "OMPI_COMM_WORLD_RANK": "0"},
            "this mpirun does not belong to the",
        ),
        ({"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}, "no MPI library could be loaded"),
    ],
)
def test_a_foreign_launcher_or_a_missing_library_gets_one_message(environment, message):
    command = [sys.executable, PROGRAMS, "plain_run"]
    finished = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert finished.returncode != 0
    (line,) = finished.stderr.splitlines()
    assert message in line
