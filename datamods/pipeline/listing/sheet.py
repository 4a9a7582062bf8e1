"""A list as columns of text under a header, however it was saved."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from datamods.errors import DataError, located
from datamods.formats import kinds, tables
from datamods.formats.text import read_comments, read_json, read_lines
from datamods.pipeline.listing.finder import sample_of
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.names import COMPANIONS, words

_MOST_TITLE_LINES = 10
_ENDINGS = r"(?: ?(?:name|id|idx|index|number|no|text))?"
_UNITS = r"(?: ?(?:frame|frames|time|timestamp|sec|secs|seconds|s|ms|idx|index|pos|sample))*"
# Headers, as their words joined by spaces. Within a role, earlier patterns are the better evidence.
HEADERS = {
    "path": (
        r"path|file ?(?:name|path)?",
        rf"(?:.* )?(?:path|file ?(?:name|path)?|video|clip|image|img|picture|frame dir|folder|youtube){_ENDINGS}",
        r"name|id|.* id",
    ),
    "label": (
        r"template",  # Something-Something's `label` is free text.
        r"label|class|action|activity|category|target|tag",
        rf"(?:labels?|class|classes|action|category|target|tags?){_ENDINGS}",
        rf"y|(?!(?:num|n|is|has|pred|predicted) ).* (?:labels?|class|action|category|target|tag){_ENDINGS}",
    ),
    "split": (r"(?:.* )?split(?: name| type| id)?|splits|subset|partition|train (?:or )?(?:val |valid )?(?:test|val)",),
    "group": (r"groups?(?: id)?",),
    "start": (rf"(?:.* )?(?:start|starting|begin|onset){_UNITS}|first frame",),
    "stop": (rf"(?:.* )?(?:stop|end|ending|offset){_UNITS}|last frame",),
}
# Headers of columns that cannot be the label, so that a list with no others may take its labels from folders.
_SPARE = re.compile(
    r"|unnamed|index|idx|id|no|row|(?:.* )?(?:duration|length|frames|fps|width|height|size|notes?|comments?|url|count)"
)


def header_rank(cell: str, role: str) -> int:
    """Returns how well a header names a role; 0 is not at all."""
    found, patterns = words(cell), HEADERS[role]
    if len(found) > 3 or (role == "path" and COMPANIONS.intersection(found)):
        return 0
    return next((len(patterns) - at for at, p in enumerate(patterns) if re.fullmatch(p, " ".join(found))), 0)


@dataclasses.dataclass(frozen=True, eq=False)
class Sheet:
    """The rows of one list.

    Attributes:
        places: How messages call each row, such as `line 3`.
        columns: Their cells, padded with "" to one length.
        spaced: Whether only spaces divide the cells, so that a label of two words spreads over two.
    """

    path: str
    header: list[str] | None
    places: Sequence[str]
    columns: list[list[str]]
    spaced: bool = False
    comments: int = 0

    def __len__(self) -> int:
        return len(self.places)

    def where(self, row: int) -> str:
        return f"{self.path}, {self.places[row]}"

    def head(self, column: int) -> str:
        return self.header[column] if self.header and column < len(self.header) else ""

    def title(self, column: int) -> str:
        return f"column '{self.head(column)}'" if self.head(column) else f"column {column}"

    def ask(self, role: str, cause: str, more: str = "") -> DataError:
        shown = ", ".join(f"{at} ({self.head(at) or cells[0]!r})" for at, cells in enumerate(self.columns[:12]))
        return DataError(
            f"{self.where(0)}: cannot tell which column holds the {role}: {cause}. "
            f"Set data.columns.{role} to one of {shown}{more}."
        )

    def given(self, role: str, hints: Hints) -> int | None:
        """Returns the column that `data.columns` names. An evaluation list need not have a split or group."""
        if (name := getattr(hints.columns, role, None)) is None:
            return None
        heads = [self.head(at).casefold() for at in range(len(self.columns))]
        if isinstance(name, str) and name.casefold() in heads:
            column = heads.index(name.casefold())
        elif str(name).isdecimal() and int(name) < len(self.columns):
            column = int(name)
        elif hints.evaluation and role in ("split", "group"):
            return None
        else:
            raise self.ask(role, f"it has no column '{name}'")
        hints.used.add(f"data.columns.{role}={name}")
        return column

    def headed(self, role: str, among: Sequence[int]) -> list[int]:
        """Returns the columns whose headers name a role best."""
        ranks = {column: header_rank(self.head(column), role) for column in among}
        return [column for column, rank in ranks.items() if rank and rank == max(ranks.values())]

    def is_index(self, column: int) -> bool:
        """Returns whether a column only numbers the rows."""
        cells = self.columns[column]
        return cells[0] in ("0", "1") and all(cell == str(at) for at, cell in enumerate(cells, int(cells[0])))

    def is_spare(self, column: int) -> bool:
        return bool(_SPARE.fullmatch(" ".join(words(self.head(column))))) and bool(self.head(column) or column == 0)


def _from_json(path: str) -> Sheet:
    entries = read_json(path)
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise DataError(
            f"{path} is JSON, but not a list of examples. Give a list of objects that each name a file and a label."
        )
    header = list(dict.fromkeys(key for entry in entries for key in entry))

    def text(key: str, value: Any) -> str:
        cell = "" if value is None else str(value).strip()
        return re.sub(r"[][]", "", cell) if key == "template" else cell

    columns = [[text(key, entry.get(key)) for entry in entries] for key in header]
    return Sheet(path, header, [f"entry {at}" for at in range(len(entries))], columns)


def _is_header(cells: Sequence[str], spaced: bool, hints: Hints) -> bool:
    given = {str(name).casefold() for _, name in hints.columns if isinstance(name, str)}
    if any(tables.to_number(cell) is not None for cell in cells):
        return False
    known = [cell.casefold() in given or any(header_rank(cell, role) for role in HEADERS) for cell in cells]
    spare = sum(bool(_SPARE.fullmatch(" ".join(words(cell)))) for cell, does in zip(cells, known) if not does)
    return any(known) and (not spaced or len(cells) == 1 or sum(known) + spare > 1)  # `Video list` is a title.


def _names_file(cell: str) -> bool:
    media = (kinds.PICTURE, kinds.VIDEO, kinds.UNREAD_PICTURE, kinds.UNREAD_VIDEO)
    return kinds.kind_of(cell) in media or bool(re.fullmatch(r"\S*[^\s\d][/\\]\S+", cell))


def _body(
    rows: list[list[str]], spaced: bool, hints: Hints, exists: Callable[[list[str]], bool]
) -> tuple[list[str] | None, int]:
    """Returns the header, if there is one, and the row at which the examples start, below any title."""
    top = rows[: _MOST_TITLE_LINES + 1]
    first = next((at for at, cells in enumerate(top) if any(map(_names_file, cells)) or exists(cells)), None)
    filled = [sum(map(bool, cells)) for cells in rows[: _MOST_TITLE_LINES + 2]]
    least = min(2, filled[-1 if first is None else first])
    above = [at for at in range(len(top) if first is None else first) if filled[at] + (rows[at][:1] == [""]) >= least]
    for at in reversed(above) if first is not None else above[:1]:
        if _is_header(rows[at], spaced, hints):
            return rows[at], at + 1
    if first is None or not any(map(_names_file, rows[first])):  # Ids above the first that exists are rows too.
        width = filled[-1 if first is None else first]
        return None, next((at for at in above if filled[at] == width or first is None), first or 0)
    unknown = not spaced and above[-1:] == [first - 1] and any(map(words, rows[first - 1]))
    return rows[first - 1] if unknown else None, first


def read_sheet(path: str, hints: Hints, exists: Callable[[list[str]], bool] | None = None) -> Sheet:
    """Reads a list under any separator, title and header. `exists` tells whether a row's cells name a file."""
    if kinds.kind_of(path) == kinds.JSON:
        return _from_json(path)
    if not (lines := read_lines(path)):
        raise DataError(f"{path}: the list is empty. Give a file and a label on each line.")

    def cut(cutter: tables.Cutter, line: tables.Line) -> list[str]:
        try:
            return cutter(line[1])
        except DataError:
            with located(f"{path}, line {line[0]}"):
                raise

    separators = tables.separated(lines[:1000])
    cutters = [*separators, *([tables.by_spaces_after_path] if exists else []), tables.by_spaces]
    sample = [lines[at] for at in sample_of(range(len(lines)))]
    cutter = max(cutters, key=lambda cutter: sum(exists(cut(cutter, line)) for line in sample) if exists else 0)
    rows, spaced = list(map(functools.partial(cut, cutter), lines)), cutter not in separators
    header, start = _body(rows, spaced, hints, exists or (lambda _: False))
    comments = read_comments(path)
    # np.savetxt writes its header as a comment.
    above = [cut(cutter, line) for line in comments if line[0] < lines[0][0]]
    if not header and above and len(above[-1]) == len(rows[0]) and _is_header(above[-1], spaced, hints):
        header = above[-1]
    body = [at for at in range(start, len(rows)) if rows[at] != header]  # Joined files repeat their header.
    if not body:
        raise DataError(f"{path}: the list has a header and no rows. Give a file and a label on each line.")
    width = max(len(header or ()), *(len(rows[at]) for at in body))
    if width > 256:
        raise DataError(f"{path}: it has {width:,} columns, so it is no list of files and labels. Check the path.")
    columns = [[rows[at][column] if column < len(rows[at]) else "" for at in body] for column in range(width)]
    return Sheet(path, header, [f"line {lines[at][0]}" for at in body], columns, spaced, len(comments))
