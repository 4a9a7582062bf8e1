"""A run's record of its examples: which split each is in, and the hash of everything that has been read.

`examples.npz` has a JSON member `about`, and for table number N of the datamodule:

    N/splits     int8 for each example of the source: its split's place in about["splits"], or -1
    N/examples   int64 hash of each example, or 0 if the run has not read it
    N/files      int64 hash of each file, or 0
    N/stamps     int64 digest of each file's size, times and inode: while that stands, so does its hash
"""

import collections
import dataclasses
import hashlib
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from datamods.commands.runs import EXAMPLES, FORMAT
from datamods.draws import mix
from datamods.errors import DataError, TrainingError
from datamods.formats.files import atomic_write
from datamods.pipeline.hashes import SMALL, UNKNOWN
from datamods.pipeline.module import DataModule
from datamods.pipeline.source import attempt
from datamods.pipeline.splits import Split
from datamods.pipeline.table import Table

Members = Mapping[str, Sequence[Split]]

_FEW_ITEMS = 100_000


def _stamps(table: Table) -> np.ndarray:
    digests = np.zeros(len(table.source.files), np.uint64)
    for column in table.source.stamps.T:
        digests = mix(digests, column)
    return digests.view(np.int64)


def _labels(table: Table) -> str:
    """Digests what the listing says of each row. Records' own labels are part of their hashes."""
    columns = table.source.listing.columns() if table.source.listing else {}
    return hashlib.sha256(b"".join(column.tobytes() for column in columns.values())).hexdigest()[:16]


def _is_small(table: Table) -> bool:
    small = table.source.stamps[:, 0].sum() <= SMALL if table.source.on_disk else len(table.index) <= _FEW_ITEMS
    return bool(table.cached or small)


def identities(split: Split) -> np.ndarray:
    """Returns the hash of each example, reading those that have none yet."""
    hashes = split.table.source.hashes
    unknown = split.index[hashes.examples[split.index] == UNKNOWN]
    for start in tqdm(
        range(0, len(unknown), 256), "Hashing", leave=False, disable=None if len(unknown) > 2**12 else True
    ):
        hashes.learn(unknown[start : start + 256])
    return hashes.examples[split.index]


def named_classes(module: DataModule, split: str) -> set[str]:
    """Returns the classes of a split whose names mean the same in other data, where splits keep classes apart."""
    parts = module.data.members.get(split, []) if module.splitter().names_classes else []
    return {name for part in parts for name in part.class_names()}


def hash_what_is_small(module: DataModule) -> None:
    for table in module.data.tables:
        if _is_small(table):
            identities(Split(table, table.index))
        if not table.cached:
            table.source.hashes.learn_other_files()


def without_copies_in_training(module: DataModule) -> None:
    """Takes out of training what is known to be identical to a held-out example, in whatever file it lies."""
    members = module.data.members
    held = [
        part.table.source.hashes.examples[part.index] for name in members.keys() - {"train"} for part in members[name]
    ]
    known = np.setdiff1d(np.concatenate([[UNKNOWN], *held]), [UNKNOWN])
    kept = [part.subset(~np.isin(part.table.source.hashes.examples[part.index], known)) for part in members["train"]]
    if count := len(module.split("train")) - sum(map(len, kept)):
        if not any(map(len, kept)):
            raise DataError("Every training example is also held out. Give evaluation data of its own, or none.")
        module.data.assign({**members, "train": kept})
        module.data.notes.append(f"{count:,} are left out of train as copies of held-out examples")


@dataclasses.dataclass(frozen=True)
class Entry:
    """What the run knows of one table."""

    splits: np.ndarray
    examples: np.ndarray
    files: np.ndarray
    stamps: np.ndarray


@dataclasses.dataclass(frozen=True)
class Ledger:
    names: list[str]  # The splits' names.
    labels: list[str]
    classes: list[str]  # The classes that were trained on.
    entries: list[Entry]

    @classmethod
    def of(cls, module: DataModule, earlier: "Ledger | None" = None) -> "Ledger":
        """An example that is now skipped keeps its place and its hash in `earlier`: it may have been trained on."""
        members, entries = module.data.members, []
        for at, table in enumerate(module.data.tables):
            hashes, splits = table.source.hashes, np.full(len(table.catalog["origin"]), -1, np.int8)
            for number, parts in enumerate(members.values()):
                for part in (part for part in parts if part.table is table):
                    splits[part.index] = number
            pairs = zip((hashes.files, hashes.examples), hashes.expected)
            files, examples = (np.where(own == UNKNOWN, expected, own) for own, expected in pairs)
            # A hash that was only carried over from the last save is unchecked, so it gets no stamp.
            unseen = np.flatnonzero((hashes.examples == UNKNOWN) & (examples != UNKNOWN))
            stamps = np.where(hashes.files != files, 0, _stamps(table))
            if table.source.files_of_rows:
                stamps[table.catalog["origin"][unseen]] = 0
            bad, places = list(table.bad), _only_for(table, list(table.bad))
            examples[bad], files[places] = UNKNOWN, UNKNOWN  # Mending what was never used changes nothing.
            if earlier:
                then = earlier.entries[at]
                splits, examples[bad], files[places] = then.splits, then.examples[bad], then.files[places]
                stamps[places] = 0
            entries.append(Entry(splits, examples, files, stamps))
        if earlier:
            return dataclasses.replace(earlier, entries=entries)
        return cls(
            list(members), list(map(_labels, module.data.tables)), sorted(named_classes(module, "train")), entries
        )

    def save(self, folder: Path) -> None:
        about = json.dumps({"format": FORMAT, "splits": self.names, "labels": self.labels, "classes": self.classes})
        arrays: dict[str, Any] = {
            f"{at}/{k}": v for at, entry in enumerate(self.entries) for k, v in vars(entry).items()
        }
        with atomic_write(folder / EXAMPLES) as partial:
            np.savez(partial, about=np.array(about), **arrays)

    @classmethod
    def load(cls, folder: Path) -> "Ledger":
        try:
            with np.load(folder / EXAMPLES, allow_pickle=False) as file:
                about, fields = json.loads(file["about"].item()), [field.name for field in dataclasses.fields(Entry)]
                entries = [Entry(*(file[f"{at}/{name}"] for name in fields)) for at in range(len(about["labels"]))]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise TrainingError(f"{folder / EXAMPLES} cannot be read ({error}). Restore it from a copy.") from None
        return cls(about["splits"], about["labels"], about["classes"], entries)

    def hashes_in(self, split: str) -> np.ndarray:
        number = self.names.index(split) if split in self.names else -2
        return np.concatenate([entry.examples[entry.splits == number] for entry in self.entries])

    def trained(self, split: Split) -> np.ndarray:
        """Marks the examples that the run has trained on. What it has never read, it has not."""
        return np.isin(identities(split), self.hashes_in("train"))

    def read_otherwise(self, split: Split) -> Iterator[str]:
        """Yields the files that examples are read with, such as ready-made inputs, that the run has never read."""
        source, known = split.table.source, set(np.concatenate([entry.files for entry in self.entries]).tolist())
        for index in split.index.tolist():
            if source.also_reads(index):
                places = source.hashes.files_of(index)
                yield from (source.files[place] for place in places if source.hashes.file(place) not in known)

    def members_in(self, tables: Sequence[Table]) -> dict[str, list[Split]]:
        """Returns the run's splits by position, in data that is known to be the same."""
        pairs = [(Split(table, table.index), entry.splits[table.index]) for table, entry in zip(tables, self.entries)]
        return {name: [rows.subset(marks == at) for rows, marks in pairs] for at, name in enumerate(self.names)}

    def differences(self, tables: Sequence[Table]) -> Iterator[str]:
        """Yields how the data differs from the run's, and has the tables check the rest as they read it."""
        if len(tables) != len(self.entries):
            yield "the number of its data sets has changed"
            return
        for table, entry, labels in zip(tables, self.entries, self.labels):
            names = " and ".join(name for at, name in enumerate(self.names) if (entry.splits == at).any())
            counts = (len(table.catalog["origin"]), len(table.source.files))
            if counts != (len(entry.splits), len(entry.files)):
                cause = "{:,} examples in {:,} files, where there were {:,} in {:,}".format(
                    *counts, len(entry.splits), len(entry.files)
                )
            elif not np.isin(np.flatnonzero(entry.splits >= 0), np.append(table.index, list(table.bad))).all():
                cause = "data.limit now takes other examples"
            else:
                cause = _edit(table, entry) or ("" if labels == _labels(table) else "its labels or splits differ")
            if cause:
                yield f"the {names.partition(' ')[0] or 'unused'} data has changed: {table.source.path}: {cause}"

    def found_in(self, parts: Sequence[Split], split: str) -> tuple[list[Split], int]:
        """Finds a split's examples by what they are, each as often as the run had it. Also counts those gone."""
        wanted, found = collections.Counter(self.hashes_in(split).tolist()), []
        for part in parts:
            values = identities(part) if wanted.total() else np.zeros(len(part))
            keep = np.isin(values, list(wanted))
            for row in np.flatnonzero(keep).tolist():
                keep[row] = wanted[values[row]] > 0
                wanted[values[row]] -= int(keep[row])
            found.append(part.subset(keep))
        return found, wanted.total()


def _only_for(table: Table, bad: Sequence[int]) -> list[int]:
    """Returns the files that bad examples are read from, and no sound one."""
    if not bad or table.source.streamed:
        return []
    sound = set(np.delete(table.catalog["origin"], bad).tolist())
    return [place for index in bad for place in table.source.hashes.files_of(index) if place not in sound]


def _edit(table: Table, entry: Entry) -> str:
    """Names a file or record whose content differs from the run's. Only what has a new stamp is read for this."""
    source, hashes = table.source, table.source.hashes
    files, examples = entry.files.copy(), entry.examples.copy()
    files[_only_for(table, list(table.bad))], examples[list(table.bad)] = UNKNOWN, UNKNOWN
    if not table.cached:
        same, origins = (entry.stamps == _stamps(table)) & source.on_disk, table.catalog["origin"]
        hashes.files[:] = np.where(same & (hashes.files == UNKNOWN), files, hashes.files)
        moved = np.flatnonzero(~same & (files != UNKNOWN))
        moved = moved[np.argsort(source.stamps[moved, 0], kind="stable")]
        for place in moved[np.cumsum(source.stamps[moved, 0]) <= SMALL].tolist():
            hashes.file(place)
        if (hashes.files == files).all():
            settled = same[origins] | (files[origins] != UNKNOWN)
            hashes.examples[:] = np.where(settled & (hashes.examples == UNKNOWN), examples, hashes.examples)
        if _is_small(table):
            identities(Split(table, table.index))
    for own, earlier, name in (
        (hashes.files, files, source.files.__getitem__),
        (hashes.examples, examples, source.where),
    ):
        if (differs := (own != earlier) & (own != UNKNOWN) & (earlier != UNKNOWN)).any():
            return f"{name(int(differs.argmax()))} differs" + f", and {differs.sum() - 1:,} more" * int(
                differs.sum() > 1
            )
    hashes.expected = files, examples
    return ""


def forget_damage(module: DataModule, message: str) -> None:
    """Drops the hashes of damaged examples, so that the run can carry on once they are restored.

    Small data was hashed whole, so it is searched whole. In large data only the one that `message` names has a hash.
    """
    for table in (table for table in module.data.tables if not table.cached):
        source, hashes, small = table.source, table.source.hashes, _is_small(table)
        for index in np.flatnonzero(hashes.examples != UNKNOWN).tolist():
            named = small or source.where(index) in message or any(file in message for file in source.also_reads(index))
            untouched = named and not isinstance(attempt(hashes.refuse_changes, [index]), DataError)
            if untouched and isinstance(attempt(source.decode, index), DataError):
                places = hashes.files_of(index)
                for files, examples in ((hashes.files, hashes.examples), hashes.expected):
                    files[places], examples[index] = UNKNOWN, UNKNOWN
