"""Lists the rows of NumPy arrays, and finds the labels and splits that go with each array by its name."""

import collections
import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from datamods.errors import DataError
from datamods.formats import arrays, kinds
from datamods.formats.text import read_lines
from datamods.pipeline.labels import read_labels
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.marks import as_flags, is_flag_name, splits_by_name
from datamods.pipeline.listing.names import listed, mark_of
from datamods.pipeline.listing.roles import Roles, may_give_splits
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.sheet import Sheet, header_rank, read_sheet
from datamods.pipeline.listing.table import NO_LABEL, TRAIN, Listing

# The words that name embeddings and labels, the likeliest first. The rest of a name ties arrays together.
_EMBEDDINGS = ("embeddings", "embedding", "features", "x", "feature", "feats", "feat", "embs", "emb", "vectors")
_LABELS = ("labels", "label", "targets", "y", "target")

Tokens = tuple[str, ...]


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
    def title(self) -> str:
        return f"'{self.key}'" if self.key else os.path.basename(self.file)

    @functools.cached_property
    def tokens(self) -> Tokens:
        return tuple(re.findall(r"[a-z]+|\d+", (self.key or os.path.splitext(self.title)[0]).lower()))

    @property
    def word(self) -> str | None:
        """The word of its name that says that it holds embeddings."""
        return next((word for word in _EMBEDDINGS if word in self.tokens), None)

    @property
    def rest(self) -> Tokens:
        return tuple(token for token in self.tokens if token != self.word)

    @property
    def is_text(self) -> bool:
        return kinds.kind_of(self.file) != kinds.ARRAY

    def holds_embeddings(self) -> bool:
        shape = () if self.is_text else arrays.shapes_in(self.file).get("", (0, 0))
        return len(shape) > 1 and not set(self.tokens).intersection(_LABELS)


class _Neighbours:
    """The other files of a folder, or members of a `.npz` file, that may describe an array's rows."""

    def __init__(self, found: Sequence[Array], alone: bool) -> None:
        self.found, self.alone, self._by_token = found, alone, collections.defaultdict(list)
        for array in found:
            for token in set(array.tokens):
                self._by_token[token].append(array)

    def of(self, shard: Array) -> dict[str, Array]:
        """Returns them by what their names add: `labels` for `a_labels` beside `a` or `a_features`.

        Plain `labels` will do for an array that is alone; among several, they could be another's.
        """
        described: dict[str, Array] = {}
        plain = self.alone or (shard.several and not shard.rest)
        for own in (shard.tokens, *filter(None, [shard.rest]), *[()] * plain):
            for array in min((self._by_token[token] for token in own), key=len, default=self.found):
                added = collections.Counter(array.tokens)
                if (array.file, array.key) != (shard.file, shard.key) and collections.Counter(own) <= added:
                    described.setdefault("_".join((added - collections.Counter(own)).elements()), array)
        return described


def _beside(folder: str) -> _Neighbours:
    names = sorted(name for name in os.listdir(folder) if name.lower().endswith((".npy", ".txt", ".csv")))
    files = sorted((Array(os.path.join(folder, name)) for name in names if name[0] != "."), key=lambda a: a.is_text)
    return _Neighbours(files, len(list(itertools.islice(filter(Array.holds_embeddings, files), 2))) < 2)


def _shards_of(file: str) -> tuple[list[Array], list[Array]]:
    """Returns a file's embeddings, one array to a split, and for a `.npz` file all its members."""
    shapes = arrays.shapes_in(file)
    members = [Array(file, key, shape[0] if shape else 0) for key, shape in shapes.items()]
    if "" in shapes:
        arrays.read_embeddings(file, "")
        return members, []
    chosen: dict[Tokens, Array] = {}
    for word, member in itertools.product(_EMBEDDINGS, members):
        if member.word == word and (not member.rest or mark_of("_".join(member.rest))):
            chosen.setdefault(member.rest, member)
    if not chosen:
        raise DataError(f"{file} holds {listed(shapes)}, but none of: {', '.join(_EMBEDDINGS[:4])}. Rename the array.")
    return [dataclasses.replace(m, several=len(chosen) > 1) for m in members if m in chosen.values()], members


@dataclasses.dataclass
class _Columns:
    """What is known of each row of one shard."""

    labels: Sequence[Any]
    where: Callable[[int], str]
    splits: np.ndarray | None = None
    groups: Sequence[str] | None = None

    def part(self, start: int, stop: int) -> "_Columns":
        splits, groups = (None if column is None else column[start:stop] for column in (self.splits, self.groups))
        return _Columns(self.labels[start:stop], lambda row: self.where(start + row), splits, groups)  # type: ignore[arg-type]


def _values(array: Array, count: int) -> tuple[list[Any], Callable[[int], str]]:
    """Reads one value for each row. In text, one line too many is a header if it is a word that never recurs."""
    if not array.is_text:
        key = array.key or next((key for key in arrays.shapes_in(array.file) if key.lower() in _LABELS), "")
        return arrays.read_column(array.file, key), lambda row: f"{array.file}, row {row}"
    if kinds.kind_of(array.file) not in (kinds.TABLE, None):
        raise kinds.not_read(array.file, "labels from .npy, text or CSV files")
    lines = read_lines(array.file)
    texts = [text for _, text in lines]
    headed = len(texts) == count + 1 and texts.count(texts[0]) == 1 and any(map(str.isalpha, texts[0]))
    return texts[headed:], lambda row: f"{array.file}, line {lines[row + headed][0]}"


class _Reader:
    """Gathers the columns of each shard, and keeps count of what it has used."""

    def __init__(self, setting: str, hints: Hints) -> None:
        self.setting, self.hints = setting, hints
        self.notes: list[str] = []
        self.used: set[tuple[str, str]] = set()

    def _table(self, array: Array, texts: Sequence[str]) -> Roles | None:
        """Text has a label to a line, unless its lines have cells and something says that they are columns."""
        if not (array.is_text and texts and all(re.search(r"[,;|\s]", text) for text in texts[:64])):
            return None
        sheet = read_sheet(array.file, self.hints)
        said = array.file.lower().endswith((".csv", ".tsv")) or self.hints.columns.label is not None
        shown = "\t" in texts[0] or len(set(texts)) == len(texts) > 3 or sheet.header
        marked = any(all(map(mark_of, set(cells))) for cells in sheet.columns)
        return Roles(sheet, self.hints) if said or shown or marked else None

    def labels(self, array: Array, count: int, owner: object) -> _Columns:
        self.notes += [f"labels from {array.title}"] * (not self.used)
        self.used.add((array.file, array.key))
        columns = _Columns(*_values(array, count))
        if roles := self._table(array, columns.labels):
            splits, groups = roles.splits(), roles.groups()
            if (labels := roles.labels()) is None:
                raise roles.sheet.ask("label", "no header says so")
            self.notes += [*roles.notes, *roles.unused()]
            columns = _Columns(labels, roles.sheet.where, splits, groups)
        elif array.is_text and array.file.lower().endswith(".csv"):
            columns.labels = [text.strip('"') for text in columns.labels]
        if len(columns.labels) != count:
            raise DataError(
                f"{owner} holds {count} embeddings, but {array.file} holds {len(columns.labels)} labels. Give one each."
            )
        return columns

    def _cells(self, name: str, array: Array, count: int) -> list[str] | None:
        """Returns a neighbour as a column if it may give splits or groups. Row numbers (`val_idx`) become flags."""
        given = name in (str(self.hints.columns.split).lower(), str(self.hints.columns.group).lower())
        needed = given or is_flag_name(name) or header_rank(name, "split") or header_rank(name, "group")
        if not (needed or (may_give_splits(name) and array.count in (0, count))):
            return None
        values = _values(array, count)[0]
        are_rows = all(type(value) is int and 0 <= value < count for value in values)
        if is_flag_name(name) and are_rows and (len(values) != count or as_flags(values) is None):
            values = np.isin(np.arange(count), values).tolist()
        if len(values) != count and needed:
            raise DataError(f"{array.file}: {array.title} has {len(values)} values for {count} rows. Give one each.")
        return list(map(str, values)) if len(values) == count else None

    def columns(self, shard: Array, near: dict[str, Array], given: _Columns | None) -> _Columns:
        if not given and self.hints.unlabelled and not _labels_among(near):
            given = _Columns([NO_LABEL] * shard.count, str)
        if not given:
            if not (labels := _labels_among(near)):
                name = "_".join(("labels", *shard.rest)) if shard.key else f"{shard.title[:-4]}_labels.npy"
                raise DataError(f"{shard} has no labels. Save them beside it as '{name}', or set data.{self.setting}.")
            given = self.labels(labels, shard.count, shard)
        side = {name: cells for name, array in near.items() if (cells := self._cells(name, array, shard.count))}
        if side:
            sheet = Sheet(shard.file, list(side), [f"row {row}" for row in range(shard.count)], list(side.values()))
            roles = Roles(sheet, dataclasses.replace(self.hints, columns=self.hints.columns.replace(label=None)))
            given.splits, given.groups = roles.splits() if given.splits is None else given.splits, roles.groups()
            self.notes += [note.replace("column", "array") for note in roles.notes]
            self.used |= {(near[name].file, near[name].key) for at, name in enumerate(side) if at not in roles.free}
        return given

    def given_labels(self, path: str, shards: Sequence[Array], owner: str) -> list[_Columns]:
        """Reads a file of labels for each shard, or one for them all, provided that names tell the order."""
        files = [Array(file) for file in Scan(path, "").files]
        keys, theirs = _differences(shards), _differences(files)
        if len(files) == len(shards) and sorted(keys) == sorted(theirs) and len(set(keys)) == len(keys):
            return [self.labels(files[theirs.index(key)], shard.count, shard) for key, shard in zip(keys, shards)]
        if len(files) != 1 or not all(token.isdecimal() for key in keys for token in key):
            raise DataError(
                f"{path}: nothing tells which of its labels go with which of {listed(s.title for s in shards)}. "
                "Give each array a file of labels that is named after it."
            )
        starts = np.cumsum([0, *(shard.count for shard in shards)]).tolist()
        whole = self.labels(files[0], starts[-1], owner)
        return [whole.part(start, stop) for start, stop in itertools.pairwise(starts)]


def _labels_among(near: dict[str, Array]) -> Array | None:
    return next((near[word] for word in _LABELS if word in near), None)


def _differences(found: Sequence[Array]) -> list[Tokens]:
    """Returns what sets each path apart from the others: its numbers, its split, or its other words."""
    paths = [re.findall(r"[a-z]+|\d+", f"{array.file} {array.key}".lower()) for array in found]
    common = functools.reduce(collections.Counter.__and__, map(collections.Counter, paths))

    def plain(token: str) -> str:
        return str(int(token)) if token.isdecimal() else f"split {mark.split}" if (mark := mark_of(token)) else token

    return [tuple(map(plain, (collections.Counter(path) - common).elements())) for path in paths]


def _splits(scan: Scan, shards: Sequence[Array], columns: Sequence[_Columns], reader: _Reader) -> np.ndarray | None:
    """A shard that is held out by its name is so whole. Any other may mark its own rows."""
    names = [os.path.join(s.file, f"{s.key}.npy") if s.several else s.file for s in shards]
    named, _, notes = splits_by_name(scan.root, names, reader.hints)
    reader.notes += notes
    if named is None and all(own.splits is None for own in columns):
        return None
    parts = zip(shards, columns, [TRAIN] * len(shards) if named is None else named.tolist())
    return np.concatenate(
        [np.full(s.count, mark) if own.splits is None or mark != TRAIN else own.splits for s, own, mark in parts]
    )


def list_arrays(
    scan: Scan, labels_path: str | None, setting: str, hints: Hints
) -> tuple[Listing, list[Array], list[str]]:
    """Returns a row for each embedding, the arrays that hold them, and the other files that were read."""
    files = [file for file in scan.of(kinds.ARRAY) if scan.single or Array(file).holds_embeddings()]
    if not files:
        raise DataError(f"{scan.path}: none of its arrays holds embeddings, [N, ...]. Check the path.")
    reader, near, members = _Reader(setting, hints), dict[Array, dict[str, Array]](), list[Array]()
    beside = functools.cache(_beside)
    for file in files:
        own, inside = _shards_of(file)
        neighbours = _Neighbours(inside, len(own) == 1) if inside else beside(os.path.dirname(file))
        # A file's test set is often without labels, and is then no use.
        labelled = [shard for shard in own if _labels_among(neighbours.of(shard))] if len(own) > 1 else own
        near, members = near | {shard: neighbours.of(shard) for shard in labelled or own}, members + inside
    shards = list(near)
    given = reader.given_labels(labels_path, shards, scan.path) if labels_path else [None] * len(shards)
    columns = [reader.columns(shard, near[shard], own) for shard, own in zip(shards, given)]
    starts, splits = np.cumsum([0, *(shard.count for shard in shards)]), _splits(scan, shards, columns, reader)

    def where(row: int) -> str:
        number = int(starts.searchsorted(row, "right")) - 1
        return columns[number].where(row - int(starts[number]))

    used = reader.used | {(shard.file, shard.key) for shard in shards}
    unused = {member.key for member in members if (member.file, member.key) not in used}
    others, grouped = sorted({file for file, _ in used}.difference(files)), any(own.groups for own in columns)
    listing = Listing(
        root=scan.root,
        files=[shard.file for shard in shards for _ in range(shard.count)],
        labels=read_labels([label for own in columns for label in own.labels], where, hints.classes),
        splits=splits,
        groups=[name for s, own in zip(shards, columns) for name in own.groups or [""] * s.count] if grouped else None,
        notes=[
            f"{len(shards):,} array{'s' * (len(shards) > 1)} of embeddings",
            *list(dict.fromkeys(reader.notes))[:6],
            *[f"unused arrays: {listed(unused)}"] * bool(unused),
        ],
        ignored=scan.without([*files, *others]),
    )
    return listing, shards, others
