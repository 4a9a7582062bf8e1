"""What the tasks' `convert` methods share. Each writes its original loader's format into a new folder."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from datamods.formats import tfrecord
from datamods.pipeline.feed import Batch
from datamods.pipeline.module import DataModule

Converted = tuple[int, dict[str, Any]]  # The number of examples, and the settings that read them; a `Path` is within.


def write_shards(
    folder: Path, records: Iterable[bytes], count: int, shards: int, compression: tfrecord.Compression = ""
) -> int:
    """Shards are runs of records, so that positions, and splits by position, stay the same."""
    shards, stream = min(shards, count), iter(tqdm(records, f"Writing {folder.name}", count, leave=False, disable=None))
    for shard in range(shards):
        size = count * (shard + 1) // shards - count * shard // shards
        tfrecord.write_records(
            folder / f"part-{shard:05}-of-{shards:05}.tfrecords", itertools.islice(stream, size), compression
        )
    return count


def examples_of(module: DataModule, split: str) -> Iterator[Batch]:
    for batch in module.eval_batches(split):
        yield from ({name: value[row] for name, value in batch.items()} for row in np.flatnonzero(batch["valid"]))


def write_splits(module: DataModule, folder: Path, shards: int, encode: Callable[[Batch], bytes]) -> int:
    return sum(
        write_shards(folder / name, map(encode, examples_of(module, name)), module.batcher.sampler.count(name), shards)
        for name in module.splits
    )
