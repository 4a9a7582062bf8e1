"""Text files that people type or export: JSON, lists and tables."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from datamods.errors import DataError
from datamods.formats.files import unreadable

MAX_TEXT_BYTES = 2**30
SPREADSHEET_ERROR = r"#N/?A\b|#[A-Z][A-Z/0_]+[!?]|Err:\d+"

_COMMENT = re.compile(rf"(?!{SPREADSHEET_ERROR})#")


def read_text(path: str) -> str:
    """Reads UTF-8, or UTF-16 or UTF-32 as Windows saves them."""
    try:
        if (size := os.path.getsize(path)) > MAX_TEXT_BYTES:
            raise DataError(
                f"{path}: {size:,} bytes is over the limit of 1 GiB for a list or annotation file. Split it."
            )
        with open(path, "rb") as file:
            data = file.read()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise DataError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None


def read_start(path: str) -> str:
    """Returns the start of a file as well as it can be read, to see what it speaks of."""
    try:
        with open(path, "rb") as file:
            data = file.read(2**16)
    except OSError as error:
        raise unreadable(path, error) from None
    return data.decode(json.detect_encoding(data), "replace")


def read_json(path: str, without: str | None = None) -> Any:
    """`without` is a key that is dropped from every object as it is parsed, to save its memory."""

    def lightened(entry: dict[str, Any]) -> dict[str, Any]:
        entry.pop(without or "", None)
        return entry

    try:
        return json.loads(read_text(path), object_hook=lightened if without else None)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Export it again.") from None
    except (RecursionError, ValueError) as error:
        raise DataError(f"{path}: not usable JSON ({error}). Export it again.") from None


def _lines(path: str) -> Iterator[tuple[int, str]]:
    lines = enumerate((line.strip(" \xa0\ufeff\x1a").rstrip() for line in re.split(r"\r\n|\r|\n", read_text(path))), 1)
    return ((number, line) for number, line in lines if line.strip(',;\t| "'))


def read_lines(path: str) -> list[tuple[int, str]]:
    """Returns (line number, text) for the lines that are neither blank nor `#` comments."""
    return [(number, line) for number, line in _lines(path) if not _COMMENT.match(line)]


def read_comments(path: str) -> list[tuple[int, str]]:
    """Returns (line number, text without its `#`) for the comments."""
    lines = _lines(path) if "#" in read_text(path) else ()
    return [(number, line.lstrip("# ")) for number, line in lines if _COMMENT.match(line)]


def inert(cell: Any) -> Any:
    """Keeps a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
