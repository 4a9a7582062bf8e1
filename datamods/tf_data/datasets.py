"""A feed as a `tf.data.Dataset`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from datamods.pipeline.feed import Batch, Feed
from datamods.tf_data.exiting import until_exit
from datamods.tf_data.iterator import FlatDataset

no_autograph = tf.autograph.experimental.do_not_convert


def as_dataset(feed: Feed) -> tf.data.Dataset:
    """TensorFlow's threads make the chunks, and take their arrays over without a copy."""

    @until_exit
    def make(number: np.int64) -> list[np.ndarray]:
        chunk = feed.chunk(int(number))
        return [chunk[name] if feed.joined > 1 else chunk[name][0] for name in feed.layout]

    def load(number: tf.Tensor) -> Batch:
        types = [tf.as_dtype(dtype) for dtype, _ in feed.layout.values()]
        fields = zip(feed.layout.items(), tf.numpy_function(make, [number], types, stateful=False))
        outer = [None] * (feed.joined > 1)
        return {
            name: tf.ensure_shape(value, [*outer, *_static(shape, feed.alone)]) for (name, (_, shape)), value in fields
        }

    dataset = tf.data.Dataset.range(feed.chunks).map(no_autograph(load), feed.threads).prefetch(1)
    if feed.joined > 1:  # Slices share the memory of the whole, whereas `unbatch` would copy each.
        dataset = dataset.flat_map(no_autograph(lambda chunk: tf.data.Dataset.from_tensor_slices(chunk)))
    if feed.replicas.count > 1:
        dataset = dataset.prefetch(2 * feed.replicas.count)
    if feed.endless:
        return _steady(dataset.repeat())  # It never ends; this makes its cardinality say so.
    return _steady(dataset.apply(tf.data.experimental.assert_cardinality(feed.batches)))


def _static(shape: tuple[int, ...], alone: bool) -> tuple[int | None, ...]:
    """Whole pictures differ in height and width."""
    return (*shape[:-3], None, None, shape[-1]) if alone and len(shape) > 3 else shape


def _steady(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Fixes the order and the buffers: autotuning would let memory grow, and sharding is done already."""
    options = tf.data.Options()
    options.deterministic = True
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return FlatDataset(dataset.with_options(options))


def unpadded(dataset: tf.data.Dataset, classes: int | None) -> tf.data.Dataset:
    """Drops the rows that only fill up a batch. With `classes`, labels become rows of class weights."""

    def real(batch: Batch) -> Batch:
        rows = {name: tf.boolean_mask(value, batch["valid"]) for name, value in batch.items()}
        return rows | ({"label": tf.one_hot(rows["label"], classes)} if classes else {})

    return dataset.map(no_autograph(real))


def as_pairs(dataset: tf.data.Dataset, pair: Callable[[Batch], Any]) -> tf.data.Dataset:
    return dataset.map(no_autograph(lambda batch: pair(batch)))


def known_maps(batch: Batch) -> tf.Tensor:
    """Returns [B, maps]: 1 for each heatmap that is known. A background is only if every joint's map is."""
    joints, maps = batch["visible"].shape[-1], batch["heatmaps"]
    known = batch["visible"] | tf.reduce_any(tf.not_equal(maps[..., :joints], 0.0), axis=[1, 2])
    return tf.cast(tf.concat([known, tf.reduce_all(known, axis=1, keepdims=True)], axis=1), tf.float32)[
        :, : maps.shape[-1]
    ]


def first_true(masks: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.argmax(masks, axis=axis, output_type=tf.int32)
