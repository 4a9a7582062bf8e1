"""Lists of videos: UCF101's split files with `classInd.txt`, and tables of path and label."""

import dataclasses
import os
import re
from collections.abc import Callable

from datamods.errors import DataError, located
from datamods.formats.text import read_lines, split_cells
from datamods.formats.kinds import is_video

UCF_NAME = re.compile(r"v_.+_g(\d+)_c\d+", re.IGNORECASE)

_PATH_HEADS = re.compile(r"path|file|video|clip|folder|^name$", re.IGNORECASE)
_LABEL_HEADS = re.compile(r"label|class|action|category|target|tag", re.IGNORECASE)
_SPACED = re.compile(r"(.+?\.(?:avi|mp4|m4v|mkv|webm|mov))(?:\s+(.+))?|(.+?)(?:\s+(\d+))?", re.IGNORECASE)
_MOST_TITLE_LINES = 10


@dataclasses.dataclass(frozen=True)
class Row:
    line: int
    video: str  # As written, with forward slashes.
    label: str  # Empty if the row gives none.


def read_class_index(path: str) -> list[str]:
    """Returns the names in a `classInd.txt` in the order of their numbers, which run from 1 or from 0."""
    names: dict[int, str] = {}
    for count, (number, line) in enumerate(read_lines(path)):
        match = re.fullmatch(r'\s*"?(\d{1,9})(?:\.0+)?"?[\s,;|]+"?(.+?)"?[\s,;|]*', line)
        if not match and not names and count < _MOST_TITLE_LINES:
            continue
        if not match or int(match[1]) in names or match[2] in names.values():
            raise DataError(
                f"{path}, line {number}: expected a new number and a new name, like '1 Archery'. Correct it."
            )
        names[int(match[1])] = match[2]
    if not names or min(names) > 1 or max(names) - min(names) + 1 != len(names):
        raise DataError(f"{path}: classes should be numbered from 1 without gaps. Add the missing ones.")
    return [names[number] for number in sorted(names)]


def _cells(path: str) -> list[tuple[int, list[str]]]:
    lines = read_lines(path)
    counts = {separator: sum(separator in line.strip() for _, line in lines) for separator in "\t;|,"}
    separator = max(counts, key=counts.__getitem__)
    rows = []
    for number, line in lines:
        if counts[separator] > len(lines) / 2:
            with located(f"{path}, line {number}"):
                rows.append((number, split_cells(line, separator)))
        elif match := _SPACED.fullmatch(line.replace('"', "").strip()):
            rows.append((number, [cell for cell in match.groups() if cell]))
    return rows


def _label_column(path: str, heads: list[str], rows: list[tuple[int, list[str]]], video: int) -> int | None:
    used = sorted({at for _, cells in rows for at, cell in enumerate(cells) if cell and at != video})
    named = [
        at
        for at, head in enumerate(heads)
        if at != video and _LABEL_HEADS.search(head) and (at in used or head.lower() == "label")
    ]
    exact = [at for at in named if _LABEL_HEADS.fullmatch(heads[at])]
    if len(columns := exact or named or used) > 1:
        raise DataError(
            f"{path}, line {rows[0][0]}: cannot tell which column holds the label. Name one 'label' in a header."
        )
    return columns[0] if columns else None


def read_video_list(path: str, exists: Callable[[str], bool]) -> list[Row]:
    """Reads a list whose cells are divided by commas, semicolons, tabs, bars or spaces, under any title or header."""
    rows = _cells(path)

    def video_column(cells: list[str]) -> int | None:
        marked = [at for at, cell in enumerate(cells) if is_video(cell) or re.fullmatch(r"\S*[^\s\d][/\\]\S+", cell)]
        return next(iter(marked or (at for at, cell in enumerate(cells) if cell and exists(cell))), None)

    first = next(
        (at for at, (_, cells) in enumerate(rows[:_MOST_TITLE_LINES]) if video_column(cells) is not None), None
    )
    if first is None:
        raise DataError(f"{path}: no line names a video or a folder of frames. Give a path and a label on each line.")
    heads, rows = rows[first - 1][1] if first else [], rows[first:]
    video = video_column(rows[0][1]) or 0
    if video >= len(heads) or not _PATH_HEADS.search(heads[video]):
        video = next((at for at, head in enumerate(heads[: len(rows[0][1])]) if head.lower() == "path"), video)
    rows = [(number, cells) for number, cells in rows if cells != heads]  # Joined files repeat their header.
    label = _label_column(path, heads, rows, video)
    listed, seen = [], dict[str, Row]()
    for number, cells in rows:
        cells = cells + [""] * (max(video, label or 0) + 1 - len(cells))
        row = Row(number, cells[video].replace("\\", "/"), "" if label is None else cells[label])
        if not row.video or (label is not None and not row.label):
            raise DataError(f"{path}, line {number}: expected a video and a label. Complete the line or remove it.")
        if (earlier := seen.setdefault(os.path.normpath(row.video), row)) is row:
            listed.append(row)
        else:
            raise DataError(f"{path}, line {number}: {row.video} is already on line {earlier.line}. Remove one.")
    return listed
