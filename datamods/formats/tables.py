"""Lists and tables as people type or export them: the ways to cut their lines into cells."""

import csv
import functools
import re
from collections.abc import Callable, Sequence

from datamods.errors import DataError
from datamods.formats.kinds import IMAGE_SUFFIXES, VIDEO_SUFFIXES

Cutter = Callable[[str], list[str]]
Line = tuple[int, str]

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES + VIDEO_SUFFIXES))
_FILE_FIRST = re.compile(rf'"?(.+?(?:{_SUFFIX}))"?(\s.*)?|"?(.*[/\\].*?)"?((?:\s+-?\d+)*)', re.IGNORECASE)
_WORD = re.compile(r'"([^"]*)"|(\S+)')


def by_separator(separator: str, line: str) -> list[str]:
    """Cuts one line of a table, honouring quotes."""
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise DataError(f"not a row of a table ({error}). Export the file again.") from None


def by_spaces(line: str) -> list[str]:
    return [quoted or word for quoted, word in _WORD.findall(line)]


def by_spaces_after_path(line: str) -> list[str]:
    """Cuts at spaces, except inside a leading path, which ends at its suffix or before the numbers that follow it."""
    if not (match := _FILE_FIRST.fullmatch(line.strip())):
        return by_spaces(line)
    return [match[1] or match[3], *by_spaces(match[2] or match[4] or "")]


def separated(lines: Sequence[Line]) -> list[Cutter]:
    """Returns a cutter for each separator that stands in at least half of the lines, the commonest first."""
    counts = {separator: sum(separator in line.strip() for _, line in lines) for separator in "\t;|,"}
    usual = [separator for separator in counts if counts[separator] and 2 * counts[separator] >= len(lines)]
    return [functools.partial(by_separator, separator) for separator in sorted(usual, key=lambda s: -counts[s])]


def to_number(cell: str) -> float | None:
    """Reads a number with a decimal point or a decimal comma."""
    try:
        return None if "_" in cell else float(cell.replace(",", "."))
    except ValueError:
        return None
