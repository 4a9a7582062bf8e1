"""A datamodule's files, opened and divided into splits."""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from datamods.errors import SKIP_ADVICE, ConfigError, DataError
from datamods.formats.jpeg import DEFAULT_QUALITY
from datamods.pipeline.cache.folder import FORMAT
from datamods.pipeline.cache.local import LocalCopies
from datamods.pipeline.cache.opening import open_table
from datamods.pipeline.groups import NONE, by_pattern
from datamods.pipeline.indexable import FromIndexable
from datamods.pipeline.labelling import Labelling
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.records import list_by_folder
from datamods.pipeline.listing.table import SPLITS
from datamods.pipeline.source import ListedSource, Source
from datamods.pipeline.splits import SAMPLE_DIVISOR, TRAIN_SAMPLE, Split, shuffled, without_shared_files
from datamods.pipeline.splitting import Members, Splits, path_setting
from datamods.pipeline.table import JoinedTable, Table

if TYPE_CHECKING:
    from datamods.pipeline.module import DataModule

log = logging.getLogger(__name__)

_ADVICE = {
    "train": "Give data.path that has training examples, or name them in data.splits.train.",
    "val": "Set data.val_path, or data.val_fraction above 0 with enough examples to hold some out.",
    "test": "Set data.test_path.",
}


class Data:
    """Each path is opened when it is first asked for, which fills its cache.

    Attributes:
        divides: False for a run that knows its own splits and will `assign` them. Nothing is then held out.
        warns: Whether skipped examples are logged.
        notes: What dividing has done, for a person.
        local: Returns the absolute path of any path or address, which it fetches or unpacks first if need be.
    """

    def __init__(self, module: "DataModule") -> None:
        self._module, self.divides, self.warns, self.notes = module, True, True, list[str]()
        self._tables: dict[tuple[int, int], Table] = {}
        paths = [*(module.path if isinstance(module.path, list) else [module.path]), module.val_path, module.test_path]
        items = (path for path in (*paths, *module.extra.values()) if isinstance(path, FromIndexable))
        self._items = {f"{path!r}{f' {number}' * (number > 1)}": path for number, path in enumerate(items, 1)}
        self._used_hints: set[str] = set()
        self.local = LocalCopies(module.cache, module.unpacks)
        self._splitter = functools.cache(module.splitter)

    def _named(self, path: str | FromIndexable) -> str:
        """Returns a local path, or the name that stands for some items."""
        if isinstance(path, str):
            return self.local(path)
        return next(name for name, items in self._items.items() if items is path)

    def _source(self, split: str, path: str) -> Source:
        if path in self._items:
            return self._module.source_of_items(path, self._items[path])
        return self._module.source(path) if split == "train" else self._module.source_for(split, path)

    @functools.cached_property
    def paths(self) -> list[str]:
        """Those of `data.path`, or that of the demo data, which is written on first use."""
        module = self._module
        if module.path is not None:
            return list(map(self._named, module.path if isinstance(module.path, list) else [module.path]))
        name, write = module.demo_data()
        log.warning("DEMO DATA: data.path is not set, so these examples are made up and their scores mean nothing.")
        return [str(self.local.made_once("demo", [FORMAT, type(module).__module__, name], name, write))]

    @functools.cached_property
    def evaluation_paths(self) -> dict[str, str]:
        paths = {"val": self._module.val_path, "test": self._module.test_path, **self._module.extra}
        return {name: self._named(path) for name, path in paths.items() if path}

    def hints(self, path: str) -> Hints:
        """Returns the settings that bear on listing `path`."""
        module, given = self._module, self.evaluation_paths.values()
        said = {mark.detail: getattr(module, module.attributes()[key]) for key, mark in module.marked("hint").items()}
        said = {name: value for name, value in said.items() if value is not None}
        if "media_dir" in said:
            said["media_dir"] = self.local(said["media_dir"])
        return Hints(**said, evaluation=path in given, held_out_elsewhere=bool(given), used=self._used_hints)

    @property
    def tables(self) -> list[Table]:
        """Those that are open: of `data.path`, and then of the evaluation paths."""
        return [self._tables[place] for place in sorted(self._tables)]

    def table(self, split: str = "train", number: int = 0) -> Table:
        """Returns all that one of `paths` holds, or the evaluation path of a split."""
        module, place = self._module, (["train", *self.evaluation_paths].index(split), number)
        if place not in self._tables:
            if split == "train":
                source = self._source(split, self.paths[number])
                if self._quality and not source.lossy:
                    raise ConfigError(
                        f"data.store=jpeg has nothing to compress in {source.path}: it is for input pictures, and "
                        "never for masks, targets or vectors. Set it to raw."
                    )
                self._tables[place] = self.open(source, self._splitter().limit(source, module.limit))
            else:
                self._tables[place] = self.open(self._source(split, self.evaluation_paths[split]))
        return self._tables[place]

    @property
    def _quality(self) -> int | None:
        module = self._module
        if module.store == "raw" and module.store_quality != DEFAULT_QUALITY:
            raise ConfigError(f"data.store_quality={module.store_quality} needs data.store=jpeg. Set that, or drop it.")
        return module.store_quality if module.store == "jpeg" else None

    def open(self, source: Source, limit: int | None = None) -> Table:
        table = open_table(self._module.cache, source, limit, self._module.skip_bad, self._quality)
        if better := source.replacement(table):
            return self.open(better, limit)
        if self.warns and (skipped := table.skipped):
            log.warning("Skipping %d bad examples:\n  %s", len(skipped), "\n  ".join(skipped))
        if not isinstance(source, ListedSource) and "split" not in table.catalog:
            origins = table.catalog["origin"]
            if source.listing is None:
                origins, places = np.unique(origins, return_inverse=True)
                files, hints = [source.files[origin] for origin in origins.tolist()], self.hints(source.path)
                source.listing, origins = list_by_folder(source.root, files, hints, "label" in table.catalog), places
            if source.listing.splits is not None:
                table.catalog["split"] = source.listing.splits[origins]
        return table

    @functools.cached_property
    def _division(self) -> Members:
        splitter, members = self._splitter(), Members()
        own = [splitter.defined(self.table(number=number)) for number in range(len(self.paths))]
        given = {name: splitter.chosen(name, self.table(name)) for name in self.evaluation_paths}
        for splits in own:
            if "train" in splits:
                splits["train"] = self._without_held_out(splits, given)
                if self.divides and "val" not in splits | given:
                    splits |= splitter.hold_out(splits, self.notes)
            for name, split in splits.items():
                members.setdefault(name, []).append(split)
        members = _filled(members | {name: [split] for name, split in given.items()})
        splitter.check(members, given)
        self._refuse_unused_settings()
        return members

    @functools.cached_property
    def members(self) -> Members:
        """Each split's examples, table by table."""
        return self._division

    @functools.cached_property
    def splits(self) -> Splits:
        """Each split's examples, in one table."""
        return {name: _joined(parts) for name, parts in self.members.items()}

    def open_all(self) -> Members:
        return self.members

    @functools.cached_property
    def _train_sample(self) -> list[Split]:
        """A fixed quarter as many training examples as there are validation ones. Episodes need whole classes."""
        parts, wanted = self.members["train"], -(-len(self.split("val")) // SAMPLE_DIVISOR)
        if self._module.episodic:
            return parts
        total = sum(map(len, parts))
        drawn = [shuffled(part, -(-wanted * len(part) // total)) for part in parts]
        return [p.subset(~np.isin(p.index, list(p.table.source.unscorable(p.index)))) for p in drawn]

    @functools.cached_property
    def _joined_sample(self) -> Split:
        return _joined(self._train_sample)

    def parts(self, name: str) -> list[Split]:
        """Returns a split table by table. `TRAIN_SAMPLE` is a split too, though no list names it."""
        if name == TRAIN_SAMPLE:
            return self._train_sample
        self.split(name)
        return self.members[name]

    def split(self, name: str) -> Split:
        if name == TRAIN_SAMPLE:
            return self._joined_sample
        if name not in self.splits:
            known = ", ".join(self.splits)
            raise DataError(f"There is no '{name}' split, only: {known}. {_ADVICE.get(name, '')}".strip())
        return self.splits[name]

    def assign(self, members: Mapping[str, Sequence[Split]]) -> None:
        """Replaces the splits, before the first batch."""
        self.members = _filled(members)
        self.splits = {name: _joined(parts) for name, parts in self.members.items()}

    def set_aside_unscorable(self, names: Sequence[str]) -> None:
        """Treats the examples of these splits that cannot be scored as bad: an error, or with `skip_bad` left out."""
        for name in names:
            for part in self.members[name]:
                if faults := part.table.source.unscorable(part.index):
                    if not self._module.skip_bad:
                        raise DataError(f"{faults[min(faults)]} {SKIP_ADVICE}")
                    part.table.bad |= faults
                    bad = Split(part.table, np.array(list(faults)))
                    self.assign(self.members | {name: [one.without(bad) for one in self.members[name]]})

    @functools.cached_property
    def labelling(self) -> Labelling:
        """The classes, which are those of the data's own training split whatever is assigned later."""
        trained = self._division.get("train") or next(iter(self._division.values()))[:1]
        stated = self.hints(self.paths[0]).classes
        return Labelling([part.table for part in trained], stated, self._splitter().separates_classes)

    def _without_held_out(self, splits: Splits, given: Splits) -> Split:
        """Returns the training split less the files of the `given` splits, and the groups of all the others."""
        train, group = splits["train"], self._module.group
        for name, other in given.items():
            if len(rest := without_shared_files(train, other)):
                if count := len(train) - len(rest):
                    self.notes.append(f"{count:,} are left out of train, being in {name} too")
                train = rest
            elif len(train) and self.divides:
                raise ConfigError(
                    f"The {name} data is the training data itself, so its scores would say nothing of unseen data. "
                    f"Unset {path_setting(name)}. With data.val_fraction=0, the training data is scored as such."
                )
        for name, other in (splits | given).items():
            if group and self.divides and name != "train" and len(other):
                keys = by_pattern(train, group)
                shared = (keys != NONE) & np.isin(keys, by_pattern(other, group))
                if shared.all():
                    raise ConfigError(f"data.group={group} ties every training example to {name}. Change it.")
                if shared.any():
                    self.notes.append(f"{shared.sum():,} are left out of train for a group of {name}")
                train = train.subset(~shared)
        return train

    def _refuse_unused_settings(self) -> None:
        hints, group, first = self.hints(self.paths[0]), self._module.group, self.table()
        if self.divides and hints.media_dir and "media_dir" not in hints.used:
            raise ConfigError(
                f"{hints.media_dir} is given as the folder that a list's paths start from, but the data has no list. "
                "Unset it."
            )
        for setting in hints.stated():
            if setting not in hints.used:
                raise ConfigError(f"{setting} matches nothing in the data. Correct it, or unset it.")
        if group and self.divides and all((by_pattern(Split(t, t.index), group) == NONE).all() for t in self.tables):
            name = first.source.relative(first.source.name(int(first.index[0])))
            raise ConfigError(f"data.group={group} matches no example's name, such as '{name}'. Correct it.")


def _filled(members: Mapping[str, Sequence[Split]]) -> Members:
    """Drops what is empty, and puts the usual splits first."""
    kept = {name: [part for part in members.get(name, ()) if len(part)] for name in [*SPLITS, *members]}
    return {name: parts for name, parts in kept.items() if parts}


def _joined(parts: Sequence[Split]) -> Split:
    if len(parts) == 1:
        return parts[0]
    table = JoinedTable([part.table for part in parts])
    return Split(table, np.concatenate([part.index + start for part, start in zip(parts, table.starts)]))
