"""What the user says of the data where its files do not."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from datamods.pipeline.listing.table import SPLITS
from datamods.settings import Settings, Whole

Names = Annotated[list[str], BeforeValidator(lambda v: list(map(str, v if isinstance(v, list | tuple) else [v])))]


class Columns(Settings):
    """A list's columns, each by its header or by its number from 0."""

    path: Whole | str | None = None
    """names each example's file, with or without its suffix"""
    label: Whole | str | None = None
    """folder takes each label from the class folder in the path"""
    split: Whole | str | None = None
    """holds train, val and test, or the values in data.splits"""
    group: Whole | str | None = None
    """rows with one value here stay in one split"""


class SplitNames(Settings):
    """The folder names or column values of each split, in place of the usual ones."""

    train: Names | None = None
    """one name or a list; once it is set, folders and values that no split names are left out"""
    val: Names | None = None
    """[] says that no name means this split"""
    test: Names | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hints:
    """The settings that bear on listing.

    Attributes:
        classes: Names that are classes, whatever else they look like.
        media_dir: The folder that a list's paths start from.
        own_names: Whether folders that share file names hold unrelated examples.
        evaluation: Whether the path was given as evaluation data, so that a list is taken whole.
        held_out_elsewhere: Whether the user has given any evaluation data.
        unlabelled: Whether a trained model is to be run on it, so that it needs no labels.
        used: The settings, as in `stated` or `media_dir`, that have found something to apply to.
    """

    columns: Columns = dataclasses.field(default_factory=Columns)
    splits: SplitNames = dataclasses.field(default_factory=SplitNames)
    classes: Sequence[str] = ()
    media_dir: str | None = None
    own_names: bool = False
    evaluation: bool = False
    held_out_elsewhere: bool = False
    unlabelled: bool = False
    used: set[str] = dataclasses.field(default_factory=set)

    def stated(self) -> Iterator[str]:
        """Yields each column and split name that the user has set."""
        yield from (f"data.columns.{role}={value}" for role, value in self.columns if value is not None)
        yield from (f"data.splits.{split}={name}" for split, names in self.splits for name in names or ())

    def given_split(self, name: str) -> int | None:
        """Returns the split that `data.splits` gives a folder name or column value, in any letter case."""
        found = None
        for split, names in self.splits:
            for given in names or ():
                if given.casefold() == name.casefold():
                    self.used.add(f"data.splits.{split}={given}")
                    found = SPLITS.index(split)
        return found

    def replaces(self, split: int) -> bool:
        """Returns whether the usual names of a split are set aside."""
        return getattr(self.splits, SPLITS[split]) is not None

    def cache_key(self) -> dict[str, Any]:
        """Returns what may change which examples a listing has."""
        return {"stated": list(self.stated()), "own_names": self.own_names}
