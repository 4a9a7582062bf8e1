"""A check for authors of datamodules: `check_datamodule(datamods.load("theirs", ...))` in any test."""

import itertools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from datamods.pipeline.feed import Batch
from datamods.pipeline.module import DataModule


def _require(condition: object, promise: str) -> None:
    if not condition:
        raise AssertionError(f"The datamodule breaks this promise: {promise}.")


def _take(dataset: tf.data.Dataset, count: int) -> list[Batch]:
    return list(itertools.islice(dataset.as_numpy_iterator(), count))


def _same(ours: list[Batch], theirs: list[Batch]) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a) for a, b in pairs)


def _check_training(module: DataModule) -> None:
    dataset = module.train_dataset()
    batches, size = _take(dataset, 3), module.global_batch
    shapes = [spec.shape for spec in dataset.element_spec.values()]
    _require(
        all(shape.is_fully_defined() and shape[0] == size for shape in shapes), "fields have static shapes, batch first"
    )
    _require(all(np.isfinite(value).all() for value in batches[0].values()), "values are finite")
    _require(_same(batches, _take(module.replace().train_dataset(), 3)), "the same settings give the same batches")
    _require(_same(batches[2:], _take(module.train_dataset(start_step=2), 1)), "start_step=N gives batch N")
    workers = next((count for count in (2, 3, 5, 7) if size % count == 0), 1)
    slices = [
        _take(module.train_dataset(0, tf.distribute.InputContext(workers, at, workers)), 1)[0] for at in range(workers)
    ]
    for name, value in batches[0].items():
        joined = np.concatenate([part[name] for part in slices])
        _require(np.allclose(joined, value, atol=1e-5 * np.abs(value).max()), "the workers' slices make up the batch")
    if not any(table.source.streamed for table in module.tables):
        uncached = module.replace(cache=module.cache.replace(enabled=False))
        _require(_same(batches, _take(uncached.train_dataset(), 3)), "batches are the same without the cache")
    example = {name: value[0] for name, value in batches[0].items()}
    picture = module.draw(example)
    _require(picture.dtype == np.uint8 and picture.ndim in (3, 4) and picture.shape[-1] == 3, "`draw` gives uint8 RGB")
    _require(
        isinstance(module.caption(example), str) and len(module.pair(batches[0])) == 2, "`caption` and `pair` work"
    )


def _check_evaluation(module: DataModule, split: str) -> None:
    batches = list(module.eval_dataset(split).as_numpy_iterator())
    valid = np.concatenate([batch["valid"] for batch in batches])
    _require(valid.sum() == module.count(split), "evaluation counts every example")
    other = module.replace(seed=module.seed + 1, augment=None)
    _require(
        _same(batches[:2], _take(other.eval_dataset(split), 2)), "evaluation depends on neither seed nor augmentation"
    )
    if not module.episodic:
        index = np.concatenate([batch["index"] for batch in batches])[valid]
        expected = module.split(split).index
        _require(np.array_equal(index, expected.repeat(len(index) // len(expected))), "evaluation goes in source order")


def _overlaps(module: DataModule) -> Iterator[bool]:
    for ours, theirs in itertools.combinations(module.splits.values(), 2):
        yield ours.table is theirs.table and bool(np.intersect1d(ours.index, theirs.index).size)


def check_datamodule(module: DataModule) -> None:
    """Raises `AssertionError`, naming the promise, unless the datamodule keeps all those of the engine.

    It reads every evaluation split whole, so give it little data, and switch on the ops that users will want.
    """
    _require(not any(_overlaps(module.prepare())), "splits share no example")
    _check_training(module)
    for split in module.splits.keys() - {"train"} or {"train"}:
        _check_evaluation(module, split)
