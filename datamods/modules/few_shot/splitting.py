"""How classes divide among the splits. Episodes split the classes; plain batches, the training classes' examples."""

import dataclasses

import numpy as np

from datamods.draws import name_hash
from datamods.errors import DataError
from datamods.labelled.splitting import by_class_set
from datamods.modules.few_shot.episodes import Episode
from datamods.pipeline.groups import groups_of, merged, stated_ties
from datamods.pipeline.listing.table import SPLITS
from datamods.pipeline.splits import Split, held_out
from datamods.pipeline.splitting import ByExample, Members, Splits, last_or_named, path_setting
from datamods.pipeline.table import Table


@dataclasses.dataclass(frozen=True)
class ByClass(ByExample):
    """Holds out whole superclasses where there are any, and enough classes for an episode if possible."""

    limited: bool
    skips: bool
    episode: Episode
    separates_classes = True

    @property
    def names_classes(self) -> bool:
        return not self.episode.own_ids

    def _splits(self, table: Table, complete: bool) -> Splits:
        if len(splits := by_class_set(table, complete)) > 1 and table.source.class_set.splits is None:
            raise DataError(
                f"{table.source.path} has classes in more than one split folder or split, but episodes must be scored "
                "on unseen classes. Give data.path the examples of one split, or set data.episode=null."
            )
        return splits

    def defined(self, table: Table) -> Splits:
        return self._splits(table, not (self.limited or self.skips))

    def chosen(self, name: str, table: Table) -> Split:
        splits, wanted = self._splits(table, not self.skips), name if name in SPLITS else "test"
        if wanted not in splits and table.source.class_set.counts:
            raise DataError(
                f"{table.source.path} defines no {wanted} classes. Give other data as {path_setting(name)}."
            )
        return last_or_named(name, table, splits)

    def hold_out(self, splits: Splits, notes: list[str], tied: bool = True) -> Splits:
        if "test" in splits:
            return {}
        train = splits["train"]
        labels, spec = train.table.catalog["label"][train.index], train.table.source.class_set
        owner = {} if spec.graph else {label: family[0] for family in spec.families for label in family}
        classes, fewest = np.unique(labels), self.episode.ways or self.episode.min_ways
        groups = np.array([name_hash(spec.names[owner.get(label, label)]) for label in classes.tolist()])
        classes_of = np.searchsorted(classes, labels)
        groups[classes_of] = merged(groups[classes_of], stated_ties(train, self.group) if tied else [])
        fraction, step = self.fraction, 1 / len(set(groups))
        while (held := held_out(groups, None, fraction)).sum() < fewest and 0 < fraction < 1:
            fraction += step
        if self.fraction and min(held.sum(), (~held).sum()) < fewest:
            raise DataError(
                f"{train.table.source.path}: {len(classes)} classes cannot be split into two sets of {fewest}, "
                "for training and validation. Lower data.episode.ways, or set data.val_path or data.val_fraction=0."
            )
        chosen = np.isin(labels, classes[held])
        if not chosen.any():
            return {}
        kin = groups_of(train, None)
        copies = ~chosen & np.isin(kin, kin[chosen])  # Dropped, as tying their classes could tie all classes.
        if (chosen | copies).all():
            raise DataError(
                f"{train.table.source.path}: every training example is a copy of one in a held-out class. Give each "
                "class examples of its own, or set data.val_fraction=0."
            )
        notes.append(f"val is {held.sum():,} of the {len(classes):,} classes of train")
        if copies.any():
            notes.append(f"{copies.sum():,} are left out of train as copies of examples of val")
        return {"train": train.subset(~chosen & ~copies), "val": train.subset(chosen)}

    def check(self, members: Members, given: Splits) -> None:
        for name, split in () if self.episode.own_ids else given.items():
            for other, theirs in [(key, part) for key in members if key != name for part in members[key]]:
                if shared := split.class_names() & theirs.class_names():
                    raise DataError(
                        f"{path_setting(name)} shares {len(shared)} classes with the {other} split, such as "
                        f"'{min(shared)}', but episodes must be scored on unseen classes. Remove them, or if they "
                        "only have the same names or numbers, set data.episode.own_ids=true."
                    )
