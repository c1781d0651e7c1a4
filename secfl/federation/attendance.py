"""Who did not count in a round, and when that is too many."""

from collections import Counter

from secfl.config.settings import Config
from secfl.errors import RunError
from secfl.federation.calls import Calls
from secfl.tasks import Members

_PATIENCE = 3
"""A cluster's rounds in a row that may fall below the quorum at their deadline."""


class Attendance:
    """Both servers hold one, with the same contents."""

    def __init__(self, calls: Calls, config: Config) -> None:
        self._calls, self._config = calls, config
        self._refused: set[int] = set()
        self._missing: set[int] = set()
        self._short: list[Members] = []
        self._failures: Counter[Members] = Counter()

    def note(self, asked: Members, counted: Members | None) -> None:
        """`counted` is None for a sum that was below the quorum."""
        if absent := set(asked).difference(counted or ()):
            missing = absent & self._calls.absentees()
            self._missing |= missing
            self._refused |= set() if counted is None else absent - missing
        if counted is None:
            self._short.append(asked)

    def close_round(self, members: Members) -> tuple[Members, Members, bool]:
        """Those whose values were unusable, those late or gone, and whether a sum fell short."""
        config, missing = self._config, self._missing.intersection(members)
        short = [asked for asked in self._short if asked[0] in members]
        if not short:
            del self._failures[members]
        elif not self._is_unlucky(short[0], members, missing):
            self._failures[members] += 1
            may_recover = config.deadline or len(short[0]) < len(members)
            if self._failures[members] >= (_PATIENCE if may_recover else 1):
                raise self.too_few(short[0])
        refused = self._refused.intersection(members)
        self._short = [asked for asked in self._short if asked not in short]
        self._refused -= refused
        self._missing -= missing
        return tuple(sorted(refused)), tuple(sorted(missing)), bool(short)

    def too_few(self, asked: Members) -> RunError:
        config, gone = self._config, self._calls.server.gone
        fewer = f"Fewer than {config.quorum} of {len(asked)} clients"
        if lost := sorted(gone.keys() & asked):
            return RunError(f"{fewer} are left. Client {lost[0]} is gone: {gone[lost[0]]}.")
        if late := sorted(self._missing.intersection(asked)):
            limit = "deadline" if config.deadline else "timeout"
            return RunError(
                f"{fewer} answered in {config.deadline or config.timeout:g} s; client {late[0]}"
                f" did not. Raise {limit}."
            )
        return RunError(
            f"{fewer} had values that were finite and within their bound."
            " Lower training.learning_rate, raise training.bound, or scale the inputs."
        )

    def _is_unlucky(self, asked: Members, members: Members, missing: set[int]) -> bool:
        """Whether the round sampled clients who are missing, though enough others are there."""
        if len(asked) == len(members) or not missing.intersection(asked):
            return False
        return len(self._calls.present(members, 0)) > max(self._config.quorum, len(members) / 2)
