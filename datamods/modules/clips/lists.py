"""What lists of videos have beyond a file and a label: segments, frame counts, HMDB51's ids, and files of classes."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from datamods.errors import DataError
from datamods.formats.tables import to_number
from datamods.formats.text import read_json, read_lines
from datamods.modules.clips.frames import frames_among
from datamods.pipeline.listing.finder import sample_of
from datamods.pipeline.listing.lists import ListFile, Lists
from datamods.pipeline.listing.names import mark_of, only_role, words
from datamods.pipeline.listing.table import TEST, TRAIN, UNUSED, Labels

UCF_NAME = re.compile(r"v_.+_g(\d+)_c\d+", re.IGNORECASE)
HMDB_LIST = re.compile(r"(.+)_test_split(\d)\.txt", re.IGNORECASE)

_HMDB_IDS = {"1": TRAIN, "2": TEST, "0": UNUSED}
_UNITS = {"frames": "frame", "milliseconds": r"\bms\b", "seconds": r"time|sec|\bs\b"}
_MOST_TITLE_LINES = 10


class Segment(NamedTuple):
    """From `start` up to, and not including, `stop`: in seconds, or else in frames counted from 0."""

    start: float
    stop: float
    in_seconds: bool

    def __str__(self) -> str:
        return f"{'seconds' if self.in_seconds else 'frames'} {self.start:g} to {self.stop:g}"


def cut_name(name: str, segment: Segment) -> str:
    """Returns the name that Kinetics' downloaders give a video that they have cut to a segment."""
    return f"{name}_{int(segment.start):06}_{int(segment.stop):06}"


def _moment(cell: str, in_milliseconds: bool) -> float | None:
    """Reads a number, or a time such as 00:01:02.5."""
    parts = [to_number(part) for part in cell.split(":")]
    if len(parts) > 3 or not all(part is not None and 0 <= part < 1e9 for part in parts):
        return None
    return float(sum((part or 0) * 60**place for place, part in enumerate(reversed(parts)))) / 1000**in_milliseconds


class VideoList(ListFile):
    _segments: Sequence[Segment | None] = ()

    @property
    def _hmdb_class(self) -> str | None:
        return match[1] if (match := HMDB_LIST.fullmatch(os.path.basename(self.path))) else None

    def splits(self) -> np.ndarray | None:
        if not self._hmdb_class or len(self.roles.free) != 1:
            return super().splits()
        ids = self.roles.take(self.roles.free[0])
        for row, cell in enumerate(ids):
            if cell not in _HMDB_IDS:
                raise DataError(f"{self.sheet.where(row)}: HMDB51's ids are 0, 1 and 2, not '{ids[row]}'. Correct it.")
        self.roles.notes.append("labels from the names of HMDB51's lists; splits from its ids: train is 1; test is 2")
        return np.array([_HMDB_IDS[cell] for cell in ids])

    def labels(self) -> list[str] | None:
        return [self._hmdb_class] * len(self.sheet) if self._hmdb_class and not self.roles.free else super().labels()

    def parts(self) -> Sequence[Segment | None]:
        self._take_frame_counts()
        self._segments = self._take_segments()
        return self._segments

    def spellings(self, row: int) -> list[str]:
        segment = self._segments[row] if self._segments else None
        return [cut_name(self.names[row], segment), self.names[row]] if segment else [self.names[row]]

    def _take_frame_counts(self) -> None:
        """In mmaction2's `folder count label`, the count shows itself by being the folder's, or one less for flow."""
        if self.sheet.header or not self.roles.free:
            return
        cells, agree = self.sheet.columns[self.roles.free[0]], []
        for row in sample_of(range(len(self.sheet))):
            folder = next(filter(None, (self.finder.find(root, [self.names[row]]) for root in self.roots)), "")
            if pictures := self.finder.pictures_in(folder):
                short = len(frames_among(pictures)) - (to_number(cells[row]) or -9)
                agree.append(short == 0 or (short == 1 and len(self.roles.free) > 1))
        if 2 * sum(agree) > len(agree) and (len(self.roles.free) > 1 or all(agree)):
            self.roles.notes.append(f"{self.sheet.title(self.roles.free[0])} counts the frames")
            self.roles.take(self.roles.free[0])

    def _take_segments(self) -> list[Segment | None]:
        sheet, free = self.sheet, self.roles.free
        starts, stops = sheet.headed("start", free), sheet.headed("stop", free)
        if not starts and not any("offset" not in words(sheet.head(column)) for column in stops):
            return []

        def unit(column: int) -> str | None:
            said = " ".join(words(sheet.head(column)))
            found = (name for name, pattern in _UNITS.items() if re.search(pattern, said))
            return next(found, "seconds" if any(":" in cell for cell in sheet.columns[column]) else None)

        pairs = [(start, stop) for start in starts for stop in stops if unit(start) and unit(start) == unit(stop)]
        if not pairs:
            raise DataError(
                f"{self.path}: both ends of a segment are needed, in one stated unit, but it has "
                f"{' and '.join(map(sheet.title, starts + stops))}. "
                "Call two columns start_frame and stop_frame, or start_time and stop_time for seconds."
            )
        # Times are preferred, since frame numbers may be those of another frame rate. Frame folders have no times.
        sampled = (self.finder.find(root, [self.names[0]]) for root in self.roots)
        wanted = "frames" if os.path.isdir(next(filter(None, sampled), "")) else "seconds"
        pair = max(pairs, key=lambda pair: unit(pair[0]) == wanted)
        self.roles.notes.append(f"segments from {' to '.join(map(sheet.title, pair))}, in {unit(pair[0])}")
        segments, stated = list[Segment | None](), unit(pair[0])
        for row, cells in enumerate(zip(*map(self.roles.take, pair))):
            start, stop = (_moment(cell, stated == "milliseconds") for cell in cells)
            if any(cells) and (start is None or stop is None or stop <= start):
                raise DataError(f"{sheet.where(row)}: '{cells[0]}' to '{cells[1]}' is not a segment. Correct it.")
            segments.append(None if start is None or stop is None else Segment(start, stop, stated != "frames"))
        return segments


def class_file(folder: str, for_json: bool = False) -> str | None:
    """Returns UCF101's `classInd.txt` in a folder or, for a JSON list, Something-Something's file of labels."""
    names = ["labels.json", "something-something-v2-labels.json"] if for_json else []
    return next(filter(os.path.isfile, (os.path.join(folder, name) for name in [*names, "classInd.txt"])), None)


def _numbered_lines(path: str) -> dict[int, str]:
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
    return names


def read_class_index(path: str) -> list[str]:
    """Returns the names in a file of classes in the order of their numbers, which run from 1 or from 0."""
    if not os.fspath(path).endswith(".json"):
        names = _numbered_lines(path)
    elif isinstance(ids := read_json(path), dict) and all(str(number).isdecimal() for number in ids.values()):
        names = {int(number): name for name, number in ids.items()}
    else:
        raise DataError(f'{path}: expected each class with its number, like {{"Holding something": "16"}}. Correct it.')
    if not names or min(names) > 1 or max(names) - min(names) + 1 != len(names):
        raise DataError(f"{path}: classes should be numbered from 1 without gaps. Add the missing ones.")
    return [names[number] for number in sorted(names)]


def by_index(labels: Labels, index_file: str, where: Callable[[int], str]) -> Labels:
    """Renumbers named labels as a file of classes does."""
    classes, names = read_class_index(index_file), labels.names or []
    ids = {name.lower(): label for label, name in enumerate(classes)}
    renumbered = np.array([ids.get(name.lower(), -1) for name in names])[labels.ids]
    if (renumbered < 0).any():
        row = int(renumbered.argmin())
        raise DataError(
            f"{where(row)}: the class '{names[labels.ids[row]]}' is not in {index_file}. Add it, or correct the name."
        )
    return Labels(renumbered, classes)


def list_labels(lists: Lists, index_file: str | None) -> Labels:
    """Numbers are kept, except that UCF101's count from 1, and so do those beside a `classInd.txt`: folders decide."""
    rows, written = lists.rows, lists.written_labels()
    if written and written.names:
        return by_index(written, index_file, lists.where) if index_file else written
    folders = {os.path.basename(os.path.dirname(row.file[len(lists.root) + 1 :])) for row in rows}
    in_classes = all(name and not only_role(name) and not (mark_of(name) and len(folders) < 4) for name in folders)
    ucf = lists.lists[0].path.lower().endswith(".txt") and all(UCF_NAME.match(os.path.basename(r.file)) for r in rows)
    if written and not (in_classes and (ucf or index_file)):
        return written
    named = lists.folder_labels(lone_class=bool(ucf or index_file))
    if index_file:
        named = by_index(named, index_file, lists.where)
    if written and not index_file:  # The list's own numbers still give the order of the classes.
        order = list(dict.fromkeys(named.ids[np.argsort(written.ids, kind="stable")].tolist()))
        return Labels(np.argsort(order)[named.ids], [(named.names or [])[label] for label in order])
    if written:
        offsets = written.ids - named.ids
        if (wrong := offsets != int((offsets == 1).sum() >= (offsets == 0).sum())).any():
            row = int(wrong.argmax())
            raise DataError(
                f"{lists.where(row)}: the label {rows[row].label} is not that of "
                f"{(named.names or [])[named.ids[row]]} in {index_file}. Correct one."
            )
    return named
