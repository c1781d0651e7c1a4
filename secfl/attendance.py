"""Who did not count in a round, and when that is too many."""

from secfl.calls import Calls
from secfl.errors import RunError
from secfl.journal import Journal
from secfl.settings import Config
from secfl.tasks import Members

_PATIENCE = 3
"""A client's rounds in a row that may fall below the quorum at their deadline."""


class Attendance:
    def __init__(self, calls: Calls, config: Config, journal: Journal) -> None:
        self._calls, self._config, self._journal = calls, config, journal
        self._refused: set[int] = set()
        self._missing: set[int] = set()
        self._failures: dict[int, int] = {}

    def note(self, asked: Members, counted: Members) -> None:
        if absent := set(asked).difference(counted):
            self._calls.has_missed = True
            server = self._calls.server
            missing = absent & (server.late | server.gone.keys() | self._calls.passed_over)
            self._missing |= missing
            self._refused |= absent - missing

    def absent(self, members: Members) -> tuple[Members, Members]:
        """Since the last call: the members whose values were unusable, and those late or gone."""
        refused, missing = self._refused.intersection(members), self._missing.intersection(members)
        self._refused -= refused
        self._missing -= missing
        return tuple(sorted(refused)), tuple(sorted(missing))

    def has_quorum(self, asked: Members, counted: Members) -> bool:
        """A round without one is skipped, in case the late catch up. Then the run ends."""
        if len(counted) >= self._config.quorum:
            for client in asked if self._failures else ():
                self._failures.pop(client, None)
            return True
        self._failures |= {client: self._failures.get(client, 0) + 1 for client in asked}
        if not self._config.deadline or max(self._failures.values()) >= _PATIENCE:
            raise self.too_few(asked)
        self._journal.tally.skipped += 1
        return False

    def too_few(self, asked: Members) -> RunError:
        config, server = self._config, self._calls.server
        fewer = f"Fewer than {config.quorum} of {len(asked)} clients"
        if gone := sorted(server.gone.keys() & asked):
            return RunError(f"{fewer} are left. Client {gone[0]} is gone: {server.gone[gone[0]]}.")
        if late := sorted(server.late.intersection(asked)):
            limit = "deadline" if config.deadline else "timeout"
            return RunError(
                f"{fewer} answered in {config.deadline or config.timeout:g} s; client {late[0]}"
                f" did not. Raise {limit}."
            )
        return RunError(
            f"{fewer} had values that were finite and within their bound."
            " Lower training.learning_rate, or raise training.bound."
        )
