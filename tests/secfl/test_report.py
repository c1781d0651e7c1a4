import base64
import html
import json
import os
import re
import shutil
import xml.etree.ElementTree as ET

import matplotlib as mpl
import pytest
from typer.testing import CliRunner

from secfl.cli import app
from secfl.disk.run_folder import RunFolder
from secfl.outcome import Round
from secfl.protocols import SecflError
from secfl.report import figures, write_report
from secfl.report.comparison import cautions, differences
from secfl.report.reading import read_run

ODD = "<b>$\\bad{$ [red]\x1b[2J"


@pytest.fixture
def copy(default_run, tmp_path):
    """The default run under another name, with changes to its config's text and its summary."""

    def make(name, config=("", ""), **changes):
        folder = RunFolder(shutil.copytree(default_run[1], tmp_path / name))
        folder.config.write_text(folder.config.read_text().replace(*config))
        folder.summary.write_text(json.dumps(json.loads(folder.summary.read_text()) | changes))
        return folder

    return make


def report(*args):
    return CliRunner().invoke(app, ["report", *map(str, args)], catch_exceptions=False).output


def text_of(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]*>", " ", page)).split())


def plots_of(page):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    return [" ".join(ET.fromstring(base64.b64decode(svg)).itertext()) for svg in found]


def measure(folder, *rounds):
    folder.metrics.write_bytes(b"")
    for clients, number, accuracy in rounds:
        folder.append(Round("final", clients, number, accuracy, (), (), 0.0, 1, 1))


def test_a_runs_page_holds_its_results_and_needs_no_other_file(copy):
    folder = copy("run")
    page, summary = write_report(folder).read_text(), folder.read_summary()
    text, (curves, clients) = text_of(page), plots_of(page)
    assert f"Test accuracy {summary.accuracy:.1%}" in text
    for child in summary.tree.children:
        assert f"{child.accuracy:.1%} {100 * child.on_parent.mean:+.1f}±" in text
    assert "Final training 60 66.0%" in text  # all but the search's 32% and the means' 2%
    assert f"{summary.traffic.uploaded / 1e6:.1f} MB" in text
    assert set(re.findall(r"ε = ([\d.]+)", text)) == {"8"}
    assert "--set method=local" in text
    assert "During the run" not in text
    assert "Clients {0 2 4 6}" in curves
    assert f"{summary.accuracy:.1%}" in clients
    assert not re.search(r'<script|<link|url\(|(src|href)="(?!data:)', page)


def test_what_is_withheld_or_went_wrong_is_said(copy):
    privacy = {"unit": "client", "epsilon": 2, "delta": 1e-6, "noised_by": "servers"}
    troubles = {"late": {3: 2}, "gone": {5: "it hung up"}, "skipped": 4, "resumed": 1}
    folder = copy("run", client_accuracy=None, privacy=privacy, unplaced=[6], **troubles)
    measure(folder, ((0, 1, 2), 1, None))
    page = write_report(folder).read_text()
    assert not plots_of(page)
    for words in (
        "kept their test accuracy to themselves",
        "validation accuracy is not released",
        "Late 2 answers",
        "Gone client 5: it hung up",
        "Unplaced {6}",
        "Skipped 4 rounds",
        "Resumed 1 time",
    ):
        assert words in text_of(page)


def test_the_later_line_of_a_repeated_round_holds_and_the_mean_is_over_clients(copy):
    folder, big, small = copy("run"), (0, 1, 2), (3,)
    first = [(big, 1, 0.1), (small, 1, 0.9), (big, 2, 0.7), (small, 2, 0.2)]
    measure(folder, *first, (big, 1, 0.5), (big, 2, None))
    run = read_run(folder)
    assert run.curves == {big: {1: 0.5}, small: {1: 0.9, 2: 0.2}}
    with figures.styled():
        mean = figures.draw([run])["curves"].axes[0].lines[-1]
    assert mean.get_xydata().tolist() == [[1, pytest.approx(60)]]


def test_spending_is_that_of_the_client_that_used_the_most(copy):
    folder = copy("run")
    made = [
        [{"allowance": name, "part": "training", "count": 2, "cost": cost} for name, cost in costs]
        for costs in ([("a", 0.5)], [("a", 0.25), ("a", 0.125), ("b", 0.5)], [("a", 0.625)])
    ]
    folder.finish(folder.read_summary(), dict(enumerate(made)))
    [(part, spending)] = read_run(folder).spending.items()
    assert (part, spending.shares, spending.least) == ("training", {"a": 0.375, "b": 0.5}, 0.5)
    assert spending.releases == {"a": 4, "b": 2}


def test_a_comparison_keeps_other_peoples_text_as_text(copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(mpl.rcParams, "text.usetex", True)
    (tmp_path / "theirs.py").write_text("raise SystemExit('imported')")
    setting = 'method = "clustered"', f'method = "theirs:run"\nnote = {json.dumps(ODD)}'
    odd = copy("_$\\bad{$<b>語", setting, accuracy=0.125, gone={1: ODD}, phases={ODD: {}})
    printed = report(copy("first").path, odd.path, "--figures", "plots")
    page = (tmp_path / "comparison.html").read_text()
    assert re.search(r"B +_\$\\bad\{\$<b>語 +12\.5%", printed)
    assert re.search(r"method +clustered \(A\), theirs:run \(B\)", printed)
    spelt = ODD.replace("\x1b", "\\x1b")
    assert printed.count(spelt) == 2
    assert text_of(page).count(spelt) == 4
    assert "<b>$" not in page
    assert "\x1b" not in printed + page
    assert [f"B: {odd.path.name}" in plot for plot in plots_of(page)] == [True, True]
    assert (tmp_path / "plots" / "curves.pdf").read_bytes().startswith(b"%PDF")


def test_a_methods_table_differs_only_among_runs_that_have_it(copy):
    runs = [
        read_run(copy("a")),
        read_run(copy("b", ("[clustered]", "[fedavg]"))),
        read_run(copy("c", ("max_depth = 3", "max_depth = 2\nprobe_rounds = 5"))),
    ]
    assert differences(runs) == {
        "clustered.max_depth": {"A": "3", "C": "2"},
        "clustered.probe_rounds": {"A": "not set", "C": "5"},
    }


def test_a_baseline_counts_only_on_the_same_data_and_privacy(copy):
    runs = [
        read_run(copy("a")),
        read_run(copy("b", method="local")),
        read_run(copy("c", privacy=None)),
        read_run(copy("d", ("clients = 8", "clients = 9"))),
    ]
    [advice] = cautions(runs[:2])
    assert advice.endswith("the local baseline, B.")
    data, privacy, advice = cautions(runs)
    assert "their data" in data
    assert "their privacy" in privacy
    assert advice.endswith("None here has the data and privacy of C D.")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("summary.json", None, "not a finished run"),
        ("summary.json", '{"format": 1, "meth', "summary.json is damaged"),
        ("config.toml", "rounds = = 3", r"config.toml is damaged: .*line 1"),
        ("metrics.jsonl", '{"role": "final"}\n', "metrics.jsonl is damaged"),
        ("ledgers.jsonl", "[1, 2]\n", "ledgers.jsonl is damaged"),
    ],
)
def test_a_damaged_or_unfinished_folder_is_named(copy, file, content, message):
    path = copy("theirs").path
    (path / file).unlink()
    if content:
        (path / file).write_text(content)
    with pytest.raises(SecflError, match=f"theirs.*{message}"):
        report(path)


@pytest.mark.parametrize("change", [{"accuracy": float("nan")}, {"seconds": -1}])
def test_impossible_figures_are_refused(copy, change):
    with pytest.raises(SecflError, match="is damaged"):
        read_run(copy("theirs", **change))


def test_a_clients_own_folder_has_a_page_and_out_replaces_only_a_report(copy, tmp_path):
    folder = copy("3", clusters=[[3]], client_accuracy=None, tree=None)
    for path in (folder.config, folder.metrics, folder.ledgers):
        path.unlink()
    os.mkfifo(folder.metrics)  # opening it would never return
    report(folder.path)
    assert "one client's own folder" in text_of((folder.path / "report.html").read_text())
    report(folder.path, "--out", folder.path / "report.html")
    before = folder.summary.read_bytes()
    with pytest.raises(SecflError, match="is not a report"):
        report(folder.path, "--out", folder.summary)
    assert folder.summary.read_bytes() == before


def test_the_page_stays_small_with_ten_thousand_clients(copy):
    def grow(members):
        halves = members[: len(members) // 2], members[len(members) // 2 :]
        children = list(map(grow, halves)) if len(members) > 20 else []
        return {"members": members, "accuracy": 0.5, "children": children}

    everyone = list(range(10_000))
    clusters = [tuple(everyone[first::100]) for first in range(100)]
    each = {client: client / 10_000 for client in everyone}
    gone = dict.fromkeys(everyone, "it hung up")
    folder = copy("run", clusters=clusters, client_accuracy=each, gone=gone, tree=grow(everyone))
    measure(folder, *((members, n, 0.5) for n in (1, 2) for members in clusters))
    page = write_report(folder).read_text()
    assert len(page) < 150_000
    assert "40 of 100 clusters" in plots_of(page)[0]
    assert "also {24-9999}" in text_of(page)


def test_an_accuracy_that_would_mislead_comes_with_a_note(copy):
    sound, guessing = copy("sound"), copy("guessing", accuracy=0.15, balanced_accuracy=0.15)
    uneven = copy("uneven", accuracy=0.95, balanced_accuracy=0.55)
    first, second, _ = cautions([read_run(folder) for folder in (sound, guessing, uneven)])
    assert first == "B: The accuracy is near that of guessing, 10%."
    assert second.startswith("C: Rare classes fare worse")
    assert second.endswith("55.0%.")


def test_among_several_folders_the_unfinished_are_named_and_skipped(copy, tmp_path):
    (stopped := tmp_path / "stopped").mkdir()
    output = report(copy("a").path, stopped, copy("b").path, "--out", tmp_path / "all.html")
    assert f"Skipped   {stopped}: not a finished run" in output
    assert re.search(r"^B +b ", output, re.MULTILINE)
