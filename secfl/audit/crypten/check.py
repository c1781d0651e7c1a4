"""The same raw shares through secfl and through two real CrypTen processes."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from secfl.audit.client_jobs import mean_job
from secfl.audit.crypten.install import VERSION, is_installed
from secfl.audit.exact_clustering import gram_of, planted, tightest_split
from secfl.audit.harness import Bench, Data, job, program
from secfl.audit.integers import as_words, between, signed, split
from secfl.audit.report import Check, Row
from secfl.protocols import FixedPoint, MeanPlan, Session, Shared, two_means
from secfl.protocols.ring import Array, Ring
from secfl.run.launcher import python_command

NAME = "Agreement with CrypTen"
METHOD = (
    f"secfl and two processes of CrypTen {VERSION} compute on the same raw shares, with 16 fraction"
    " bits, and each reads the other's shares. Python's integers are the referee, and errors are in"
    " units. secfl must be within the bound. Where CrypTen alone is not, that is listed as its own"
    " fault: it encodes by cutting digits off, misreads some negative numbers, rounds each term"
    " of a dot product, and its local truncation sometimes wraps."
)

_CODEC = FixedPoint(64, 16)
_ONE, _BOUND = 2**16, 1000
_PATIENCE = 300  # seconds


def check(bench: Bench) -> Check:
    with started(bench) as finish:
        return finish()


@contextmanager
def started(bench: Bench) -> Iterator[Callable[[], Check]]:
    """Start CrypTen, which takes seconds to load, and yield a function that awaits the check."""
    if not is_installed():
        yield lambda: Check(NAME, METHOD, "install it with: secfl audit --install-crypten", [])
        return
    rng = bench.rng(NAME)
    plain, units = _inputs(rng, 5000 if bench.quick else 100_000)
    shares = {name: split(rng, as_words(values, 64)) for name, values in units.items()}
    given = [{name: pair[server] for name, pair in shares.items()} for server in (0, 1)]
    first, second = ({"shares": own} for own in given)
    views = bench.one(job(_compute, first, second, _CODEC, recorded=False))
    ours = {name: np.add(views[0].result[name], share) for name, share in views[1].result.items()}
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        for server, view in enumerate(views):
            arrays = given[server] | {"plain": plain, "ours": view.result["product"]}
            np.savez(folder / f"given{server}", allow_pickle=False, **arrays)
        with _crypten(folder) as child:

            def finish() -> Check:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_PATIENCE)
                if child.returncode != 0:
                    said = (folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
                    return Check(NAME, METHOD, f"CrypTen did not finish: {said}", [])
                theirs = [dict(np.load(folder / f"found{server}.npz")) for server in (0, 1)]
                return _judge(bench, plain, units, ours, theirs)

            yield finish


@contextmanager
def _crypten(folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    arguments = str(folder), str(_CODEC.fraction_bits)
    command = [*python_command(), "-m", "secfl.audit.crypten.parties", *arguments]
    with (folder / "log").open("wb") as log:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield child
    finally:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)  # its two parties too
            child.wait()


def _inputs(rng: np.random.Generator, size: int) -> tuple[Array, dict[str, Array]]:
    """Real numbers to encode, and the integers to share."""
    x, y = between(rng, -_BOUND * _ONE, _BOUND * _ONE, (2, size))
    return rng.uniform(-_BOUND, _BOUND, 1000), {
        "x": x,
        "y": y,
        "small": between(rng, -100 * _ONE, 100 * _ONE, 1000),  # which CrypTen's float32 can hold
        "left": between(rng, -_ONE, _ONE, (20, 100)),
        "right": between(rng, -_ONE, _ONE, (100, 20)),
        "updates": between(rng, -_ONE, _ONE, (10, 1000)),
        "rows": signed(_CODEC.encode(planted(rng, [5, 4], 100)), 64),
    }


@program
def _compute(mpc: Session, shares: dict[str, Ring]) -> Data:
    def adopt(name: str, bound: int = 1, whole: bool = False) -> Shared:
        scale = 0 if whole else _CODEC.fraction_bits
        return mpc.from_share(shares[name], bound=bound * _ONE >> scale, fraction_bits=scale)

    x, y, left, right = adopt("x", _BOUND), adopt("y", _BOUND), adopt("left"), adopt("right")
    whole_left, whole_right = adopt("left", whole=True), adopt("right", whole=True)
    results = {
        "ring product": adopt("x", _BOUND, whole=True) * adopt("y", _BOUND, whole=True),
        "ring dot product": whole_left[0] @ whole_right[:, 0],
        "ring matrix product": whole_left @ whole_right,
        "product": x * y,
        "dot product": left[0] @ right[:, 0],
        "matrix product": left @ right,
        "comparison": x < y,
    }
    labels = two_means(adopt("rows")).astype(np.uint64) * mpc.core.one
    return {name: result.share for name, result in results.items()} | {"clustering": labels}


@program
def _adopt(mpc: Session, share: Array) -> Data:
    return {"revealed": mpc.from_share(share, bound=_BOUND).reveal()}


def _judge(
    bench: Bench, plain: Array, units: dict[str, Array], words: Data, both: list[Data]
) -> Check:
    theirs, ours = both[0], {name: signed(found, 64) for name, found in words.items()}
    x, y, matrix = units["x"], units["y"], units["left"] @ units["right"]
    updates = (units["updates"] / _ONE).astype(float)
    mean = bench.one(mean_job(MeanPlan(1, len(updates)), [*updates]))[0].result["mean"]
    ours["sum of updates"] = np.rint(mean * len(updates) * _ONE)
    ours["encoding"] = signed(_CODEC.encode(plain), 64)
    ours["reading"] = _CODEC.decode(as_words(units["small"], 64)) * _ONE
    # name: the exact result, how many of its units make one of ours, and the bound
    referee: dict[str, tuple[Array, int, float]] = {
        "encoding": (plain * _ONE, 1, 0.5),  # scaling by a power of 2 is exact
        "reading": (units["small"], 1, 0),
        "ring product": (x * y, 1, 0),
        "ring dot product": (matrix[0, 0], 1, 0),
        "ring matrix product": (matrix, 1, 0),
        "product": (x * y, _ONE, 1),
        "dot product": (matrix[0, 0], _ONE, 1),
        "matrix product": (matrix, _ONE, 1),
        "comparison": ((x < y) * 1, 1, 0),
        "sum of updates": (units["updates"].sum(0), 1, 0),
        "clustering": (tightest_split(gram_of(as_words(units["rows"], 64))), 1, 0),
    }
    rows = [_row(name, ours[name], theirs[name], *terms) for name, terms in referee.items()]

    first, second = ({"share": found["share"]} for found in both)
    revealed = bench.one(job(_adopt, first, second, _CODEC))[0].result["revealed"]
    for name, read, meant in (
        ("secfl reads CrypTen's shares", revealed * _ONE, theirs["encoding"]),
        ("CrypTen reads secfl's shares", theirs["reconstruction"], ours["product"]),
    ):
        is_same = np.array_equal(read, meant)
        outcome = "the same, bit for bit" if is_same else "they differ"
        blank = dict.fromkeys(["secfl's error", "CrypTen's", "Bound"], "")
        rows.append(Row({"Operation": name, **blank, "Outcome": outcome}, is_same))
    faults = [row.name for row in rows if "own fault" in str(row.cells["Outcome"])]
    finding = f"secfl is right in all {len(rows)} cases"
    finding += f"; CrypTen errs in {', '.join(faults)}" if faults else ", and so is CrypTen"
    return Check(NAME, METHOD, finding, rows)


def _row(name: str, ours: Array, theirs: Array, exact: Array, finer: int, bound: float) -> Row:
    own, other = (
        np.abs(np.ravel(found).astype(object) * finer - np.ravel(exact).astype(object)) / finer
        for found in (ours, theirs)
    )
    if own.max() > bound:
        outcome = "secfl is wrong"
    elif other.max() > bound:
        outcome = f"CrypTen's own fault, in {np.sum(other > bound):,} of {other.size:,}"
    else:
        outcome = "both within the bound" if bound else "the same, bit for bit"
    cells = {"secfl's error": float(own.max()), "CrypTen's": float(other.max()), "Bound": bound}
    return Row({"Operation": name, **cells, "Outcome": outcome}, ok=bool(own.max() <= bound))
