"""Reading a user's file, with an error that names it."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from secfl.errors import DataError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {path}: {cause}.") from None
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_text(path: Path, limit: int) -> str:
    with reading(path), path.open("rb") as file:
        content = file.read(limit + 1)
        if len(content) > limit:
            raise DataError(f"{path} is larger than the limit of {limit:,} bytes.")
        return content.decode("utf-8-sig")
