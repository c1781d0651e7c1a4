"""What a user sees of a run: progress on standard error, then a summary on standard output."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.tree import Tree

from secfl.disk.run_folder import RunFolder
from secfl.disk.summary import Summary
from secfl.errors import printable
from secfl.outcome import Node, Round
from secfl.privacy.guarantee import in_words
from secfl.report import PAGE
from secfl.report.comparison import cautions, differences, headline, letter
from secfl.report.reading import Run
from secfl.report.words import doubts, incidents, inputs, listed, points, why_chosen
from secfl.tasks import Members

_LINE_SECONDS = 5.0
"""The time between two lines of progress where there is no terminal to redraw."""


@contextmanager
def progress(*, redraw: bool) -> Iterator[Callable[[Round], None]]:
    """Yield a function that shows each round: as a bar if we may redraw, or else as lines."""
    console = _console(stderr=True)
    redraw = redraw and console.is_terminal
    bar = Progress(
        BarColumn(bar_width=20),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not redraw,
    )
    job = bar.add_task("starting the ranks", total=None)
    named, late = set[int](), set[int]()
    accuracies: dict[tuple[str, Members], float] = {}
    next_line = 0.0

    def show(metrics: Round) -> None:
        nonlocal next_line
        for client in sorted(set(metrics.left_out) - named):
            named.add(client)
            console.print(f"Client {client} is left out: its model is not finite or out of bound.")
        for client in sorted(set(metrics.late) - late):
            late.add(client)
            console.print(f"Client {client} is late or gone: rounds go on without it.")
        training = metrics.role, metrics.clients
        if metrics.accuracy is not None:
            accuracies[training] = metrics.accuracy
        status = _status(metrics, accuracies.get(training))
        bar.update(job, completed=metrics.done, total=metrics.expected, description=status)
        if not redraw and metrics.seconds >= next_line:
            next_line = metrics.seconds + _LINE_SECONDS
            console.print(status)

    with bar:
        yield show


def show_summary(folder: RunFolder) -> None:
    summary, console = folder.read_summary(), _console(stderr=False)
    if summary.tree:
        console.print("Clusters tried: validation accuracy, points gained on parent and on sibling")
        console.print(_tree(summary.tree, summary.clusters), soft_wrap=False)
        console.print()
    show_lines(_facts(summary, folder))


def show_comparison(runs: Sequence[Run]) -> None:
    console, table = _console(stderr=False), Table("", "Run", box=None, pad_edge=False)
    for title in headline(runs[0]):
        table.add_column(title, justify="right", no_wrap=True)
    table.columns[1].overflow = "fold"
    for index, run in enumerate(runs):
        table.add_row(letter(index), run.name, *headline(run).values())
    if not console.is_terminal:  # a file or a pipe has no edge to fold at
        console.width = 400
    console.print(table, soft_wrap=False)
    if differing := differences(runs):
        console.print("\nSettings that differ", style="bold")
        width = min(max(map(len, differing)), 30)
        for key, values in differing.items():
            held = ", ".join(f"{value} ({who})" for who, value in values.items())
            console.print(f"{key:<{width}}  {held}")
    console.print()
    for index, run in enumerate(runs):
        show_lines((label, f"{letter(index)}: {text}") for label, text in incidents(run.summary))
    show_lines(("Note", caution) for caution in cautions(runs))


def show_lines(lines: Iterable[tuple[str, str]]) -> None:
    console = _console(stderr=False)
    for label, text in lines:
        console.print(f"{label:<10}{text}")


def _console(stderr: bool) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _status(metrics: Round, accuracy: float | None) -> str:
    left = metrics.seconds * (metrics.expected - metrics.done) / metrics.done
    parts = [
        f"{timedelta(seconds=round(left))} left",
        f"{metrics.role} round {metrics.round}",
        f"{len(metrics.clients)} clients",
    ]
    return ", ".join(parts if accuracy is None else [*parts, f"accuracy {accuracy:.1%}"])


def _tree(node: Node, chosen: list[Members], root: bool = True) -> Tree:
    label = f"{listed(node.members)}  {node.accuracy:.1%}"
    for gain in [] if root else [node.on_parent, node.on_sibling]:
        label += f"  {points(gain)}"
    if node.members in chosen:
        label += f"  chosen: {why_chosen(node)}"
    tree = Tree(label, style="bold" if node.members in chosen else "not bold")
    tree.children = [_tree(child, chosen, root=False) for child in node.children]
    return tree


def _facts(summary: Summary, folder: RunFolder) -> Iterator[tuple[str, str]]:
    clients = sum(map(len, summary.clusters))
    yield (
        "Accuracy",
        f"{summary.accuracy:.1%} on test records, the mean over {summary.tested} clients",
    )
    yield from (("Note", doubt) for doubt in doubts(summary))
    yield from inputs(summary.inputs)
    if len(summary.clusters) == clients:
        yield "Clusters", "one for each client"
    else:
        yield "Clusters", " ".join(map(listed, summary.clusters))
    yield from incidents(summary)
    yield from in_words(summary.privacy)
    megabytes = summary.traffic.uploaded / 1e6
    yield "Cost", f"{summary.seconds:.1f} s of training; {megabytes:,.1f} MB sent by clients"
    yield "Saved in", printable(str(folder.path))
    if (page := folder.path / PAGE).exists():
        yield "Report", printable(str(page))
