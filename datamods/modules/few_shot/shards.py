"""Lists the rows of NumPy arrays, and finds the labels and splits that go with each array by its name."""

import collections
import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from datamods.errors import DataError
from datamods.formats import arrays, kinds
from datamods.formats.text import read_lines
from datamods.pipeline.labels import read_labels
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.marks import as_flags, splits_by_flags, splits_by_name, splits_by_value
from datamods.pipeline.listing.names import listed, mark_of
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.sheet import Roles, header_rank, read_sheet
from datamods.pipeline.listing.table import TRAIN, Listing

# The word that gives an array its role, the likeliest first. The rest of the name ties arrays together.
_WORDS = {
    "embeddings": ("embeddings", "embedding", "features", "x", "feature", "feats", "feat", "embs", "emb", "vectors"),
    "labels": ("labels", "label", "targets", "y", "target"),
    "split": ("split", "splits", "subset", "partition"),
    "group": ("group", "groups"),
}
_TOKEN = re.compile(r"[a-z]+|\d+")


@dataclasses.dataclass(frozen=True)
class Array:
    """A file, or the member `key` of a `.npz` file. `several` says that the file has other embeddings too."""

    file: str
    key: str = ""
    count: int = 0
    several: bool = False

    def __str__(self) -> str:
        return f"{self.file}, '{self.key}'" if self.several else self.file

    @property
    def tokens(self) -> tuple[str, ...]:
        return tuple(_TOKEN.findall((self.key or os.path.splitext(os.path.basename(self.file))[0]).lower()))

    def without(self, role: str) -> tuple[str, ...] | None:
        """Returns the name less its word for a role, or None if it has none."""
        word = next((word for word in _WORDS[role] if word in self.tokens), None)
        return None if word is None else tuple(token for token in self.tokens if token != word)


class _Companions:
    """Finds an array's labels and the like among its neighbours: `a_labels` or `a_y` for `a` or `a_features`."""

    def __init__(self, neighbours: Iterable[Array]) -> None:
        self.found: dict[tuple[str, tuple[str, ...] | None], list[Array]] = collections.defaultdict(list)
        for array in neighbours:
            for role in _WORDS:
                self.found[role, array.without(role)].append(array)

    def of(self, shard: Array, role: str, alone: bool) -> Array | None:
        """Plain `labels` will do for an array that is `alone`; among several, they could be another's."""
        names = [shard.tokens, *filter(None, [shard.without("embeddings")]), *[()] * alone]
        candidates = next(filter(None, (self.found.get((role, name)) for name in names)), [])
        return min(candidates, key=lambda one: (_rank(one, role), kinds.kind_of(one.file) != kinds.ARRAY), default=None)


def _rank(array: Array, role: str) -> int:
    return min(at for at, word in enumerate(_WORDS[role]) if word in array.tokens)


def _describes(array: Array) -> bool:
    """Returns whether a `.npy` file holds a value for each example, and no embeddings."""
    return len(shape := arrays.shapes_in(array.file).get("", (0, 0))) < 2 or (
        shape[1:] == (1,) and array.without("labels") is not None
    )


@dataclasses.dataclass
class _Columns:
    """What one file or array says of each row."""

    labels: list[Any]
    where: Callable[[int], str]
    splits: np.ndarray | None = None
    groups: list[str] | None = None


def _read_labels(array: Array, hints: Hints, notes: list[str]) -> _Columns:
    """Text is a label to a line, unless a header, a CSV's suffix or `data.columns` says that it is a table."""
    if kinds.kind_of(array.file) == kinds.ARRAY:
        key = array.key or next((k for k in arrays.shapes_in(array.file) if k.lower() in _WORDS["labels"]), "")
        return _Columns(arrays.read_column(array.file, key), lambda row: f"{array.file}, row {row}")
    if kinds.kind_of(array.file) not in (kinds.TABLE, None):
        raise kinds.not_read(array.file, "labels from .npy, text or CSV files")
    lines = read_lines(array.file)
    headed = bool(lines) and any(header_rank(cell, "label") > 1 for cell in re.split(r"[,;|\s]", lines[0][1]))
    if not (
        array.file.lower().endswith((".csv", ".tsv"))
        or hints.columns.label is not None
        or (headed and lines[0][1] not in {text for _, text in lines[1:]})
    ):
        texts = [text for _, text in lines]
        if len(texts) > 3 and len(set(texts)) == len(texts) and all(re.search(r"[,;|\s]", text) for text in texts):
            raise read_sheet(array.file, hints).ask("label", "no two lines agree")
        return _Columns(texts, lambda row: f"{array.file}, line {lines[row][0]}")
    roles = Roles(sheet := read_sheet(array.file, hints), hints)
    splits, groups = roles.splits(), roles.groups()
    if (labels := roles.labels()) is None:
        raise sheet.ask("label", "no header says so")
    notes += [*roles.notes, *roles.unused()]
    return _Columns(list(labels), sheet.where, splits, groups)


def _flagged(shard: Array, members: Sequence[Array]) -> dict[str, np.ndarray]:
    """Reads arrays such as `is_test`, `train_mask` and `val_idx`, which pick out the rows of one split."""
    flags = {}
    for member in members:
        if mark_of(member.key) and all(member.without(role) is None for role in _WORDS):
            values = arrays.read_column(member.file, member.key)
            picked = as_flags(values) if len(values) == shard.count else None
            if picked is None and all(type(value) is int and 0 <= value < shard.count for value in values):
                picked = np.isin(np.arange(shard.count), values)
            if picked is None:
                raise DataError(
                    f"{member.file}: '{member.key}' names a split, but holds neither a flag for each row nor row "
                    "numbers. Save an array 'split' with train, val or test for each row in its place."
                )
            flags[member.key] = picked
    return flags


def _shards_of(file: str) -> tuple[list[Array], list[Array]]:
    """Returns a file's embeddings, one array to a split, and for a `.npz` file all its members."""
    shapes = arrays.shapes_in(file)
    members = [Array(file, key, shape[0] if shape else 0) for key, shape in shapes.items()]
    if "" in shapes:
        arrays.read_embeddings(file, "")
        return members, []
    chosen: dict[tuple[str, ...], Array] = {}
    for member in sorted(
        (m for m in members if m.without("embeddings") is not None), key=lambda m: _rank(m, "embeddings")
    ):
        if not (rest := member.without("embeddings")) or mark_of("_".join(rest)):
            chosen.setdefault(rest or (), member)
    if not chosen:
        raise DataError(
            f"{file} holds {listed(shapes)}, but none of: {', '.join(_WORDS['embeddings'][:4])}. Rename the array."
        )
    return [dataclasses.replace(m, several=len(chosen) > 1) for m in members if m in chosen.values()], members


class _Reader:
    """Gathers the columns of each shard, and keeps count of what it has used."""

    def __init__(self, setting: str, hints: Hints) -> None:
        self.setting, self.hints = setting, hints
        self.notes: list[str] = []
        self.used: set[tuple[str, str]] = set()
        self._folders: dict[str, tuple[_Companions, bool]] = {}

    def _beside(self, folder: str) -> tuple[_Companions, bool]:
        """Returns the files of a folder, and whether only one of them can be embeddings."""
        if folder not in self._folders:
            names = sorted(name for name in os.listdir(folder) if name.lower().endswith((".npy", ".txt", ".csv")))
            files = [Array(os.path.join(folder, name)) for name in names if name[0] != "."]
            described = (any(file.without(role) is not None for role in ("labels", "split", "group")) for file in files)
            alone = (
                sum(kinds.kind_of(file.file) == kinds.ARRAY and not does for file, does in zip(files, described)) <= 1
            )
            self._folders[folder] = _Companions(files), alone
        return self._folders[folder]

    def _use(self, array: Array, role: str) -> Array:
        if not any(note.startswith(f"{role} from") for note in self.notes):
            self.notes.append(f"{role} from {repr(array.key) if array.key else os.path.basename(array.file)}")
        self.used.add((array.file, array.key))
        return array

    def labels(self, array: Array, count: int, owner: object) -> _Columns:
        columns = _read_labels(self._use(array, "labels"), self.hints, self.notes)
        _require_rows(owner, count, array, len(columns.labels), "labels")
        return columns

    def columns(self, shard: Array, members: Sequence[Array], given: _Columns | None) -> _Columns:
        near, alone = (
            (_Companions(members), not shard.several or not shard.without("embeddings"))
            if members
            else self._beside(os.path.dirname(shard.file))
        )
        if not given and not (labels := near.of(shard, "labels", alone)):
            name = (
                "an array 'labels' in it"
                if members
                else f"{os.path.splitext(os.path.basename(shard.file))[0]}_labels.npy beside it"
            )
            raise DataError(f"{shard} has no labels. Save them as {name}, or set data.{self.setting}.")
        columns = given or self.labels(labels, shard.count, shard)  # type: ignore[arg-type]
        if columns.splits is None and (marks := near.of(shard, "split", alone)):
            values = self._texts(shard, marks, "split")
            columns.splits, note = splits_by_value(
                values, "its splits", lambda row: f"{marks.file}, row {row}", self.hints
            )
            self.notes.append(
                note.replace("its splits", repr(marks.key) if marks.key else os.path.basename(marks.file))
            )
        elif columns.splits is None and not shard.several and (flags := _flagged(shard, members)):
            columns.splits, note = splits_by_flags(flags)
            self.notes.append(note)
            self.used |= {(shard.file, key) for key in flags}
        if columns.groups is None and (groups := near.of(shard, "group", alone)):
            columns.groups = self._texts(shard, self._use(groups, "groups"), "group")
        return columns

    def _texts(self, shard: Array, array: Array, what: str) -> list[str]:
        self.used.add((array.file, array.key))
        in_array = kinds.kind_of(array.file) == kinds.ARRAY
        values = arrays.read_column(array.file, array.key) if in_array else [text for _, text in read_lines(array.file)]
        _require_rows(shard, shard.count, array, len(values), f"{what}s")
        return list(map(str, values))


def _require_rows(owner: object, count: int, array: Array, found: int, what: str) -> None:
    if found != count:
        raise DataError(f"{owner} holds {count} embeddings, but {array.file} holds {found} {what}. Give one for each.")


def _given_labels(reader: _Reader, path: str, shards: Sequence[Array], owner: str) -> list[_Columns]:
    """Reads one file of labels for each shard, or one for them all."""
    files = Scan(path, "").files
    if len(files) == len(shards):
        return [reader.labels(Array(file), shard.count, shard) for file, shard in zip(files, shards)]
    if len(files) != 1:
        raise DataError(f"{path} names {len(files)} files of labels, for {len(shards)} shards. Give one, or one each.")
    starts = np.cumsum([0, *(shard.count for shard in shards)]).tolist()
    whole = reader.labels(Array(files[0]), starts[-1], owner)

    def part(start: int, stop: int) -> _Columns:
        splits = None if whole.splits is None else whole.splits[start:stop]
        return _Columns(
            whole.labels[start:stop],
            lambda row: whole.where(start + row),
            splits,
            whole.groups and whole.groups[start:stop],
        )

    return [part(start, stop) for start, stop in itertools.pairwise(starts)]


def list_arrays(
    scan: Scan, labels_path: str | None, setting: str, hints: Hints
) -> tuple[Listing, list[Array], list[str]]:
    """Returns a row for each embedding, the arrays that hold them, and the other files that were read."""
    files = [file for file in scan.of(kinds.ARRAY) if scan.single or not _describes(Array(file))]
    if not files:
        raise DataError(f"{scan.path}: none of its arrays holds embeddings, [N, ...]. Check the path.")
    contents = {file: _shards_of(file) for file in files}
    shards, reader = [shard for own, _ in contents.values() for shard in own], _Reader(setting, hints)
    given = _given_labels(reader, labels_path, shards, scan.path) if labels_path else [None] * len(shards)
    columns = [reader.columns(shard, contents[shard.file][1], own) for shard, own in zip(shards, given)]
    starts = np.cumsum([0, *(shard.count for shard in shards)])

    def where(row: int) -> str:
        number = int(starts.searchsorted(row, "right")) - 1
        return columns[number].where(row - int(starts[number]))

    names = [f"{os.path.splitext(s.file)[0]}{os.sep}{s.key}.npy" if s.several else s.file for s in shards]
    by_name = splits_by_name(scan.root, names, hints)
    splits = None
    if by_name.splits is not None or any(own.splits is not None for own in columns):
        named = [TRAIN] * len(shards) if by_name.splits is None else by_name.splits.tolist()
        parts = zip(shards, columns, named)
        splits = np.concatenate(
            [np.full(s.count, mark) if own.splits is None or mark != TRAIN else own.splits for s, own, mark in parts]
        )
    used = reader.used | {(shard.file, shard.key) for shard in shards}
    unused = {m.key for _, members in contents.values() for m in members if (m.file, m.key) not in used}
    others = sorted({file for file, _ in used}.difference(files))
    grouped = any(own.groups for own in columns)
    listing = Listing(
        root=scan.root,
        files=[shard.file for shard in shards for _ in range(shard.count)],
        labels=read_labels([label for own in columns for label in own.labels], where, hints.classes),
        splits=splits,
        groups=[name for s, own in zip(shards, columns) for name in own.groups or [""] * s.count] if grouped else None,
        notes=[
            f"{len(shards):,} array{'s' * (len(shards) > 1)} of embeddings",
            *list(dict.fromkeys(reader.notes))[:6],
            *by_name.notes,
            *[f"unused arrays: {listed(unused)}"] * bool(unused),
        ],
        ignored=scan.without([*files, *others]),
    )
    return listing, shards, others
