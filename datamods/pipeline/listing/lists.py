"""Lists of files and labels, with each file found on disk."""

import collections
import dataclasses
import os
import re
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from datamods.errors import DataError, located
from datamods.formats import kinds
from datamods.formats.text import read_start
from datamods.pipeline.labels import read_labels
from datamods.pipeline.listing.classes import labels_by_folder
from datamods.pipeline.listing.finder import Finder, joined, sample_of
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.marks import folders_of, splits_by_name, splits_if_divided
from datamods.pipeline.listing.names import listed, mark_of
from datamods.pipeline.listing.roles import Roles
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.sheet import HEADERS, header_rank, read_sheet
from datamods.pipeline.listing.table import TRAIN, UNUSED, Labels, Listing


@dataclasses.dataclass(slots=True)
class Row:
    """One example of a list. `part` tells apart rows that take different parts of one file."""

    where: str
    file: str
    missing: bool
    label: str | None = None
    split: int | None = None
    group: str = ""
    part: Hashable = None


class ListFile:
    """Reads one list into `rows`, whose files start from `root`. `notes` say what each column gave."""

    def __init__(self, path: str, hints: Hints, finder: Finder) -> None:
        self.path, self.hints, self.finder = path, hints, finder
        hints.used.add("media_dir")
        self.roots = finder.roots(path, hints.media_dir)
        self.sheet = read_sheet(path, hints, lambda cells: any(self._exists(cell, cells) for cell in cells[:32]))
        self.roles = roles = Roles(self.sheet, hints)
        self.column = self._path_column()
        self.names = roles.take(self.column)
        splits, groups = self.splits(), roles.groups()
        parts, labels = self.parts(), self.labels()
        for row, name in enumerate(self.names):
            if not name or (labels is not None and not labels[row]):
                raise DataError(
                    f"{self.sheet.where(row)}: expected a file and a label. Complete the line or remove it."
                )
        self.root, files = self._files(labels)
        self.rows = [
            Row(
                self.sheet.where(row),
                file or joined(self.root, self.names[row]),
                not file,
                labels and labels[row],  # type: ignore[arg-type]
                None if splits is None else int(splits[row]),
                groups[row] if groups else "",
                parts[row] if parts else None,
            )
            for row, file in enumerate(files)
        ]
        self.notes = [f"files from {self.sheet.title(self.column)}, in {self.root}", *roles.notes, *roles.unused()]
        self.notes += [f"comment lines: {self.sheet.comments:,}"] * bool(self.sheet.comments)

    def splits(self) -> np.ndarray | None:
        return self.roles.splits()

    def parts(self) -> Sequence[Hashable] | None:
        """Takes the columns that describe the file and are no label. Returns the part of its file that each row is."""
        return None

    def labels(self) -> list[str] | None:
        return self.roles.labels(self.column)

    def spellings(self, row: int) -> list[str]:
        """Returns the names that a row's file may have, the likeliest first."""
        return [self.names[row]]

    def _exists(self, name: str, cells: Sequence[str]) -> bool:
        """Any other cell of the row might be the class, in whose folder the file lies."""
        return any(self.finder.holds(root, name, cells) for root in self.roots)

    def _path_column(self) -> int:
        sheet, roles = self.sheet, self.roles
        if "path" in roles.given:
            return roles.given["path"]
        sample = [[cells[row] for cells in sheet.columns] for row in sample_of(range(len(sheet)))]

        def evidence(at: int) -> tuple[int, ...]:
            found = sum(self._exists(cells[at], cells) for cells in sample)
            suffixed = any(self.finder.wanted(cells[at]) or "/" in cells[at].replace("\\", "/") for cells in sample)
            rank = header_rank(sheet.head(at), "path")
            return (bool(found), rank, suffixed, found, len(set(sheet.columns[at])) if found else 0)

        others = [role for role in HEADERS if role != "path"]
        ranked = {at: evidence(at) for at in roles.free if not any(sheet.headed(role, [at]) for role in others)}
        best = [at for at, score in ranked.items() if score == max(ranked.values())]
        if not best or not any(ranked[best[0]]):
            raise DataError(
                f"{self.path}: no column names a file that is there. If this is a list of examples, set "
                f"data.{self.finder.setting} to the folder that holds their files."
            )
        if len(best) > 1:
            raise sheet.ask("path", f"{' and '.join(map(sheet.title, best))} both name files")
        return best[0]

    def _files(self, labels: list[str] | None) -> tuple[str, list[str | None]]:
        """Finds the files from the root that holds the most. Each split of the list may have a root of its own."""

        def find(root: str, row: int) -> str | None:
            try:
                return self.finder.find(root, self.spellings(row), labels[row] if labels else "")
            except DataError:
                with located(self.sheet.where(row)):
                    raise

        by_split = collections.defaultdict(list)
        for row, split in enumerate(self.roles.split_names or [""] * len(self.sheet)):
            by_split[split].append(row)
        files: list[str | None] = [None] * len(self.sheet)
        used = []
        for split, rows in by_split.items():
            used.append(root := best_root(self.finder.roots(self.path, self.hints.media_dir, split), rows, find))
            for row in rows:
                files[row] = find(root, row)
        return os.path.commonpath(used), files


def best_root(roots: Sequence[str], rows: Sequence[int], find: Callable[[str, int], str | None]) -> str:
    """Returns the first of the roots from which most rows are found, judging by a sample if that finds any."""
    for tried in (sample_of(rows), rows):
        counts = [sum(bool(find(root, row)) for row in tried) for root in roots]
        if any(counts):
            return roots[counts.index(max(counts))]
    return roots[0]


def list_files_in(scan: Scan, media: Sequence[str]) -> list[str]:
    """Returns the lists that a path stands for, given the pictures or videos under it.

    In a folder, those are the ones at its top that are named as splits, such as `train.csv` and `test.csv`, provided
    that they speak of its files.
    """
    lists = scan.of(kinds.TABLE) + scan.of(kinds.JSON)
    if scan.root != scan.path and not media:
        return lists
    marks = {file: mark_of(os.path.splitext(os.path.basename(file))[0]) for file in lists}
    marked = {file: mark.split for file, mark in marks.items() if mark and os.path.dirname(file) == scan.root}
    if TRAIN not in marked.values() or len(set(marked.values())) == 1:
        return []
    names = {part for file in media for part in file.split(os.sep)[-2:]}
    names |= {os.path.splitext(name)[0] for name in names}
    starts = (re.split(r'[\s,;|"/\\]', read_start(file)) for file in marked)
    return list(marked) if not media or not any(names.isdisjoint(cells) for cells in starts) else []


class Lists:
    """The rows of one or several lists, less those that are in no split."""

    def __init__(self, scan: Scan, lists: Sequence[ListFile], hints: Hints, nested: bool) -> None:
        # A published test list often has neither labels nor class folders, and is then no use.
        useless = [one for one in lists if one.rows[0].label is None and not any("/" in name for name in one.names)]
        lists = [one for one in lists if one not in useless] or lists
        self.scan, self.lists, self.hints, self.nested = scan, lists, hints, nested
        self.root = os.path.commonpath([one.root for one in lists])
        self.notes = list(dict.fromkeys(note for one in lists for note in one.notes))[:8]
        self.notes += [
            f"left out, having no labels: {os.path.basename(one.path)}" for one in useless if one not in lists
        ]
        rows = [row for one in lists for row in one.rows]
        by_folder = splits_if_divided(self.root, [], hints)
        if any(row.label is None for row in rows) or (rows[0].split is None and not hints.evaluation):
            by_folder = splits_if_divided(self.root, folders_of(self.root, [row.file for row in rows]), hints, True)
        if all(row.split is None for row in rows):
            by_name = splits_by_name(scan.root, [one.path for one in lists], hints)
            if by_name.splits is not None:
                marks, more = by_name.splits.repeat([len(one.rows) for one in lists]).tolist(), by_name.notes
            elif by_folder.splits is not None and not hints.evaluation:
                marks, more = by_folder.splits.tolist(), by_folder.notes
            else:
                marks, more = [], []
            self.notes += more
            for row, mark in zip(rows, marks):
                row.split = mark
        elif unmarked := next((row for row in rows if row.split is None), None):
            raise DataError(f"{unmarked.where}: this list gives no split, unlike the others. Give one list at a time.")
        kept = [at for at, row in enumerate(rows) if row.split != UNUSED]
        if not kept:
            raise DataError(f"{scan.path}: no row is in any split. Check data.splits.")
        self.notes += [f"rows in no split: {len(rows) - len(kept):,}"] * (len(kept) < len(rows))
        self.rows = [rows[at] for at in kept]
        self._folders = [by_folder.rest[at] for at in kept] if by_folder.rest else []
        self._refuse_repeats()

    def _refuse_repeats(self) -> None:
        """One file may serve both for validation and for testing, as published lists often have it."""
        seen: dict[Hashable, list[Row]] = collections.defaultdict(list)
        for row in self.rows:
            for earlier in (same := seen[row.file, row.part]):
                if earlier.split == row.split or TRAIN in (earlier.split, row.split):
                    place = earlier.where.removeprefix(row.where.rpartition(", ")[0] + ", ")
                    raise DataError(f"{row.where}: {row.file} is already on {place}. Remove one.")
            same.append(row)

    def where(self, row: int) -> str:
        return self.rows[row].where

    def written_labels(self) -> Labels | None:
        """Returns the labels that the lists give, or None unless every row has one."""
        texts = [row.label for row in self.rows]
        return None if None in texts else read_labels(texts, self.where, self.hints.classes)

    def folder_labels(self, lone_class: bool = False) -> Labels:
        """Takes labels from the class folders in the paths. One folder for all is no class, unless `lone_class`."""
        files = [row.file for row in self.rows]
        folders = self._folders or folders_of(self.root, files)
        unlabelled = next((row for row in self.rows if row.label is None), self.rows[0])
        try:
            labels, note = labels_by_folder(self.root, files, folders, self.hints, self.nested)
        except DataError as error:
            raise DataError(f"{unlabelled.where}: the list gives no label, and {error}") from None
        if len(labels.names or ()) == 1 < len(files) and not (
            lone_class or self.hints.classes or self.hints.evaluation
        ):
            raise DataError(f"{unlabelled.where}: no label, and no class folder in the path. Add a label.")
        self.notes.append(note)
        return labels

    def listing(self, labels: Labels, others: Sequence[str] = ()) -> Listing:
        """`others` are further files that the examples consist of."""
        rows, paths, setting = self.rows, [one.path for one in self.lists], self.lists[0].finder.setting
        return Listing(
            root=self.root,
            files=[row.file for row in rows],
            labels=labels,
            splits=None if rows[0].split is None else np.array([row.split for row in rows]),
            groups=[row.group for row in rows] if any(row.group for row in rows) else None,
            notes=[
                "a list" if self.scan.single else f"the lists {listed(map(os.path.basename, paths), 3)}",
                *self.notes,
            ],
            ignored=self.scan.without([*paths, *others, *(row.file for row in rows)]),
            faults={
                at: DataError(f"{row.where}: {row.file} is missing. Set data.{setting} to the folder that holds it.")
                for at, row in enumerate(rows)
                if row.missing
            },
        )
