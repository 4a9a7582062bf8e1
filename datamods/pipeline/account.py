"""Says in a few lines how a datamodule read its data, so that a person can see a wrong reading at a glance."""

from collections.abc import Iterator

import numpy as np

from datamods.pipeline.listing.names import listed
from datamods.pipeline.listing.scan import by_suffix
from datamods.pipeline.module import DataModule


def account(module: DataModule) -> Iterator[str]:
    splits = module.splits
    for table in module.data.tables:
        source, listing = table.source, table.source.listing
        layout, *notes = (listing and listing.notes) or [f"{len(source.files):,} files"]
        yield f"Read {source.path} as {layout}"
        yield from (f"  {note}" for note in notes)
        if listing and listing.ignored:
            yield f"  ignored files: {by_suffix(listing.ignored)}"
    if names := list(
        dict.fromkeys(name for split in splits for name in module.data.labelling.counts(module.data.members[split]))
    ):
        yield f"Classes: {len(names):,} ({listed(names, 8)})"
    counts = ", ".join(f"{len(split):,} {name}" for name, split in splits.items())
    read = sum(len(table.index) for table in module.data.tables)
    left_out = read - int(np.sum([len(split) for split in splits.values()]))
    yield f"Examples: {counts}" + f"; {left_out:,} more are in no split" * (left_out > 0)
    yield from (f"  {note}" for note in dict.fromkeys(module.data.notes))
