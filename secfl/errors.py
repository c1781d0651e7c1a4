"""The application's expected errors. Each is printed as one message, with no traceback."""

from secfl.protocols import SecflError


class ConfigError(SecflError):
    """The experiment's settings cannot be run."""


class DataError(SecflError):
    """A file of records cannot be read, or cannot be divided as asked."""


class BudgetError(SecflError):
    """A client refused a release that its privacy budget does not cover."""


class RunError(SecflError):
    """A run folder cannot be used, or a job did not finish."""


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that it cannot command a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
