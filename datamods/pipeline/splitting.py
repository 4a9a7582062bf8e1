"""Splitters: which splits the data defines itself, and what is held out where it defines too few."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from datamods.errors import ConfigError, DataError
from datamods.pipeline.groups import groups_of
from datamods.pipeline.listing.table import SPLITS
from datamods.pipeline.source import Source
from datamods.pipeline.splits import Split, divided, held_out
from datamods.pipeline.table import Table

Splits = dict[str, Split]
Members = dict[str, list[Split]]  # Each split's examples, table by table.


def path_setting(split: str) -> str:
    return f"data.{split}_path" if split in SPLITS else f"data.extra.{split}"


@dataclasses.dataclass(frozen=True)
class ByExample:
    """Holds out a `fraction` of the examples, in whole groups."""

    fraction: float
    group: str | None

    separates_classes: ClassVar[bool] = (
        False  # Whether a class that the data keeps for evaluation is no training class.
    )

    @property
    def names_classes(self) -> bool:
        """Whether, beside that, a class's name means the same class in other data."""
        return self.separates_classes

    def limit(self, source: Source, limit: int | None) -> int | None:
        """Returns how many examples of `data.path` to open."""
        return limit

    def defined(self, table: Table) -> Splits:
        """Returns the splits that `data.path` defines by itself."""
        return divided(Split(table, table.index))

    def chosen(self, name: str, table: Table) -> Split:
        """Returns what serves as a split in data that was given for it: that split, or else the last one."""
        return last_or_named(name, table, divided(Split(table, table.index)))

    def hold_out(self, splits: Splits, notes: list[str]) -> Splits:
        """Returns `train` and `val`, made of the `train` of `splits`, and tells a person so in `notes`."""
        if not self.fraction or not len(train := splits["train"]):
            return {}
        groups = groups_of(train, self.group)
        held, count = held_out(groups, train.column("label"), self.fraction), len(np.unique(groups))
        of_what = f"{count:,} groups, each the parts or copies of one original" if count < len(train) else "train"
        notes.append(
            f"val is {self.fraction:g} of {of_what}" if held.any() else f"nothing can be spared for val from {of_what}"
        )
        return {"train": train.subset(~held), "val": train.subset(held)}

    def check(self, members: Members, given: Splits) -> None:
        """Refuses splits that cannot be used together. `given` are those that have a path of their own."""


def last_or_named(name: str, table: Table, splits: Splits) -> Split:
    if not splits:
        raise DataError(f"{table.source.path}: no example is in any split. Check data.splits.")
    return splits[name] if name in splits else list(splits.values())[-1]


@dataclasses.dataclass(frozen=True)
class ByRange(ByExample):
    """Divides by `ranges` of records, [first, past the last], if there are any. `train` defaults to the rest."""

    ranges: Mapping[str, tuple[int, int | None]]

    def limit(self, source: Source, limit: int | None) -> int | None:
        if not self.ranges:
            return limit
        if source.listing and source.listing.splits is not None and source.listing.splits.any():
            raise ConfigError(f"{source.path} has split folders, so data.records cannot divide it. Give one of them.")
        source.limit_from_start = True  # Ranges count records from the first.
        ends = [stop for _, stop in self.ranges.values()]
        last = max(filter(None, ends)) if "train" in self.ranges and all(ends) else None
        return min(filter(None, (limit, last)), default=None)

    def defined(self, table: Table) -> Splits:
        if not self.ranges:
            return super().defined(table)
        total, taken, splits = len(table.catalog["origin"]), np.zeros(len(table.index), bool), {}
        for name, (start, stop) in self.ranges.items():
            within = (table.index >= start) & (table.index < (stop or total))
            if (stop or 0) > total or not within.any() or (within & taken).any():
                raise ConfigError(
                    f"data.records.{name}=[{start},{stop}] should lie within the {total} records that were read, "
                    "and share none with another split. Change it, or data.limit."
                )
            taken, splits[name] = taken | within, Split(table, table.index[within])
        return {"train": Split(table, table.index[~taken])} | splits

    def hold_out(self, splits: Splits, notes: list[str]) -> Splits:
        """A paper's training set is not ours to take from."""
        return {} if "train" in self.ranges else super().hold_out(splits, notes)
