"""Separable filters in TensorFlow, among them the bicubic resize of the super-resolution benchmarks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla


def settled(value: tf.Tensor) -> tf.Tensor:
    """Makes XLA compute `value` once, where it would otherwise fuse it into each of its many readers."""
    return xla.optimization_barrier(value)[0] if tf.__internal__.get_enclosing_xla_context() else value


def _along(values: tf.Tensor, axis: int, part: slice) -> tf.Tensor:
    return values[(slice(None),) * (axis % values.shape.rank) + (part,)]


def _mirrored(values: tf.Tensor, places: tf.Tensor, axis: int) -> tf.Tensor:
    period = 2 * (values.shape[axis] or tf.shape(values)[axis])
    return tf.gather(values, tf.minimum(places % period, period - 1 - places % period), axis=axis % values.shape.rank)


def filter_axis(values: tf.Tensor, axis: int, weights: Sequence[Any], stride: int = 1) -> tf.Tensor:
    """Returns float32 weighted sums of neighbours along `axis`, centred on each run of `stride` values.

    Past the edge the picture mirrors, with the edge repeated.
    """
    length, reach = values.shape[axis] or tf.shape(values)[axis], (len(weights) - stride) // 2
    edges = [_mirrored(values, start + tf.range(reach), axis) for start in (-reach, length)]
    padded = settled(tf.concat([edges[0], values, edges[1]], axis))
    taps = (_along(padded, axis, slice(tap, tap + length, stride)) for tap in range(len(weights)))
    return sum(tf.cast(tap, tf.float32) * weight for tap, weight in zip(taps, weights))


def cubic(distance: np.ndarray) -> np.ndarray:
    """Keys' kernel with a = -0.5, as MATLAB's `imresize` has it."""
    x = np.abs(distance)
    return np.where(x <= 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))


def reduce_bicubic(values: tf.Tensor, scale: int, antialias: bool = True) -> tf.Tensor:
    """Shrinks [..., H, W, C], whose sides divide by `scale`. The result is neither clipped nor rounded."""
    width = scale if antialias else 1
    offsets = np.arange(-4 * scale, 5 * scale) - (scale - 1) / 2
    weights = cubic(offsets[np.abs(offsets) < max(2 * width, scale / 2)] / width)
    weights = (weights / weights.sum()).tolist()
    return filter_axis(filter_axis(values, -3, weights, scale), -2, weights, scale)


def enlarge_bicubic(values: tf.Tensor, scale: int) -> tf.Tensor:
    """Enlarges [B, H, W, C] of any size, with the same kernel and edges as `reduce_bicubic`."""
    for axis in (1, 2):
        length = tf.shape(values)[axis]
        centres = (tf.range(length * scale, dtype=tf.float64) + 0.5) / scale - 0.5
        phases = (np.arange(scale) + 0.5) / scale - 0.5
        total = 0.0
        for tap in range(-1, 3):
            weight = tf.tile(cubic(phases - np.floor(phases) - tap).astype(np.float32), [length])
            picked = _mirrored(values, tf.cast(tf.floor(centres), tf.int32) + tap, axis)
            total += picked * tf.reshape(weight, [-1] + [1] * (3 - axis))
        values = total
    return values
