"""Runs side by side: their headline figures, how they differ, and what to beware of."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from secfl.report.reading import Run
from secfl.report.words import brief, doubts, duration, size


def letter(index: int) -> str:
    """A to Z, then AA: a run's short name."""
    return (letter(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def headline(run: Run) -> dict[str, str]:
    summary, each = run.summary, run.summary.client_accuracy
    privacy = summary.privacy
    return {
        "Accuracy": f"{summary.accuracy:.1%}",
        "Worst client": f"{min(each.values()):.1%}" if each and not is_partial(run) else "–",
        "Models": f"{len(summary.clusters):,}" if not is_partial(run) else "–",
        "Privacy": f"ε = {privacy.epsilon:.6g}, {privacy.unit}" if privacy else "none",
        "Time": duration(summary.seconds),
        "Uploaded": size(summary.traffic.uploaded),
    }


def is_partial(run: Run) -> bool:
    """Whether this is a client's own folder, which tells of no other client."""
    return sum(map(len, run.summary.clusters)) < run.summary.tested


def differences(runs: Sequence[Run]) -> dict[str, dict[str, str]]:
    """For each setting that differs, the letters of the runs that share a value, and that value.

    A method's table counts only among the runs that have it.
    """
    tables = [{key.rpartition(".")[0] for key in run.settings} for run in runs]
    differing = {}
    for key in dict.fromkeys(key for run in runs for key in run.settings):
        holders = defaultdict(list)
        for index, run in enumerate(runs):
            if key.rpartition(".")[0] in tables[index]:
                holders[run.settings.get(key, "not set")].append(letter(index))
        if len(holders) > 1:
            differing[brief(key)] = {" ".join(who): brief(value) for value, who in holders.items()}
    return differing


def cautions(runs: Sequence[Run]) -> Iterator[str]:
    for index, run in enumerate(runs):
        yield from (f"{letter(index)}: " * (len(runs) > 1) + doubt for doubt in doubts(run.summary))
    if len({_data(run) for run in runs if run.settings}) > 1:
        yield "These runs differ in their data or its partition, so their tests differ too."
    if len(set(map(_level, runs))) > 1:
        yield "These runs differ in their privacy guarantee, which accuracy pays for."
    if unknown := [letter(index) for index, run in enumerate(runs) if not run.settings]:
        yield f"No config.toml in {' '.join(unknown)}: those settings are not known."
    alone = {letter(i): _terms(run) for i, run in enumerate(runs) if run.summary.method == "local"}
    lacking = [letter(i) for i, run in enumerate(runs) if _terms(run) not in alone.values()]
    advice = "Under label skew, personalised scores are high even with no federation."
    if alone and len(runs) > 1:
        advice += f" Read them beside the local baseline, {' '.join(alone)}."
    if alone and lacking:
        advice += f" None here has the data and privacy of {' '.join(lacking)}."
    elif lacking:
        advice += " Read them beside the local baseline: the same config with --set method=local."
    yield advice


def _terms(run: Run) -> object:
    return _data(run), _level(run)


def _level(run: Run) -> object:
    privacy = run.summary.privacy
    return privacy and (privacy.unit, privacy.epsilon, privacy.delta)


def _data(run: Run) -> frozenset[tuple[str, str]]:
    return frozenset(item for item in run.settings.items() if item[0].startswith("data."))
