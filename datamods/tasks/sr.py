"""Super-resolution, scored by the benchmark protocol: on luma, with `scale` pixels trimmed from each side."""

import functools

import numpy as np
import tensorflow as tf

from datamods.augment.colour import LUMA
from datamods.augment.resample import enlarge_bicubic
from datamods.formats.images import stored_size
from datamods.modules.sr.module import SuperResolution
from datamods.pipeline.feed import Batch
from datamods.pipeline.splits import Split
from datamods.tasks.base import Spec, Task

_WINDOW = 11
_PERFECT = 100.0  # PSNR has no value for an exact match, and a flat image gives one.


def _levels(values: tf.Tensor, bounds: tuple[float, float]) -> tf.Tensor:
    return tf.floor(tf.clip_by_value((values - bounds[0]) * (255 / (bounds[1] - bounds[0])), 0.0, 255.0) + 0.5)


def luma(pixels: tf.Tensor, grey: tf.Tensor) -> tf.Tensor:
    """Returns BT.601's Y [B, H, W], rounded. The values of an image that is stored as grey are Y already."""
    full = tf.reduce_sum(tf.cast(pixels, tf.float64) * LUMA, axis=-1)
    return tf.floor(tf.where(grey[:, None, None], full, 16 + full * (219 / 255)) + 0.5)


def psnr(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.minimum(10 * tf.math.log(255**2 / tf.reduce_mean((a - b) ** 2, axis=[1, 2])) / np.log(10), _PERFECT)


def ssim(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Of [B, H, W], in an 11x11 Gaussian window of sigma 1.5. NaN if the images are smaller than that."""
    weights = np.exp(-0.5 * ((np.arange(_WINDOW) - _WINDOW // 2) / 1.5) ** 2)

    def local(values: tf.Tensor) -> tf.Tensor:
        for _ in range(2):
            taps = (
                values[:, tap : tap - _WINDOW + 1 or None] * weight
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


class Upscaling(Task):
    """`low` [h, w, 3] of any size to `high` [scale·h, scale·w, 3], each in its range, trained on the absolute error."""

    data = SuperResolution
    objective = "psnr"

    @functools.cached_property
    def spec(self) -> Spec:
        return Spec((None, None, 3), (None, None, 3), self.module.scale, self.module.low_range, self.module.high_range)

    def loss(self, batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.abs(outputs - batch["high"]), axis=[1, 2, 3])

    def score(self, batch: Batch, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        scale, high_range = self.module.scale, self.module.high_range
        bicubic = _levels(enlarge_bicubic(_levels(batch["low"], self.module.low_range), scale), (0, 255))
        images = (_levels(batch["high"], high_range), _levels(outputs, high_range), bicubic)
        truth, ours, plain = (luma(image, batch["grey"])[:, scale:-scale, scale:-scale] for image in images)
        return {
            "psnr": psnr(ours, truth),
            "ssim": ssim(ours, truth),
            "bicubic_psnr": psnr(plain, truth),
            "bicubic_ssim": ssim(plain, truth),
        }

    def unscorable(self, split: Split) -> dict[int, str]:
        """SSIM's window must fit in what is left after the cut to a multiple of the scale, and the trim."""
        scale, files = self.module.scale, {index: split.table.source.file_of(index) for index in split.index.tolist()}
        least = -(-(2 * scale + _WINDOW) // scale) * scale
        return {
            index: f"{file} is under {least} pixels, too small to score. Remove it."
            for index, file in files.items()
            if 0 < min(stored_size(file)) < least
        }

    def draw(self, example: Batch, output: np.ndarray) -> np.ndarray:
        return self.module.draw(example, between=output)
