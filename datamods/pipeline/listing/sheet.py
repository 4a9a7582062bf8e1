"""A list as columns of text, and what each column is for: by `data.columns`, by its header, or by its values."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from datamods.errors import DataError, located
from datamods.formats import kinds, tables
from datamods.formats.text import read_json, read_lines
from datamods.pipeline.listing.finder import sample_of
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.marks import as_flags, names_splits, splits_by_flags, splits_by_value
from datamods.pipeline.listing.names import COMPANIONS, mark_of, words

_MOST_TITLE_LINES = 10
_ENDINGS = r"(?: ?(?:name|id|idx|index|number|no|text))?"
# Headers, as their words joined by spaces. Within a role, earlier patterns are the better evidence.
HEADERS = {
    "path": (
        r"path|file ?(?:name|path)?",
        rf"(?:.* )?(?:path|file ?(?:name|path)?|video|clip|image|img|picture|frame dir|folder|youtube){_ENDINGS}",
        r"name|id|.* id",
    ),
    "label": (
        r"template",  # Something-Something's `label` is free text.
        r"label|class|action|category|target|tag",
        r"y|(?!(?:num|n|is|has|pred|predicted) )(?:.* )?(?:labels?|class|classes|action|category|target|tags?)"
        + _ENDINGS,
    ),
    "split": (r"(?:.* )?split|subset|partition",),
    "group": (r"group(?: id)?",),
    "start": (r"(?:.* )?(?:start|begin)(?: ?(?:frame|time|timestamp|sec|secs|seconds|s))?",),
    "stop": (r"(?:.* )?(?:stop|end)(?: ?(?:frame|time|timestamp|sec|secs|seconds|s))?",),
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
    return sum(known) > (spaced and len(cells) > 1)  # Between spaces, a title such as `Video list` has cells too.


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
    above = [at for at in range(len(top) if first is None else first) if filled[at] >= least]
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
    body = [at for at in range(start, len(rows)) if rows[at] != header]  # Joined files repeat their header.
    if not body:
        raise DataError(f"{path}: the list has a header and no rows. Give a file and a label on each line.")
    width = max(len(header or ()), *(len(rows[at]) for at in body))
    if width > 256:
        raise DataError(f"{path}: it has {width:,} columns, so it is no list of files and labels. Check the path.")
    columns = [[rows[at][column] if column < len(rows[at]) else "" for at in body] for column in range(width)]
    return Sheet(path, header, [f"line {lines[at][0]}" for at in body], columns, spaced)


@dataclasses.dataclass
class Roles:
    """Hands out the columns of a sheet, so that each is used once or counted as unused."""

    sheet: Sheet
    hints: Hints

    def __post_init__(self) -> None:
        self.notes: list[str] = []
        self.split_names: list[str] | None = None  # The cells of the split column, once it is known.
        by_folder = self.hints.columns.label == "folder" and "folder" not in (self.sheet.header or ())
        roles = ("path", "split", "group") if by_folder else ("path", "label", "split", "group")
        self.given = {role: at for role in roles if (at := self.sheet.given(role, self.hints)) is not None}
        self.by_folder = by_folder
        if by_folder:
            self.hints.used.add("data.columns.label=folder")
        filled = [at for at, cells in enumerate(self.sheet.columns) if any(cells) or self.sheet.headed("label", [at])]
        self.free = [at for at in filled if at not in self.given.values()]

    def take(self, column: int) -> list[str]:
        self.free = [at for at in self.free if at != column]
        return self.sheet.columns[column]

    def named(self, role: str) -> int | None:
        """Returns the column that the user or the header gives a role."""
        if role in self.given:
            return self.given[role]
        if len(headed := self.sheet.headed(role, self.free)) > 1:
            raise self.sheet.ask(role, f"{' and '.join(map(self.sheet.title, headed))} both could")
        return headed[0] if headed else None

    def splits(self) -> np.ndarray | None:
        sheet, others = self.sheet, [at for at in self.free if not self.sheet.headed("label", [at])]
        if (column := self.named("split")) is None:
            if len(found := [at for at in others if names_splits(sheet.columns[at], self.hints)]) > 1:
                raise sheet.ask("split", f"{' and '.join(map(sheet.title, found))} both name splits")
            column = found[0] if found else None
        if column is not None and as_flags(sheet.columns[column]) is not None and mark_of(sheet.head(column)):
            others, column = [column], None
        marked = {at: as_flags(sheet.columns[at]) for at in others if mark_of(sheet.head(at))}
        flagged = {at: flags for at, flags in marked.items() if flags is not None}
        if column is not None:
            self.split_names = self.take(column)
            splits, note = splits_by_value(self.split_names, sheet.title(column), sheet.where, self.hints)
        elif flagged:
            splits, note = splits_by_flags({sheet.head(at): flags for at, flags in flagged.items()})
            self.free = [at for at in self.free if at not in flagged]
        else:
            return None
        self.notes.append(note)
        return splits

    def groups(self) -> list[str] | None:
        if (column := self.named("group")) is None:
            return None
        self.notes.append(f"rows with one value in {self.sheet.title(column)} stay together")
        return self.take(column)

    def labels(self, after: int = -1) -> list[str] | None:
        """Returns the label of each row, or None if the list gives none. `after` is the column of the files."""
        sheet = self.sheet
        if self.by_folder:
            return None
        if (column := self.named("label")) is not None:
            self.notes.append(f"labels from {sheet.title(column)}")
            return self.take(column)
        or_folder = ", or to folder for the class folder in each path" if after >= 0 else ""
        if sheet.header:
            if unknown := [at for at in self.free if not sheet.is_spare(at)]:
                raise sheet.ask("label", f"no header says so, and {sheet.title(unknown[0])} may or may not", or_folder)
            return None
        counting = [at for at in self.free if (at < after or after < 0 == at) and len(sheet) > 1 and sheet.is_index(at)]
        if not (candidates := [at for at in self.free if at not in counting]) and not counting:
            return None
        if sheet.spaced and len(candidates) > 1 and (names := self._names_with_spaces(candidates)):
            self.notes.append(f"labels from {sheet.title(candidates[0])} on")
            self.free = counting
            return names
        if len(candidates) != 1:
            cause = "there is no header" + ", and a label of several words needs quotes" * sheet.spaced
            raise sheet.ask("label", cause if candidates else "its other column may only number the rows", or_folder)
        if len(sheet) >= 10 and len(set(sheet.columns[candidates[0]])) == len(sheet):
            raise sheet.ask("label", f"no two rows agree in {sheet.title(candidates[0])}", or_folder)
        self.notes.append(f"labels from {sheet.title(candidates[0])}")
        return self.take(candidates[0])

    def _names_with_spaces(self, columns: list[int]) -> list[str] | None:
        """Joins `high` and `jump`, unless the cells may be columns (all rows alike, or numbers) or labels too."""
        rows = [tuple(filter(None, cells)) for cells in zip(*(self.sheet.columns[at] for at in columns))]
        distinct = set(rows)
        parts = {cell for row in distinct if len(row) > 1 for cell in row}
        if len(set(map(len, distinct))) == 1 or any((cell,) in distinct or not words(cell) for cell in parts):
            return None
        return [" ".join(row) for row in rows]

    def unused(self) -> list[str]:
        return [f"unused: {', '.join(map(self.sheet.title, self.free))}"] if self.free else []
