"""What a user sees of a run: progress on standard error, then a summary on standard output."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.tree import Tree

from secfl.errors import printable
from secfl.outcome import Node, Round
from secfl.privacy.guarantee import in_words
from secfl.run_folder import RunFolder, Summary
from secfl.tasks import Members

_LINE_SECONDS = 5.0
"""The time between two lines of progress where there is no terminal to redraw."""

_MAX_LISTED = 24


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
    label = f"{_listed(node.members)}  {node.accuracy:.1%}"
    for gain in [] if root else [node.on_parent, node.on_sibling]:
        label += f"  {100 * gain.mean:+.1f}±{100 * gain.error:.1f}"
    if node.members in chosen:
        label += f"  chosen: {node.stopped or 'its split scored no better'}"
    tree = Tree(label, style="bold" if node.members in chosen else "not bold")
    tree.children = [_tree(child, chosen, root=False) for child in node.children]
    return tree


def _facts(summary: Summary, folder: RunFolder) -> Iterator[tuple[str, str]]:
    clients = sum(map(len, summary.clusters))
    yield (
        "Accuracy",
        f"{summary.accuracy:.1%} on test records, the mean over {summary.tested} clients",
    )
    if len(summary.clusters) == clients:
        yield "Clusters", "one for each client"
    else:
        yield "Clusters", " ".join(map(_listed, summary.clusters))
    for client, rounds in summary.left_out.items():
        yield "Left out", f"client {client}, in {rounds} of its rounds"
    if summary.late:
        late = sum(summary.late.values())
        yield (
            "Late",
            f"{late} answers were not waited for, from clients {_listed(tuple(summary.late))}",
        )
    for client, why in list(summary.gone.items())[:_MAX_LISTED]:
        yield "Gone", f"client {client}: {printable(why)}"
    if summary.unplaced:
        yield "Unplaced", f"{_listed(summary.unplaced)} missed a split, and joined its larger side"
    if summary.skipped:
        yield "Skipped", f"{summary.skipped} rounds, below the quorum or paid for before a stop"
    if summary.converged:
        yield "Stopped", f"after round {summary.converged}: the model had converged"
    yield from in_words(summary.privacy)
    megabytes = summary.traffic.uploaded / 1e6
    yield "Cost", f"{summary.seconds:.1f} s of training; {megabytes:,.1f} MB sent by clients"
    yield "Saved in", printable(str(folder.path))


def _listed(members: Members) -> str:
    """Client numbers, with runs as ranges and a long list cut short."""
    parts: list[str] = []
    for _, pairs in itertools.groupby(enumerate(members), lambda pair: pair[1] - pair[0]):
        run = [member for _, member in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else map(str, run)
    if len(parts) > _MAX_LISTED:
        parts[_MAX_LISTED:] = [f"... {len(members)} in all"]
    return "{" + " ".join(parts) + "}"
