"""A check for authors of datamodules: `check_datamodule(datamods.load("theirs", ...))` in any test."""

import itertools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from datamods.augment import Canvas, GeometricOp, affine
from datamods.draws import Draws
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
    if not any(table.source.streamed for table in module.data.tables):
        uncached = module.replace(cache=module.cache.replace(enabled=False))
        _require(_same(batches, _take(uncached.train_dataset(), 3)), "batches are the same without the cache")
    example = {name: value[0] for name, value in batches[0].items()}
    picture = module.draw(example)
    _require(picture.dtype == np.uint8 and picture.ndim in (3, 4) and picture.shape[-1] == 3, "`draw` gives uint8 RGB")
    _require(
        isinstance(module.caption(example), str) and len(module.pair(batches[0])) == 2, "`caption` and `pair` work"
    )


class _HalfTurn(GeometricOp):
    """It is exact, fits any frame, and is no mirror, so it swaps no joints."""

    moves = frozenset({"x", "y"})

    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        return affine(xx=-1, yy=-1)


def _follows(name: str, before: Batch, after: Batch, canvas: Canvas, size: tuple[int, int]) -> bool:
    """A field counts as a picture, whatever `finish` calls it, if two of its axes have the frame's proportions."""
    field, still, turned = canvas.fields.get(name), before[name], after[name]
    if field and field.kind == "points" and still.shape[-1] == 2:
        seen = before.get(field.visible, np.ones(still.shape[:-1], bool))
        return np.allclose((still + turned)[seen], size[::-1], atol=1e-3) or np.allclose((still + turned)[seen], 1)
    sides = itertools.pairwise(still.shape[1:])
    axes = [axis for axis, (h, w) in enumerate(sides, 1) if min(h, w) > 4 and h * size[1] == w * size[0]]
    if not axes or still.dtype.kind in "OSU" or (field and (field.kind == "fact" or not field.moves)):
        return True
    still, turned = still.astype(float), turned.astype(float)
    gaps = [np.abs(np.flip(still, (axis, axis + 1)) - turned).mean() for axis in axes]
    return min(gaps) <= 0.5 * np.abs(still - turned).mean() + 1e-6 * np.abs(still).max()


def _check_labels(module: DataModule) -> None:
    canvas = module.canvas(training=True)
    if size := canvas.size or canvas.frame.size:
        ops: list[dict[str, GeometricOp]] = [{}, {"half_turn": _HalfTurn()}]
        before, after = (module.replace(augment=own).sample(np.arange(module.global_batch)) for own in ops)
        for name in before.keys() & after.keys():
            places = before[name].dtype.kind == "f" and before[name].shape[1:][-1:] in ((2,), (4,))
            moved = not np.array_equal(before[name], after[name])
            _require(
                name in canvas.fields or moved or not places,
                f"'{name}', which is shaped like points or a box, has a Field (a \"fact\", if it is neither)",
            )
            _require(_follows(name, before, after, canvas, size), f"'{name}' follows the picture when it is turned")


def _check_evaluation(module: DataModule, split: str) -> None:
    batches = list(module.eval_dataset(split).as_numpy_iterator())
    valid = np.concatenate([batch["valid"] for batch in batches])
    _require(valid.sum() == module.batcher.sampler.count(split), "evaluation counts every example")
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
    _check_labels(module)
    for split in module.splits.keys() - {"train"} or {"train"}:
        _check_evaluation(module, split)
