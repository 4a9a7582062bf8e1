"""The table that listing gives."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from datamods.draws import name_hash
from datamods.errors import DataError

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
UNUSED = -1  # The split of a row that the data, or `data.splits`, puts in none.
NO_LABEL = "all"  # The class of inputs to a trained model, where a format must have one.


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """The class id of each row, and the classes' names unless the data only numbers them."""

    ids: np.ndarray
    names: list[str] | None = None

    def __len__(self) -> int:
        return len(self.ids)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Listing:
    """A row for each example; for records, a row for each file of them.

    Attributes:
        root: The folder that rows are named from.
        files: Each row's file, or its folder of frames.
        splits: Each row's position in `SPLITS`, if the data has splits.
        groups: A name for each row, equal for rows that the data says belong together.
        notes: How the data was read, for a person: the layout first.
        ignored: The files that were found and are no part of any example.
        faults: What is wrong with single rows.
        complaints: Faults that belong to no row, such as an empty class.
    """

    root: str
    files: Sequence[str]
    labels: Labels | None = None
    splits: np.ndarray | None = None
    groups: Sequence[str] | None = None
    notes: Sequence[str] = ()
    ignored: Sequence[str] = ()
    faults: dict[int, DataError] = dataclasses.field(default_factory=dict)
    complaints: Sequence[DataError] = ()

    def __post_init__(self) -> None:
        require_one_length({name: getattr(self, name) for name in ("files", "labels", "splits", "groups")})

    def columns(self) -> dict[str, np.ndarray]:
        """Returns what the rows add to a source's catalog."""
        columns = {
            "label": None if self.labels is None else self.labels.ids,
            "classes": None if self.labels is None else self.labels.names,
            "split": self.splits,
            "stated_group": None if self.groups is None else [name_hash(name) if name else -1 for name in self.groups],
        }
        return {name: np.asarray(column) for name, column in columns.items() if column is not None}


def require_one_length(columns: dict[str, Any]) -> None:
    lengths = {name: len(column) for name, column in columns.items() if column is not None}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"A listing's columns should have one entry for each row, but their lengths are {lengths}.")
