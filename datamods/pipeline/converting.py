"""What the tasks' `convert` methods share. Each writes its original loader's format into a new folder."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from datamods.formats import tfrecord
from datamods.pipeline.feed import Batch
from datamods.pipeline.module import DataModule
from datamods.pipeline.threads import in_order, workers

Result = TypeVar("Result")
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


def each_example(module: DataModule, split: str, work: Callable[[Batch], Result]) -> Iterator[Result]:
    """Yields the result for each evaluation example of a split, in order and from all cores."""
    examples = (
        {name: value[row] for name, value in batch.items()}
        for batch in module.eval_batches(split)
        for row in np.flatnonzero(batch["valid"])
    )
    return in_order(work, examples, workers())


def write_splits(module: DataModule, folder: Path, shards: int, encode: Callable[[Batch], bytes]) -> int:
    return sum(
        write_shards(folder / name, each_example(module, name, encode), module.batcher.sampler.count(name), shards)
        for name in module.splits
    )
