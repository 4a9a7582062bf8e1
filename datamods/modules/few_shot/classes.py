"""Data sets of classes, alone or several, and how their classes divide among the splits."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from datamods.draws import name_hash
from datamods.errors import ConfigError, DataError
from datamods.formats.meta_dataset import Spec
from datamods.modules.few_shot.sources import LabelledSource, spec_of
from datamods.pipeline.data import chosen_for
from datamods.pipeline.episodes import Episode
from datamods.pipeline.groups import groups_of, merged, stated_ties
from datamods.pipeline.labels import relabelled
from datamods.pipeline.listing.hints import Columns, Hints
from datamods.pipeline.listing.table import SPLITS
from datamods.pipeline.module import DataModule
from datamods.pipeline.splits import Split, divided, held_out
from datamods.pipeline.table import JoinedTable, Table
from datamods.settings import Count, Location, NonNegative


@dataclasses.dataclass(frozen=True)
class Part:
    """The examples that one data set gives to one split, with the label of every example of its source."""

    spec: Spec
    split: Split
    labels: np.ndarray

    def with_split(self, split: Split) -> "Part":
        return Part(self.spec, split, self.labels)

    def members(self) -> dict[int, np.ndarray]:
        labels = self.labels[self.split.index]
        order = np.argsort(labels, kind="stable")
        classes, starts = np.unique(labels[order], return_index=True)
        return dict(zip(classes.tolist(), np.split(self.split.index[order], starts[1:])))


def _titles(parts: Sequence[Part]) -> list[str]:
    names = [part.spec.name for part in parts]
    return [name if names.count(name) == 1 else f"{name}_{number}" for number, name in enumerate(names)]


class ClassData(DataModule):
    """Episodes split the classes. Plain batches split the examples of the training classes."""

    field: ClassVar[str]

    path: Location | list[Location] | None = None  # type: ignore[assignment]
    """a data set, or a list of them; null uses demo data"""
    weights: list[NonNegative] | None = None
    """how often a training episode comes from each data set of path; null is equally often"""
    val_fraction: float = DataModule.model_fields["val_fraction"]  # type: ignore[assignment]
    """share held out if the data gives no validation split: of classes for episodes, of examples otherwise"""
    batch_size: Count | None = None  # type: ignore[assignment]
    """episodes, or examples, in a global batch; null is 2 episodes or 64 examples"""
    classes: list[str] | None = None
    """plain batches: class names in the order of their ids; null takes them from the training data"""
    columns: Columns = Columns()
    """a list's columns, by header or by number from 0, where the file does not say"""
    episode: Episode | None = Episode()
    """null gives plain labelled batches"""

    @abstractmethod
    def source(self, path: str) -> LabelledSource: ...

    def hints(self, path: str) -> Hints:
        return dataclasses.replace(super().hints(path), columns=self.columns, classes=self.classes or ())

    @functools.cached_property
    def _paths(self) -> list[str]:
        return list(map(self.local, self.path)) if isinstance(self.path, list) else [self.location]

    @functools.cached_property
    def _wholes(self) -> dict[Table, Part]:
        """Every data set opened so far."""
        return {}

    @functools.cached_property
    def _trained(self) -> list[Part]:
        """The data sets that have training examples, whatever splits are assigned later."""
        return self.parts.get("train", [])

    def idle_settings(self) -> Iterator[str]:
        yield from super().idle_settings()
        if self.weights is not None and not self.episode:
            yield "data.weights is for episodes, and plain batches take every example once an epoch"

    def members(self) -> dict[str, list[Split]]:
        return {name: [part.split for part in parts] for name, parts in self.parts.items()}

    def assign(self, members: Mapping[str, Sequence[Split]]) -> None:
        self.__dict__["_trained"] = self._trained
        parts = {name: [self._wholes[s.table].with_split(s) for s in own if len(s)] for name, own in members.items()}
        self.__dict__["parts"] = {name: parts[name] for name in SPLITS if parts.get(name)}
        for stale in ("splits", "labels", "_samplers"):
            self.__dict__.pop(stale, None)

    def _open_parts(self, path: str, limit: int | None = None) -> tuple[Part, dict[str, Split]]:
        """Returns a whole data set, and the splits that it defines."""
        source = self.source(path)
        everything, spec = self.open(source, limit), spec_of(source)
        labels = everything.table.catalog["label"]
        if spec.counts and not limit and not self.skip_bad:
            found = np.bincount(labels[everything.index], minlength=len(spec.counts))
            for label in np.flatnonzero(found != spec.counts)[:1]:
                raise DataError(
                    f"{source.files[label]} holds {found[label]} records, but the spec says {spec.counts[label]}. "
                    "Copy it again, correct the spec, or accept it with data.skip_bad=true."
                )
        splits = divided(everything, None if spec.splits is None else np.array(spec.splits)[labels[everything.index]])
        if self.episode and spec.splits is None and len(splits) > 1:
            raise DataError(
                f"{path} has classes in more than one split folder or split, but episodes must be scored on unseen "
                "classes. Give data.path the examples of one split, or set data.episode=null."
            )
        self._wholes[everything.table] = whole = Part(spec, everything, labels)
        return whole, splits

    def hold_out_classes(self, train: Split, share: float, tied: bool = True) -> tuple[Split, Split]:
        """Holds out whole superclasses where there are any, and enough classes for an episode if possible."""
        assert self.episode
        whole = self._wholes[train.table]
        labels, spec = whole.labels[train.index], whole.spec
        owner = {} if spec.graph else {label: family[0] for family in spec.families for label in family}
        classes, fewest = np.unique(labels), self.episode.ways or self.episode.min_ways
        groups = np.array([name_hash(spec.names[owner.get(label, label)]) for label in classes.tolist()])
        classes_of = np.searchsorted(classes, labels)
        groups[classes_of] = merged(groups[classes_of], stated_ties(train, self.group) if tied else [])
        fraction, step = share, 1 / len(set(groups))
        while (held := held_out(groups, None, fraction)).sum() < fewest and 0 < fraction < 1:
            fraction += step
        if share and min(held.sum(), (~held).sum()) < fewest:
            raise DataError(
                f"{train.table.source.path}: {len(classes)} classes cannot be split into two sets of {fewest}, "
                "for training and validation. Lower data.episode.ways, or set data.val_path or data.val_fraction=0."
            )
        chosen = np.isin(labels, classes[held])
        if not chosen.any():
            return train, train.where(chosen)
        kin = groups_of(train, None)
        copies = ~chosen & np.isin(kin, kin[chosen])  # Joining their classes could chain all the classes together.
        if (chosen | copies).all():
            raise DataError(
                f"{train.table.source.path}: every training example is a copy of one in a held-out class. Give each "
                "class examples of its own, or set data.val_fraction=0."
            )
        self.split_notes.append(f"val is {held.sum():,} of the {len(classes):,} classes of train")
        if copies.any():
            self.split_notes.append(f"{copies.sum():,} are left out of train as copies of examples of val")
        return train.where(~chosen & ~copies), train.where(chosen)

    @functools.cached_property
    def parts(self) -> dict[str, list[Part]]:
        """For each split, the part of every data set that has one."""
        paths = self._paths
        if not paths or (self.weights is not None and len(self.weights) != len(paths)):
            raise ConfigError("data.path should name at least one data set, and data.weights give one weight for each.")
        parts: dict[str, list[Part]] = {}
        for name, path in self.evaluation_paths().items():
            whole, splits = self._open_parts(path)
            if self.episode and whole.spec.counts and name not in splits:
                raise DataError(f"{path} defines no {name} classes. Give other data as data.{name}_path.")
            parts[name] = [whole.with_split(chosen_for(name, path, splits))]
        given = {name: part for name, (part,) in parts.items()}
        for path in paths:
            whole, splits = self._open_parts(path, self.limit)
            if not self.episode and whole.spec.splits:  # Pretraining never sees the other classes.
                splits = {name: split for name, split in splits.items() if name == "train"}
                self.split_notes.append("the data's splits share no class, so plain batches use its training classes")
            if "train" in splits:
                splits["train"] = self.kept_apart(splits, {name: part.split for name, part in given.items()})
                if self.divides and "val" not in splits | given and not (self.episode and "test" in splits):
                    train = splits["train"]
                    held = self.hold_out_classes(train, self.val_fraction) if self.episode else self.hold_out(train)
                    splits["train"], splits["val"] = held
            for name in (name for name, split in splits.items() if name not in given and len(split)):
                parts.setdefault(name, []).append(whole.with_split(splits[name]))
        if self.episode and not self.episode.own_ids:
            self._refuse_shared_classes(parts, given)
        self.refuse_unused_settings()
        if not parts:
            raise DataError(f"{paths[0]} has no training classes, so it gives no plain batches. Use episodes.")
        return {name: parts[name] for name in SPLITS if name in parts}

    def _refuse_shared_classes(self, parts: dict[str, list[Part]], given: dict[str, Part]) -> None:
        for name, part in given.items():
            names = {part.spec.names[label] for label in part.members()}
            for other, theirs in [(key, one) for key in parts if key != name for one in parts[key]]:
                if shared := names & {theirs.spec.names[label] for label in theirs.members()}:
                    raise DataError(
                        f"data.{name}_path shares {len(shared)} classes with the {other} split, such as "
                        f"'{min(shared)}', but episodes must be scored on unseen classes. Remove them, or if they "
                        "only have the same names or numbers, set data.episode.own_ids=true."
                    )

    @functools.cached_property
    def splits(self) -> dict[str, Split]:
        splits = {}
        for name, parts in self.parts.items():
            splits[name] = parts[0].split
            if len(parts) > 1:
                table = JoinedTable([part.split.table for part in parts])
                splits[name] = Split(table, np.concatenate([p.split.index + at for p, at in zip(parts, table.starts)]))
        firsts = {table.source.path: table.read(table.index[:1])[self.field].shape[1:] for table in self.tables}
        if len(set(firsts.values())) > 1:
            raise DataError(f"The data sets differ in shape: {firsts}. Use embeddings from one model.")
        return splits

    def dataset_names(self, split: str) -> list[str]:
        return _titles(self.parts[split])

    @functools.cached_property
    def _train_classes(self) -> list[list[str]]:
        """For each training data set, the names of the classes that plain batches number."""
        specs = [part.spec for part in self._trained]
        return [
            [name for at, name in enumerate(spec.names) if not spec.splits or spec.splits[at] == 0] for spec in specs
        ]

    @functools.cached_property
    def class_names(self) -> list[str]:
        if self.classes or len(self._train_classes) == 1:
            return self.classes or self._train_classes[0]
        return [
            f"{title}/{name}" for title, names in zip(_titles(self._trained), self._train_classes) for name in names
        ]

    def class_counts(self, split: str) -> dict[str, int]:
        parts = self.parts[split]
        titles = [f"{title}/" if len(parts) > 1 else "" for title in self.dataset_names(split)]
        return {
            t + p.spec.names[label]: len(rows) for t, p in zip(titles, parts) for label, rows in p.members().items()
        }

    def named_classes(self, split: str) -> set[str]:
        parts = [] if self.episode and self.episode.own_ids else self.parts.get(split, [])
        return {part.spec.names[label] for part in parts for label in part.members()}

    def fitted(self) -> dict[str, Any]:
        return {} if self.episode or len(self._train_classes) != 1 else {"classes": self.class_names}

    @functools.cached_property
    def labels(self) -> dict[Split, np.ndarray]:
        """For each split, the class of every example of its table: in episodes, the id within its own data set."""
        tables = [part.split.table for part in self._trained]
        starts = np.cumsum([0, *map(len, self._train_classes)])

        def numbered(part: Part) -> np.ndarray:
            if self.episode:
                return part.labels
            named = part.spec.names if part.spec.counts else None
            if len(tables) > 1 and part.split.table in tables:
                number = tables.index(part.split.table)
                return relabelled(part.split, self._train_classes[number], False, named) + starts[number]
            if len(tables) > 1:
                raise ConfigError("Plain batches from several data sets cannot use data.val_path or data.test_path.")
            return relabelled(part.split, self.class_names, bool(self.classes), named)

        return {self.splits[name]: np.concatenate(list(map(numbered, parts))) for name, parts in self.parts.items()}
