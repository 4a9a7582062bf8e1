"""One numbering of the classes, for every split and table."""

import functools
from collections.abc import Sequence

import numpy as np

from datamods.errors import ConfigError, DataError
from datamods.pipeline.listing.table import TRAIN
from datamods.pipeline.splits import Split
from datamods.pipeline.table import Table


class Labelling:
    """Classes are numbered as `stated`, or else as the `trained` tables have them, one table after another.

    With `separate`, a class that a table keeps for evaluation is left out. Unlabelled data has no `names`.
    """

    def __init__(self, trained: Sequence[Table], stated: Sequence[str], separate: bool) -> None:
        self._trained, self._stated, self._own = list(trained), bool(stated), list[list[str]]()
        for classes in (table.source.class_set for table in trained if "label" in table.catalog):
            splits = classes.splits if separate and classes.splits else [TRAIN] * len(classes.names)
            self._own.append([name for name, split in zip(classes.names, splits) if split == TRAIN])
        self.several = len(self._own) > 1
        titled = (prefix + name for prefix, own in zip(_prefixes(trained[: len(self._own)]), self._own) for name in own)
        self.names = list(stated or titled)
        self.ids = functools.cache(self._ids)

    def _ids(self, *parts: Split) -> np.ndarray:
        """Returns the class of every example of the tables of one split's parts, end to end."""
        if not self.several:
            return np.concatenate([_relabelled(part, self.names, self._stated) for part in parts])
        if any(part.table not in self._trained for part in parts):
            raise ConfigError("Plain batches from several data sets cannot use data.val_path or data.test_path.")
        starts, numbers = np.cumsum([0, *map(len, self._own)]), [self._trained.index(part.table) for part in parts]
        return np.concatenate(
            [_relabelled(part, self._own[at], False) + starts[at] for part, at in zip(parts, numbers)]
        )

    def counts(self, parts: Sequence[Split]) -> dict[str, int]:
        """Returns how many examples each class has in one split's parts."""
        counts: dict[str, int] = {}
        for part, prefix in zip(parts, _prefixes([part.table for part in parts]) if self._own else ()):
            names = part.table.source.class_set.names
            if self._stated and not _has_names(part.table) and not all(map(str.isdecimal, self.names)):
                names = self.names + names[len(self.names) :]
            counts |= {prefix + names[label]: len(rows) for label, rows in part.by_label().items()}
        return counts


def titles(tables: Sequence[Table]) -> list[str]:
    """Returns a different name for each data set."""
    names = [table.source.class_set.name for table in tables]
    return [name if names.count(name) == 1 else f"{name}_{number}" for number, name in enumerate(names)]


def _prefixes(tables: Sequence[Table]) -> list[str]:
    return [f"{title}/" for title in titles(tables)] if len(tables) > 1 else [""]


def _has_names(table: Table) -> bool:
    return "classes" in table.catalog or bool(table.source.class_set.counts)


def _relabelled(split: Split, names: Sequence[str], stated: bool) -> np.ndarray:
    """Returns the position in `names` of the class of every example of the split's source.

    Classes that have names are matched by name. So are numbered ones, if `names` are numbers too.
    Otherwise a number is an id, provided that the user has `stated` the order of `names`.
    """
    catalog, source = split.table.catalog, split.table.source
    own = source.class_set.names
    lookup = np.arange(len(own))
    if _has_names(split.table):
        if own[: len(names)] != list(names):  # Where ids already agree, a repeated name does no harm.
            places = {name: label for label, name in enumerate(names)}
            lookup = np.array([places.get(name, -1) for name in own])
    elif all(name.isdecimal() for name in names):
        numbers = {int(name): label for label, name in enumerate(names)}
        lookup = np.array([numbers.get(number, -1) for number in range(len(own))])
    elif not stated:
        raise DataError(
            f"{source.where(split.index[0])}: its label is a number, but the training labels are names, such as "
            f"'{names[0]}'. Use names here too, or give the names in the order of these numbers as data.classes."
        )
    labels = lookup[catalog["label"]]
    if len(strays := split.index[(labels[split.index] < 0) | (labels[split.index] >= len(names))]):
        raise DataError(
            f"{source.where(strays[0])}: its class '{own[catalog['label'][strays[0]]]}' is out of range: "
            f"it is not among the {len(names)} known classes. Correct it, or list every class in data.classes."
        )
    return labels


def class_caption(names: list[str], label: np.ndarray) -> str:
    """Names a label, or the classes of a mixed one with their weights."""
    if not label.ndim:
        return names[label]
    return " + ".join(f"{label[at]:.2f} {names[at]}" for at in np.argsort(-label)[:2] if label[at] >= 0.005)
