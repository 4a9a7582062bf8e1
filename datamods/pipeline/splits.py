"""Which examples belong to which split. Nothing here depends on the seed or on the order of a listing."""

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from datamods.draws import mix, root_key
from datamods.pipeline.listing.table import SPLITS, UNUSED
from datamods.pipeline.source import Catalog

if TYPE_CHECKING:
    from datamods.pipeline.table import Table

TRAIN_SAMPLE = "the sample of train"  # Scored beside validation. No set of a user's can have this name.
SAMPLE_DIVISOR = 4  # Validation is this many times its size.


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Some examples of a table, by their ascending positions in its source."""

    table: "Table"
    index: np.ndarray

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: str) -> np.ndarray | None:
        return self.table.catalog[name][self.index] if name in self.table.catalog else None

    def subset(self, keep: np.ndarray) -> "Split":
        return Split(self.table, self.index[keep])

    def by_label(self) -> dict[int, np.ndarray]:
        """Returns the examples of each class, by its id in the source."""
        labels = self.table.catalog["label"][self.index]
        order = np.argsort(labels, kind="stable")
        classes, starts = np.unique(labels[order], return_index=True)
        return dict(zip(classes.tolist(), np.split(self.index[order], starts[1:])))

    def class_names(self) -> set[str]:
        return {
            self.table.source.class_set.names[label] for label in np.unique(self.table.catalog["label"][self.index])
        }

    def without(self, other: "Split") -> "Split":
        return self.subset(~np.isin(self.index, other.index)) if other.table is self.table else self


def shuffled(split: Split, count: int) -> Split:
    """Returns the first examples of a fixed shuffle."""
    return split.subset(np.sort(np.argsort(mix(root_key(0, "sample"), split.index))[:count]))


def _ranks(keys: np.ndarray, labels: np.ndarray, purpose: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns each item's place in a fixed shuffle of the items with its label, and how many have that label."""
    order = np.lexsort((mix(root_key(0, purpose), keys), labels))
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    ranks, totals = np.empty_like(order), np.empty_like(order)
    ranks[order], totals[order] = np.arange(len(order)) - starts.repeat(counts), counts.repeat(counts)
    return ranks, totals


def spread(catalog: Catalog, limit: int | None) -> np.ndarray:
    """Returns the positions of a fixed subset of `limit` examples that takes turns among splits and classes."""
    index = np.arange(len(catalog["origin"]))
    if limit is None or limit >= len(index):
        return index
    kinds = catalog.get("label", 0 * index) * 4 + catalog.get("split", 0)
    keys = catalog.get("group", index)
    ranks, _ = _ranks(keys, kinds, "limit")
    return np.sort(np.lexsort((mix(root_key(0, "limit"), kinds), ranks))[:limit])


def held_out(groups: np.ndarray, labels: np.ndarray | None, fraction: float) -> np.ndarray:
    """Marks `fraction` of the groups, in equal shares from each label.

    A label's last group is never taken, and at least one group is if any label has two.
    """
    if not fraction:
        return np.zeros(len(groups), bool)
    keys, first, member_of = np.unique(groups, return_index=True, return_inverse=True)
    ranks, totals = _ranks(keys, np.zeros(len(keys), int) if labels is None else labels[first], "hold out")
    spare = np.flatnonzero(ranks < totals - 1)
    turns = spare[np.lexsort((keys[spare], (ranks[spare] + 0.5) / totals[spare]))]
    if labels is not None and (labels != labels[first][member_of]).any():
        turns = _sparing_labels(turns, member_of, labels)
    chosen = np.zeros(len(keys), bool)
    chosen[turns[: max(round(fraction * len(keys)), 1)]] = True
    return chosen[member_of]


def _sparing_labels(turns: np.ndarray, member_of: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For groups that hold several labels: drops from `turns` each one whose turn would take a label's last group."""
    groups, owned = np.unique(np.stack([member_of, labels]), axis=1)
    labels_of, left = np.split(owned, np.flatnonzero(np.diff(groups)) + 1), np.bincount(owned)
    allowed = []
    for group in turns.tolist():
        if left[labels_of[group]].min() > 1:
            left[labels_of[group]] -= 1
            allowed.append(group)
    return np.array(allowed, int)


def divided(everything: Split, kinds: np.ndarray | None = None) -> dict[str, Split]:
    """Divides by each example's position in `SPLITS`, by default the catalog's. Without any, all is `train`."""
    kinds = everything.column("split") if kinds is None else kinds
    if kinds is None:
        return {"train": everything}
    return {SPLITS[kind]: everything.subset(kinds == kind) for kind in np.unique(kinds).tolist() if kind != UNUSED}


def _identities(split: Split) -> tuple[Sequence[object], np.ndarray]:
    """Returns (device, inode) of the split's files, which sees through links, and each example's place in that list."""
    origins, places = np.unique(split.table.catalog["origin"][split.index], return_inverse=True)
    if not split.table.source.on_disk:
        return split.table.source.files, places
    statuses = (os.stat(split.table.source.files[origin]) for origin in origins.tolist())
    return [(status.st_dev, status.st_ino) for status in statuses], places


def without_shared_files(train: Split, other: Split) -> Split:
    """Takes out of training whatever comes from a file that the evaluation split `other` also reads."""
    if train.table.source.files == other.table.source.files and "split" in other.table.catalog:
        return train.subset(~np.isin(train.index, other.index))  # One file that says itself which rows are which.
    taken = set(_identities(other)[0])
    files, places = _identities(train)
    return train.subset(~np.array([file in taken for file in files], bool)[places])
