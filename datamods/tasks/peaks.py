"""Joints from heatmaps."""

import tensorflow as tf


def decode_heatmaps(heatmaps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the peaks [B, J, 2] of [B, h, w, J] in heatmap pixels, and their heights [B, J].

    A parabola through the logarithms beside the highest pixel places a Gaussian's centre exactly.
    """
    maps = tf.transpose(tf.cast(heatmaps, tf.float32), [0, 3, 1, 2])
    height, width = maps.shape[2:]
    flat = tf.reshape(maps, [-1, maps.shape[1], height * width])
    best = tf.argmax(flat, axis=-1, output_type=tf.int32)
    places = []
    for at, side, step in ((best % width, width, 1), (best // width, height, width)):
        middle = tf.clip_by_value(at, 1, side - 2)
        near = tf.gather(flat, (best + (middle - at) * step)[..., None] + [-step, 0, step], batch_dims=2)
        before, centre, after = tf.unstack(tf.math.log(tf.maximum(near, 1e-10)), axis=-1)
        bend = 2 * centre - before - after
        vertex = tf.cast(middle - at, tf.float32) + (after - before) / (2 * tf.maximum(bend, 1e-9))
        places.append(tf.cast(at, tf.float32) + 0.5 + tf.where(bend > 0, tf.clip_by_value(vertex, -0.5, 0.5), 0.0))
    return tf.stack(places, axis=-1), tf.reduce_max(flat, axis=-1)
