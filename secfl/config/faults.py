"""What is wrong with a setting, in words."""

import difflib
import reprlib

from pydantic_core import ErrorDetails

from secfl.config.keys import BY_COLUMN


def explain(errors: list[ErrorDetails], keys: list[str]) -> str:
    """The first fault. Of a setting with several forms, that in the form which fitted best."""

    def setting(error: ErrorDetails) -> str:
        place = ".".join(map(str, error["loc"]))
        return next((known for known in keys if place.startswith(f"{known}.")), place)

    key = setting(errors[0])
    error = max(
        (error for error in errors if setting(error) == key),
        key=lambda error: (len(error["loc"]), not error["type"].endswith("_type")),
    )
    if key in BY_COLUMN and len(error["loc"]) > 2:
        key = f"{key}.{error['loc'][2]}"
    if error["type"] == "extra_forbidden":
        table = error["input"] if isinstance(error["input"], dict) else {}
        return unknown_key(f"{key}.{next(iter(table))}" if table else key, keys)
    if error["type"] == "model_type":
        example = next((known for known in keys if known.startswith(f"{key}.")), None)
        return f"{key} must be a table of settings" + (f", such as {example}." if example else ".")
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}."
    return f"{key} = {reprlib.repr(error['input'])}: {error['msg'].lower()}."


def unknown_key(key: str, keys: list[str]) -> str:
    """Name an unknown key, and the known one that it was probably meant to be."""
    wanted = key.lower()[:100]
    names = {known.rpartition(".")[2]: known for known in keys}
    same = [known for known in keys if known.rpartition(".")[2] == wanted.rpartition(".")[2]]
    inside = [known for known in keys if known.startswith(f"{wanted}.")]
    guesses = (
        difflib.get_close_matches(wanted, same, 1, cutoff=0)
        or inside[:1]
        or difflib.get_close_matches(wanted, keys, 1, cutoff=0.8)
        or [
            names[name]
            for name in difflib.get_close_matches(wanted.rpartition(".")[2], names, 1, 0.7)
        ]
    )
    hint = f"Did you mean {guesses[0]}?" if guesses else f"The settings are {', '.join(keys)}."
    return f"Unknown setting {key[:100]}. {hint}"
