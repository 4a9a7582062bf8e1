"""Super-resolution, scored by the benchmark protocol: on luma, with `scale` pixels trimmed from each side."""

import functools
import logging
from typing import Any

import numpy as np
import tensorflow as tf

from datamods import pictures
from datamods.augment.colour import LUMA
from datamods.augment.kernels.bicubic import cubic
from datamods.modules.sr.module import SuperResolution
from datamods.modules.sr.sources import SSIM_WINDOW
from datamods.modules.sr.tiles import Tiles
from datamods.pipeline.batcher import Batcher
from datamods.pipeline.feed import Batch
from datamods.tasks.base import Rows, Spec, Task

log = logging.getLogger(__name__)

_PERFECT = 100.0  # PSNR has no value for an exact match, and a flat image gives one.


def levels(values: tf.Tensor, bounds: tuple[Any, Any]) -> tf.Tensor:
    return tf.floor(tf.clip_by_value((values - bounds[0]) * (255 / (bounds[1] - bounds[0])), 0.0, 255.0) + 0.5)


def enlarge_bicubic(values: tf.Tensor, scale: int) -> tf.Tensor:
    """The baseline: enlarges [B, H, W, C] of any size, with the same kernel and edges as the reduction."""
    for axis in (1, 2):
        length = tf.shape(values)[axis]
        centres = (tf.range(length * scale, dtype=tf.float64) + 0.5) / scale - 0.5
        phases = (np.arange(scale) + 0.5) / scale - 0.5
        total = 0.0
        for tap in range(-1, 3):
            weight = tf.tile(cubic(phases - np.floor(phases) - tap).astype(np.float32), [length])
            places = (tf.cast(tf.floor(centres), tf.int32) + tap) % (2 * length)
            picked = tf.gather(values, tf.minimum(places, 2 * length - 1 - places), axis=axis)
            total += picked * tf.reshape(weight, [-1] + [1] * (3 - axis))
        values = total
    return values


def luma(pixels: tf.Tensor, grey: tf.Tensor) -> tf.Tensor:
    """Returns BT.601's Y [B, H, W], rounded. The values of an image that is stored as grey are Y already."""
    full = tf.reduce_sum(tf.cast(pixels, tf.float64) * LUMA, axis=-1)
    return tf.floor(tf.where(grey[:, None, None], full, 16 + full * (219 / 255)) + 0.5)


def psnr(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.minimum(10 * tf.math.log(255**2 / tf.reduce_mean((a - b) ** 2, axis=[1, 2])) / np.log(10), _PERFECT)


def ssim(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Of [B, H, W], in an 11x11 Gaussian window of sigma 1.5. NaN if the images are smaller than that."""
    weights = np.exp(-0.5 * ((np.arange(SSIM_WINDOW) - SSIM_WINDOW // 2) / 1.5) ** 2)

    def local(values: tf.Tensor) -> tf.Tensor:
        for _ in range(2):
            taps = (
                values[:, tap : tap - SSIM_WINDOW + 1 or None] * weight
                for tap, weight in enumerate(weights / weights.sum())
            )
            values = tf.transpose(sum(taps), [0, 2, 1])
        return values

    c1, c2, mean_a, mean_b = (0.01 * 255) ** 2, (0.03 * 255) ** 2, local(a), local(b)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    index = (
        (2 * product + c1)
        * (2 * (local(a * b) - product) + c2)
        / ((squares + c1) * (local(a * a + b * b) - squares + c2))
    )
    return tf.reduce_mean(index, axis=[1, 2])


def core_of(values: tf.Tensor, batch: Batch, trimmed: int = 0, more: int = 0) -> tf.Tensor:
    """Cuts a tile to the part that counts, and `more` below and to the right. Its edges have been `trimmed`."""
    if "core" not in batch:
        return values
    top, left, bottom, right = tf.unstack(tf.maximum(batch["core"][0] - trimmed, 0))
    return values[:, top : bottom + more, left : right + more]


class Upscaling(Task):
    """`low` [h, w, 3] of any size to `high` [scale·h, scale·w, 3], each in its range, trained on the absolute error."""

    data = SuperResolution
    objective = "psnr"

    @functools.cached_property
    def spec(self) -> Spec:
        module, shape = self.module, (None, None, 3)
        return Spec.of(module, shape, shape, scale=module.scale, output_range=module.high_range)

    def loss(self, batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
        errors = tf.abs(outputs - batch["high"])
        return tf.reduce_mean(core_of(errors, batch), axis=[1, 2, 3])

    def score(self, batch: Batch, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        scale, high_range = self.module.scale, self.module.high_range
        bicubic = levels(enlarge_bicubic(levels(batch["low"], self.module.input_bounds), scale), (0, 255))
        images = (levels(batch["high"], high_range), levels(outputs, high_range), bicubic)
        truth, ours, plain = (luma(image, batch["grey"])[:, scale:-scale, scale:-scale] for image in images)
        scores = {}
        for prefix, image in (("", ours), ("bicubic_", plain)):
            scores[f"{prefix}psnr"] = psnr(*(core_of(one, batch, scale) for one in (image, truth)))
            scores[f"{prefix}ssim"] = ssim(*(core_of(one, batch, scale, SSIM_WINDOW - 1) for one in (image, truth)))
        return scores

    @functools.cached_property
    def _tiles(self) -> Tiles:
        module = self.module
        return Tiles(module.data, module.scale, module.tile_above, module.tile_margin)

    def _is_tiled(self, split: str) -> bool:
        return bool(self.module.tile_above) and self._tiles.count(split) > len(self.module.split(split))

    def batcher(self, split: str) -> Batcher:
        if not self._is_tiled(split):
            return super().batcher(split)
        log.info("Images of %s above data.tile_above=%d pixels are scored in tiles.", split, self.module.tile_above)
        return Batcher(self.module, self._tiles)

    def joined(self, split: str, rows: Rows) -> Rows:
        """Weighs each tile by the pixels, or SSIM's windows, that it scored. PSNR is averaged as an error."""
        if not self._is_tiled(split):
            return rows
        tiles, scale = self._tiles.of(split), self.module.scale
        index, images = np.unique(rows["index"], return_inverse=True)
        joined = {"index": index}
        for name, values in ((name, values) for name, values in rows.items() if name != "index"):
            is_psnr, is_ssim = name.endswith("psnr"), name.endswith("ssim")
            trim = scale * (is_psnr or is_ssim)
            ends = np.minimum(tiles["core"][:, 2:], tiles["size"] - trim - (SSIM_WINDOW - 1) * is_ssim)
            weights = (ends - tiles["core"][:, :2].clip(trim)).prod(axis=1)
            weights = (weights / np.bincount(images, weights)[images]).reshape(-1, *[1] * (values.ndim - 1))
            means = np.zeros((len(index), *values.shape[1:]))
            np.add.at(means, images, weights * (10 ** (-values / 10) if is_psnr else values))
            joined[name] = -10 * np.log10(means) if is_psnr else means
        return joined

    def draw(self, example: Batch, output: np.ndarray) -> np.ndarray:
        made = pictures.enlarged(pictures.to_pixels(output, self.module.high_range), 192)
        return pictures.named(pictures.Panels.of(self.module.draw(example)).parts | {"prediction": made})

    def shown(self, batch: Batch) -> Batch:
        """The centre, since a whole photo on a card would show no difference."""
        scale, sides = self.module.scale, np.array(batch["low"].shape[1:3])
        size = np.minimum(sides, self.module.crop // scale)
        (top, left), (bottom, right) = (sides - size) // 2, (sides - size) // 2 + size
        high = batch["high"][:, top * scale : bottom * scale, left * scale : right * scale]
        return batch | {"low": batch["low"][:, top:bottom, left:right].copy(), "high": high.copy()}
