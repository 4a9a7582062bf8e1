"""Turns a function from positions to NumPy batches into a `tf.data.Dataset`, for one worker's replicas."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import tensorflow as tf

from datamods.errors import ConfigError
from datamods.pipeline.source import cores

Batch = dict[str, Any]

_BYTES_A_CALL = 2**25  # A call into Python costs as much as gathering a megabyte, so small batches share one.
_STEPS_A_CALL = 64
_AHEAD = 2**28  # Bytes that reading may hold.
_MOST_BATCHES_AT_ONCE = 16  # XLA also spreads each batch over the cores.
ENDLESS = 2**48

plain = tf.autograph.experimental.do_not_convert


@dataclasses.dataclass(frozen=True)
class Share:
    """The replicas, among all, that one process feeds."""

    first: int = 0
    count: int = 1
    total: int = 1

    @classmethod
    def of(cls, context: tf.distribute.InputContext | None) -> "Share":
        if context is None:
            return cls()
        count = max(context.num_replicas_in_sync // context.num_input_pipelines, 1)
        return cls(context.input_pipeline_id * count, count, context.num_input_pipelines * count)

    def divide(self, batch_size: int) -> int:
        if batch_size % self.total:
            nearest = -(-batch_size // self.total) * self.total
            raise ConfigError(
                f"data.batch_size={batch_size} does not divide among {self.total} replicas. Try {nearest}."
            )
        return batch_size // self.total


def feed(
    read: Callable[[np.ndarray], Batch],
    *,
    size: int,
    share: Share,
    steps: range,
    loose: Collection[str] = (),
    alone: bool = False,
) -> tf.data.Dataset:
    """Returns one element for each of this worker's replicas at each step.

    Args:
        read: Maps ascending positions in the global sequence to arrays with the same number of rows for each.
        size: Positions for each replica at each step.
        share: Which replicas are ours.
        steps: The steps to give.
        loose: Fields whose last three axes may change in size from call to call.
        alone: Read each element by a call of its own, because no two have the same shape.
    """
    first = steps.start * share.count

    def positions(start: int, count: int) -> np.ndarray:
        step, replica = np.divmod(np.arange(start, start + count), share.count)
        return (((step * share.total + share.first + replica) * size)[:, None] + np.arange(size)).ravel()

    sample = read(positions(first, 1))
    weight = sum(value.nbytes for value in sample.values())
    group = 1 if alone else int(np.clip(min(_BYTES_A_CALL // weight, len(steps) * share.count), 1, _STEPS_A_CALL))
    stop = steps.stop * share.count

    def call(start: np.int64) -> list[np.ndarray]:
        count = min(group, stop - int(start))
        arrays = read(positions(int(start), count))
        if group == 1:
            return [arrays[name] for name in sample]
        return [arrays[name].reshape(count, len(sample[name]), *arrays[name].shape[1:]) for name in sample]

    def shape(name: str) -> list[int | None]:
        sizes: list[int | None] = list(sample[name].shape)
        if name in loose:
            sizes[-3:-1] = None, None
        return sizes if group == 1 else [None, *sizes]

    def load(start: tf.Tensor) -> Batch:
        values = tf.numpy_function(call, [start], [value.dtype for value in sample.values()], stateful=False)
        for name, value in zip(sample, values):
            value.set_shape(shape(name))
        return dict(zip(sample, values))

    def pieces(chunk: Batch) -> tf.data.Dataset:
        # `unbatch` would copy each piece, whereas a slice along the first axis shares the chunk's memory.
        count = tf.shape(chunk[next(iter(sample))], tf.int64)[0]
        return tf.data.Dataset.range(count).map(plain(lambda at: {name: value[at] for name, value in chunk.items()}))

    threads = int(np.clip(_AHEAD // (weight * group), min(cores(), 2), cores()))
    dataset = tf.data.Dataset.range(first, stop, group).map(plain(load), num_parallel_calls=threads)
    if group > 1:
        dataset = dataset.flat_map(plain(pieces))
    if steps.stop == ENDLESS:
        return dataset.repeat()  # It never ends; this makes its cardinality say so.
    return dataset.apply(tf.data.experimental.assert_cardinality(len(steps) * share.count))


def mapped(dataset: tf.data.Dataset, function: Callable[[Batch], Batch]) -> tf.data.Dataset:
    return dataset.map(plain(lambda batch: function(batch)), num_parallel_calls=min(cores() + 1, _MOST_BATCHES_AT_ONCE))


def tuned(dataset: tf.data.Dataset, share: Share) -> tf.data.Dataset:
    """Fixes the order and the buffers: autotuning would let memory grow, and sharding is done already."""
    options = tf.data.Options()
    options.deterministic = True
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.prefetch(3 * share.count).with_options(options)
