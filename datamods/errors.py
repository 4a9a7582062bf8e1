"""The errors that a user can mend. Commands print them as one message, without a stack trace."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

SKIP_ADVICE = "To go on without bad examples, set data.skip_bad=true."


class DatamodsError(Exception):
    """A fault in the user's files, settings or machine. The message names the cause and the fix."""


class DataError(DatamodsError):
    """A file is missing, damaged or not what the datamodule reads."""


class ConfigError(DatamodsError):
    """A setting is unknown, out of range or does not fit the data."""


class CacheError(DatamodsError):
    """The cache cannot hold the data."""


class TrainingError(DatamodsError):
    """A run cannot start or go on."""


def wrapped_in(error: BaseException, kinds: str = "Data|Config|Cache|Setting") -> str | None:
    """Returns the message of an error of ours that was raised inside a TensorFlow op, which wraps it in its own."""
    found = re.search(rf"(?:{kinds})Error: (.*?)\n(?:Traceback|\s*\[\[|\s*$)", f"{error}\n", re.DOTALL)
    return found[1] if found and type(error).__module__.startswith("tensorflow") else None


def data_error_in(error: BaseException) -> str | None:
    return str(error) if isinstance(error, DataError) else wrapped_in(error, "Data")


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefixes any `DataError` raised inside with `where`: a file, and the record or line in it."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{where}: {error}") from None


def suggest(name: str, choices: Iterable[str]) -> str:
    """Returns a sentence that offers the choice nearest to a mistyped `name`, or else lists them all."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(choices)}."
