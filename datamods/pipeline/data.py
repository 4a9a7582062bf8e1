"""The user's data: where it is, and how it divides into splits."""

import functools
import logging
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field

from datamods.errors import ConfigError, DataError
from datamods.formats.files import absolute, is_url
from datamods.pipeline.cache import FORMAT, Cache
from datamods.pipeline.download import download
from datamods.pipeline.groups import NONE, by_pattern, groups_of
from datamods.pipeline.listing.hints import Hints, SplitNames
from datamods.pipeline.listing.records import list_by_folder
from datamods.pipeline.listing.table import SPLITS
from datamods.pipeline.opening import open_table
from datamods.pipeline.source import ListedSource, Source
from datamods.pipeline.splits import Split, apart, divided, held_out
from datamods.pipeline.table import Table
from datamods.settings import Count, Location, Settings

log = logging.getLogger(__name__)

Fraction = Annotated[float, Field(ge=0, lt=1)]


def _captures(pattern: str) -> str:
    try:
        if not re.compile(pattern).groups:
            raise ValueError("put brackets around the part of the name that examples share")
    except re.error as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return pattern


class Data(Settings):
    """The half of a datamodule that knows nothing of batches."""

    path: Location | None = None
    """a file, a folder, a glob or a URL; null uses demo data"""
    val_path: Location | None = None
    """separate validation data"""
    test_path: Location | None = None
    """separate test data, scored once when training ends"""
    val_fraction: Fraction = 0.1
    """share of path that is held out if nothing else gives validation data; the same for every seed"""
    split_names: SplitNames = Field(default=SplitNames(), alias="splits")
    """the folder names or column values of each split, where they are not the usual ones"""
    group: Annotated[str, AfterValidator(_captures)] | None = None
    """a regular expression on each example's name; examples with the same first group stay in one split"""
    limit: Count | None = None
    """use only this many examples of path"""
    skip_bad: bool = False
    """list and leave out damaged examples, in place of stopping at the first"""
    cache: Cache = Cache()
    """decoded examples on disk; batches are the same with it and without it"""

    @abstractmethod
    def source(self, path: str) -> Source:
        """Returns the reader for the user's files."""

    def write_demo(self, path: Path) -> None:
        """Writes made-up data at `path`, in a format that `source` reads."""
        raise ConfigError("data.path needs a value: this datamodule has no demo data.")

    def demo_name(self) -> str:
        """Names the demo file or folder. Settings that change what `write_demo` writes must change it too."""
        return type(self).__name__.lower()

    @property
    def demo(self) -> bool:
        return self.path is None

    @functools.cached_property
    def tables(self) -> list[Table]:
        """Every table opened so far."""
        return []

    @functools.cached_property
    def split_notes(self) -> list[str]:
        """What dividing the data has done so far, for a person."""
        return []

    @functools.cached_property
    def _used_hints(self) -> set[str]:
        return set()

    def hints(self, path: str) -> Hints:
        """Returns the settings that bear on listing `path`."""
        given = self.evaluation_paths().values()
        return Hints(
            splits=self.split_names, evaluation=path in given, held_out_elsewhere=bool(given), used=self._used_hints
        )

    def open(self, source: Source, limit: int | None = None) -> Split:
        table = open_table(self.cache, source, limit, self.skip_bad)
        if not isinstance(source, ListedSource) and "split" not in table.catalog:
            origins = table.catalog["origin"]
            if source.listing is None:
                origins, places = np.unique(origins, return_inverse=True)
                files, hints = [source.files[origin] for origin in origins.tolist()], self.hints(source.path)
                source.listing, origins = list_by_folder(source.root, files, hints, "label" in table.catalog), places
            if source.listing.splits is not None:
                table.catalog["split"] = source.listing.splits[origins]
        self.tables.append(table)
        return Split(table, table.index)

    def local(self, path: str) -> str:
        """Returns the absolute form of a path, downloading it first if it is a URL."""
        return download(path, self.cache) if is_url(path) else absolute(path)

    @functools.cached_property
    def location(self) -> str:
        """`path`, or where the demo data is, which is written on first use."""
        if self.path is not None:
            return self.local(self.path)
        log.warning("DEMO DATA: data.path is not set, so these examples are made up and their scores mean nothing.")
        key = [FORMAT, type(self).__module__, self.demo_name()]
        return str(self.cache.made_once("demo", key, self.demo_name(), self.write_demo))

    def evaluation_paths(self) -> dict[str, str]:
        return {name: self.local(path) for name, path in (("val", self.val_path), ("test", self.test_path)) if path}

    def open_evaluation(self, name: str, path: str) -> Split:
        return chosen_for(name, path, divided(self.open(self.source(path))))

    def divide(self) -> dict[str, Split]:
        """Opens `path` and returns the splits that it defines by itself."""
        return divided(self.open(self.source(self.location), self.limit))

    @functools.cached_property
    def splits(self) -> dict[str, Split]:
        """The examples of `train` and of each evaluation split. The first use fills the cache."""
        splits = self.divide()
        given = {name: self.open_evaluation(name, path) for name, path in self.evaluation_paths().items()}
        splits |= given
        if "train" in splits:
            splits["train"] = self.kept_apart(splits, given)
            if "val" not in splits and self.divides:
                splits["train"], splits["val"] = self.hold_out(splits["train"])
        self.refuse_unused_settings()
        return {name: splits[name] for name in dict.fromkeys([*SPLITS, *splits]) if len(splits.get(name, ()))}

    @functools.cached_property
    def divides(self) -> bool:
        """Whether validation data is held out here, as opposed to coming through `assign`."""
        return True

    def undivided(self) -> Self:
        """Opens the data with only the splits that it defines itself, for a run that knows its own."""
        self.__dict__["divides"] = False
        self.members()
        return self

    def members(self) -> dict[str, list[Split]]:
        """Returns each split's examples, table by table."""
        return {name: [split] for name, split in self.splits.items()}

    def assign(self, members: Mapping[str, Sequence[Split]]) -> None:
        """Replaces the splits, before the first batch. Those that are empty go."""
        filled = {name: [part for part in parts if len(part)] for name, parts in members.items()}
        for name in (name for name, parts in filled.items() if len(parts) > 1):
            raise DataError(f"The {name} examples now lie in several of the data's paths. Keep them in one.")
        self.__dict__["splits"] = {name: parts[0] for name, parts in filled.items() if parts}

    def kept_apart(self, splits: Mapping[str, Split], given: Mapping[str, Split]) -> Split:
        """Returns the training split less the files of the `given` splits, and the groups of all the others."""
        train = splits["train"]
        for name, other in given.items():
            if len(rest := apart(train, other)):
                count = len(train) - len(rest)
                self.split_notes.extend([f"{count:,} are left out of train, being in {name} too"] * bool(count))
                train = rest
            elif len(train) and self.divides:
                raise ConfigError(
                    f"The {name} data is the training data itself, so its scores would say nothing of unseen data. "
                    f"Unset data.{name}_path. With data.val_fraction=0, the training data is scored as such."
                )
        for name, other in {**splits, **given}.items() if self.group and self.divides else ():
            if name != "train" and len(other):
                keys = by_pattern(train, self.group or "")
                shared = (keys != NONE) & np.isin(keys, by_pattern(other, self.group or ""))
                if shared.all():
                    raise ConfigError(f"data.group={self.group} ties every training example to {name}. Change it.")
                self.split_notes.extend(
                    [f"{shared.sum():,} are left out of train for a group of {name}"] * int(shared.any())
                )
                train = train.where(~shared)
        return train

    def idle_settings(self) -> Iterator[str]:
        """Yields each setting that has a value and, with this data and the other settings, no effect; and why."""
        if (folder := self.hints(self.tables[0].source.path).media_dir) and "media_dir" not in self._used_hints:
            yield f"{folder} is given as the folder that a list's paths start from, but the data has no list"

    def refuse_unused_settings(self) -> None:
        for cause in self.idle_settings() if self.divides else ():
            raise ConfigError(f"{cause}. Unset it.")
        for setting in self.hints(self.tables[0].source.path).stated():
            if setting not in self._used_hints:
                raise ConfigError(f"{setting} matches nothing in the data. Correct it, or unset it.")
        opened = (Split(table, table.index) for table in self.tables)
        if self.group and self.divides and not any((by_pattern(split, self.group) != NONE).any() for split in opened):
            source = self.tables[0].source
            name = source.relative(source.name(int(self.tables[0].index[0])))
            raise ConfigError(f"data.group={self.group} matches no example's name, such as '{name}'. Correct it.")

    def hold_out(self, split: Split) -> tuple[Split, Split]:
        """Returns what is left for training, and what is held out."""
        return self.hold_out_share(split, self.val_fraction)

    def hold_out_share(self, split: Split, fraction: float) -> tuple[Split, Split]:
        if not fraction or not len(split):
            return split, split.where(split.index < 0)
        groups = groups_of(split, self.group)
        held, count = held_out(groups, split.column("label"), fraction), len(np.unique(groups))
        of_what = f"{count:,} groups, each the parts or copies of one original" if count < len(split) else "train"
        self.split_notes.append(
            f"val is {fraction:g} of {of_what}" if held.any() else f"nothing can be spared for val from {of_what}"
        )
        return split.where(~held), split.where(held)

    def split(self, name: str) -> Split:
        if name not in self.splits:
            advice = {
                "train": "Give data.path that has training examples, or name them in data.splits.train.",
                "val": "Set data.val_path, or data.val_fraction above 0 with enough examples to hold some out.",
                "test": "Set data.test_path.",
            }
            raise DataError(
                f"There is no '{name}' split, only: {', '.join(self.splits)}. {advice.get(name, '')}".strip()
            )
        return self.splits[name]

    def example_names(self, split: str) -> list[str]:
        """Returns each example's file, with its record, row or annotation where a file has several, in source order."""
        part = self.split(split)
        return [part.table.source.name(index) for index in part.index.tolist()]


def chosen_for(name: str, path: str, splits: Mapping[str, Split]) -> Split:
    """Returns what serves as the split `name` in data that was given for it: that split, or else the last one."""
    if not splits:
        raise DataError(f"{path}: no example is in any split. Check data.splits.")
    return splits[name] if name in splits else list(splits.values())[-1]
