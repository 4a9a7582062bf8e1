"""Splits of data whose classes may have splits of their own."""

import dataclasses

import numpy as np

from datamods.errors import DataError
from datamods.pipeline.splits import Split, divided
from datamods.pipeline.splitting import ByExample, Members, Splits, last_or_named
from datamods.pipeline.table import Table


def by_class_set(table: Table, complete: bool) -> Splits:
    """Returns the splits of the classes if the data gives any, and else those of the examples."""
    spec, labels = table.source.class_set, table.catalog["label"][table.index]
    if (
        spec.counts
        and complete
        and (wrong := (found := np.bincount(labels, minlength=len(spec.counts))) != spec.counts).any()
    ):
        label = wrong.argmax()
        raise DataError(
            f"{table.source.files[label]} holds {found[label]} records, but the spec says {spec.counts[label]}. "
            "Copy it again, correct the spec, or accept it with data.skip_bad=true."
        )
    return divided(Split(table, table.index), None if spec.splits is None else np.array(spec.splits)[labels])


@dataclasses.dataclass(frozen=True)
class WithinTrainingClasses(ByExample):
    """Pretraining never sees the classes that episodes are scored on."""

    limited: bool
    skips: bool
    separates_classes = True

    def defined(self, table: Table) -> Splits:
        splits = by_class_set(table, not (self.limited or self.skips))
        return {name: split for name, split in splits.items() if name == "train" or not table.source.class_set.splits}

    def chosen(self, name: str, table: Table) -> Split:
        return last_or_named(name, table, by_class_set(table, not self.skips))

    def hold_out(self, splits: Splits, notes: list[str]) -> Splits:
        if splits["train"].table.source.class_set.splits:
            notes.append("the data's splits share no class, so plain batches use its training classes")
        return super().hold_out(splits, notes)

    def check(self, members: Members, given: Splits) -> None:
        if not members:
            raise DataError("data.path has no training classes, so it gives no plain batches. Use episodes.")
