"""Ops that spoil the model's input and leave the labels alone: blur, noise, JPEG and erasing."""

import functools
import math
from statistics import NormalDist
from typing import Annotated

import numpy as np
import tensorflow as tf
from pydantic import AfterValidator

from datamods.augment.colour import LUMA
from datamods.augment.ops import Frame, PixelOp, inside
from datamods.augment.resample import filter_columns, filter_rows
from datamods.draws import Draws
from datamods.settings import Interval, NonNegative, PositiveInterval, Share, ShareInterval

# The quantisation tables of the JPEG standard, annex K.
_LUMA_STEPS = np.array([
    [16, 11, 10, 16, 24, 40, 51, 61], [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56], [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77], [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101], [72, 92, 95, 98, 112, 100, 103, 99],
])  # fmt: skip
_CHROMA_STEPS = np.pad(
    [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]], (0, 4), constant_values=99
)
_YCC = np.array([LUMA, ([0, 0, 1] - LUMA) / 1.772, ([1, 0, 0] - LUMA) / 1.402])
_DCT = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) * np.sqrt([[1 / 8]] + [[1 / 4]] * 7)


def _within(low: float, high: float) -> AfterValidator:
    def check(interval: tuple[float, float]) -> tuple[float, float]:
        if interval[0] < low or interval[1] > high:
            raise ValueError(f"values should lie between {low} and {high}")
        return interval

    return AfterValidator(check)


@functools.cache
def _quantiles() -> np.ndarray:
    return np.array([NormalDist().inv_cdf((step + 0.5) / 2**16) for step in range(2**16)], np.float32)


def standard_normal(keys: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """Returns float32 [B, *shape] from uint32 `keys` [B, 2]: a hash picks one of 65,536 quantiles, out to 4.3 sigma.

    On a CPU that is four times as fast as `erfinv`, and far faster still than TensorFlow's own generator.
    """
    bits = tf.cast(tf.range(shape.num_elements()), tf.uint32) * 0x9E3779B1 + keys[:, :1]
    bits = (bits ^ tf.bitwise.right_shift(bits, 16) ^ keys[:, 1:]) * 0x7FEB352D
    bits = (bits ^ tf.bitwise.right_shift(bits, 15)) * 0x846CA68B
    return tf.reshape(tf.gather(_quantiles(), tf.bitcast(tf.bitwise.right_shift(bits, 16), tf.int32)), [-1, *shape])


class Noise(PixelOp):
    """Adds Gaussian noise."""

    std: NonNegative = 0.05
    """standard deviation, in the units of the model's input"""
    clip: bool = True
    """keep pixels within their range"""

    def objection(self, frame: Frame) -> str | None:
        return None

    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        return draws.bits((2,)).astype(np.uint32)

    def apply(self, values: tf.Tensor, drawn: tf.Tensor, frame: Frame) -> tf.Tensor:
        values += standard_normal(drawn, values.shape[1:]) * (self.std * 255 / float(np.ptp(frame.value_range)))
        return tf.clip_by_value(values, 0.0, 255.0) if self.clip and frame.size else values


class Erase(PixelOp):
    """Covers a random rectangle. Labels under it stay, as for a hidden object."""

    p: Share = 0.5
    area: ShareInterval = (0.02, 0.2)
    """range of its share of the area"""
    ratio: PositiveInterval = (0.3, 3.3)
    """range of its width to height"""
    value: Share = 0.5
    """its grey level, from 0 for black to 1 for white"""

    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        assert frame.size
        area, ratio = draws.uniform(*self.area) * math.prod(frame.size), draws.log_uniform(*self.ratio)
        sides = np.clip(np.rint(np.sqrt([area * ratio, area / ratio]).T), 1, frame.size[::-1]).astype(int)
        corner = draws.integers(0, frame.size[::-1] - sides, (2,))
        return np.hstack([corner, corner + sides]).astype(np.int32)

    def apply(self, values: tf.Tensor, drawn: tf.Tensor, frame: Frame) -> tf.Tensor:
        return tf.where(inside(drawn, values), 255.0 * self.value, values)


class Blur(PixelOp):
    """Blurs with a Gaussian; for super-resolution, before the reduction."""

    optical = True
    sigma: Annotated[Interval, _within(0, 10)] = (0.2, 2.0)
    """range of its standard deviation, in pixels"""

    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        radius = math.ceil(3 * self.sigma[1])
        sigma = np.maximum(draws.uniform(*self.sigma, (1,)), 1e-3)
        weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
        return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)

    def apply(self, values: tf.Tensor, drawn: tf.Tensor, frame: Frame) -> tf.Tensor:
        weights = tf.unstack(drawn, axis=1)
        return filter_columns(filter_rows(values, weights), weights)


class Jpeg(PixelOp):
    """Loses what baseline JPEG loses, without chroma subsampling."""

    quality: Annotated[Interval, _within(1, 100)] = (30.0, 95.0)
    """range of libjpeg's quality"""

    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        quality = draws.integers(round(self.quality[0]), round(self.quality[1]), (1, 1, 1))
        percent = np.where(quality < 50, 5000 // quality, 200 - 2 * quality)
        tables = np.stack([_LUMA_STEPS, _CHROMA_STEPS, _CHROMA_STEPS][: frame.channels], axis=-1)
        return np.clip((tables * percent + 50) // 100, 1, 255).reshape(len(draws), -1).astype(np.float32)

    def apply(self, values: tf.Tensor, drawn: tf.Tensor, frame: Frame) -> tf.Tensor:
        height, width, channels = values.shape[-3:]
        rows, columns = -(-height // 8), -(-width // 8)
        padded = tf.gather(values, np.minimum(np.arange(8 * rows), height - 1), axis=-3)
        padded = tf.gather(padded, np.minimum(np.arange(8 * columns), width - 1), axis=-2)
        blocks = tf.transpose(tf.reshape(padded, [-1, 8, columns, 8 * channels]), [0, 2, 1, 3])
        blocks = tf.round(tf.clip_by_value(tf.reshape(blocks, [values.shape[0], -1, 64 * channels]), 0.0, 255.0))
        forward = np.kron(np.kron(_DCT, _DCT), _YCC if channels == 3 else [[1]])  # Colour and DCT as one matrix.
        steps = drawn[:, None]
        kept = tf.round((blocks - 128) @ forward.T.astype(np.float32) / steps) * steps
        blocks = kept @ np.linalg.inv(forward).T.astype(np.float32) + 128
        padded = tf.transpose(tf.reshape(blocks, [-1, columns, 8, 8 * channels]), [0, 2, 1, 3])
        padded = tf.reshape(padded, [*values.shape[:-3], 8 * rows, 8 * columns, channels])
        return tf.round(tf.clip_by_value(padded[..., :height, :width, :], 0.0, 255.0))
