"""The one resampling, in TensorFlow. Pictures are [B, (T,) H, W, C]; pixel (r, c) has its centre at (c+½, r+½)."""

from collections.abc import Collection

import tensorflow as tf

from datamods.augment.ops import per_example
from datamods.augment.resample import settled


def turn(pictures: tf.Tensor, turns: tf.Tensor, moves: Collection[str]) -> tf.Tensor:
    """Mirrors in x, mirrors in y and transposes, in that order, where bool `turns` [B, 3] says so."""
    for column, move in enumerate(("x", "y", "transpose")):
        if move in moves:
            moved = (
                tf.experimental.numpy.swapaxes(pictures, -2, -3) if column == 2 else tf.reverse(pictures, [-2 - column])
            )
            pictures = tf.where(per_example(turns[:, column], pictures), moved, pictures)
    return pictures


class _Sampler:
    """Reads whole pixels at places that may lie outside the pictures."""

    def __init__(
        self, pictures: tf.Tensor, inverse: tf.Tensor, extents: tf.Tensor, size: tuple[int, int], reflect: bool
    ) -> None:
        self.reflect, self.timed = reflect, pictures.shape.rank == 5
        self.sides = [self._spread(side) for side in tf.unstack(extents, axis=1)]
        x, y = tf.range(size[1], dtype=tf.float32) + 0.5, tf.range(size[0], dtype=tf.float32)[:, None] + 0.5
        rows = ([self._spread(entry) for entry in tf.unstack(row, axis=1)] for row in tf.unstack(inverse, axis=1))
        self.terms = [(a * x, b * y, c) for a, b, c in rows]
        self.places = [across + (down + c) for across, down, c in self.terms]
        self.height, self.width = tf.shape(pictures)[-3], tf.shape(pictures)[-2]
        self.frames = tf.reshape(tf.range(pictures.shape[:-3].num_elements()), [*pictures.shape[:-3], 1, 1])
        self.flat = tf.reshape(pictures, [-1, pictures.shape[-1]])

    def _spread(self, values: tf.Tensor) -> tf.Tensor:
        return values[:, None, None, None] if self.timed else values[:, None, None]

    def locate(self, place: tf.Tensor, axis: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the pixel to read for the whole number `place`, and whether it counts as picture."""
        last = tf.cast(self.sides[axis] - 1, tf.float32)
        if self.reflect:
            period = tf.maximum(2 * last, 1.0)
            place = tf.abs(place - period * tf.floor(place / period + 0.5))
        pixel = tf.clip_by_value(place, 0.0, last)
        return tf.cast(pixel, tf.int32), tf.equal(pixel, place) | self.reflect

    def read(self, column: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.flat, (self.frames * self.height + row) * self.width + column)


def warp_nearest(
    pictures: tf.Tensor, inverse: tf.Tensor, extents: tf.Tensor, size: tuple[int, int], reflect: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Copies the pixel under each output centre. Returns the pictures, and bool [B, (1,) H, W, 1]: not padding."""
    sampler = _Sampler(pictures, inverse, extents, size, reflect)
    (column, across), (row, down) = (sampler.locate(tf.floor(place), axis) for axis, place in enumerate(sampler.places))
    return settled(sampler.read(column, row)), (across & down)[..., None]


def warp_whole(
    pictures: tf.Tensor, inverse: tf.Tensor, extents: tf.Tensor, size: tuple[int, int], reflect: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """As `warp_nearest`, for mirrors, quarter turns and shifts, where borders can be worked out for whole lines."""
    sampler, found = _Sampler(pictures, inverse, extents, size, reflect), []
    for axis, (across, down, offset) in enumerate(sampler.terms):
        lines = [map(settled, sampler.locate(tf.floor(term + offset), axis)) for term in (across, down)]
        found.append([tf.where(tf.not_equal(across[..., :1], 0), *pair) for pair in zip(*lines)])
    (column, across), (row, down) = found
    return settled(sampler.read(column, row)), (across & down)[..., None]


def warp_bilinear(
    pictures: tf.Tensor, inverse: tf.Tensor, extents: tf.Tensor, size: tuple[int, int], reflect: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Interpolates, taking padding as 0. Returns float32 pictures, and [B, (1,) H, W, 1]: the share that is picture."""
    sampler = _Sampler(pictures, inverse, extents, size, reflect)
    axes = []
    for axis, place in enumerate(sampler.places):
        before = tf.floor(place - 0.5)
        past = place - 0.5 - before
        taps = zip((sampler.locate(before, axis), sampler.locate(before + 1, axis)), (1 - past, past))
        axes.append([(pixel, tf.where(counts, weight, 0.0)[..., None]) for (pixel, counts), weight in taps])
    columns, rows = axes
    total = sum(
        down * sum(across * tf.cast(sampler.read(column, row), tf.float32) for column, across in columns)
        for row, down in rows
    )
    return settled(total), (columns[0][1] + columns[1][1]) * (rows[0][1] + rows[1][1])
