"""The audit of secfl itself."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import ModuleType

from secfl.audit import (
    costs,
    epsilon,
    exact_clustering,
    exact_mean,
    exact_operations,
    exact_ring,
    exact_rounding,
    fresh_noise,
    view_dealer,
    view_distinguish,
    view_linear,
    view_openings,
    view_reuse,
    view_sizes,
    view_uniform,
)
from secfl.audit.crypten import check as crypten
from secfl.audit.harness import Bench
from secfl.audit.report import Check, Row

#: Each has a NAME, a METHOD and `check(bench)`.
CHECKS = (
    exact_ring,
    exact_rounding,
    exact_operations,
    exact_mean,
    exact_clustering,
    costs,
    view_openings,
    view_uniform,
    view_reuse,
    view_distinguish,
    view_linear,
    view_sizes,
    view_dealer,
    fresh_noise,
    epsilon,
)


def run_suite(bench: Bench, announce: Callable[[str], None]) -> list[Check]:
    """Every check, whatever happens to the others. CrypTen works beside them."""
    checks = []
    with ExitStack() as stack:
        try:
            finish = stack.enter_context(crypten.started(bench))
        except Exception as error:
            finish = partial(_stopped, crypten, error)
        steps: list[tuple[ModuleType, Callable[[], Check]]] = [
            (module, partial(module.check, bench)) for module in CHECKS
        ]
        for module, step in [*steps, (crypten, finish)]:
            announce(module.NAME)
            try:
                checks.append(step())
            except Exception as error:
                checks.append(_stopped(module, error))
    return checks


def _stopped(module: ModuleType, error: Exception) -> Check:
    """Faulty code may well raise, and that is a finding too."""
    row = Row({"The check stopped": f"{type(error).__name__}: {error}"}, ok=False)
    return Check(module.NAME, module.METHOD, "", [row])
