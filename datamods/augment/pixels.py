"""Ops that spoil the model's input and leave the labels alone: blur, noise, JPEG and erasing."""

import math
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import AfterValidator

from datamods.augment.kernels.noise import paint_noisy, with_noise
from datamods.augment.kernels.writing import Target, Windows
from datamods.augment.ops import Frame, PixelOp, grey_or_rgb
from datamods.draws import Draws
from datamods.settings import Interval, NonNegative, PositiveInterval, Share, ShareInterval

_LEAST_TAP = 5e-4  # A blur's taps below this are dropped: each is worth an eighth of a level at most.


def within(low: float, high: float) -> AfterValidator:
    def check(interval: tuple[float, float]) -> tuple[float, float]:
        if interval[0] < low or interval[1] > high:
            raise ValueError(f"values should lie between {low} and {high}")
        return interval

    return AfterValidator(check)


class Noise(PixelOp):
    """Adds Gaussian noise."""

    stacked = True
    std: NonNegative | Interval = 0.05
    """standard deviation, or a range of it, in the units of the value range"""
    clip: bool = True
    """keep pixels within their range"""
    grey: Share = 0.0
    """chance that all channels get the same noise"""

    def objection(self, frame: Frame) -> str | None:
        return "grey noise needs pictures" if self.grey and not frame.size else None

    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        """Returns [B, 4]: two keys, the deviation and whether it is grey."""
        keys, bounds = draws.bits((2,)).astype(np.uint32), np.broadcast_to(self.std, 2)
        return np.column_stack([keys, draws.uniform(*bounds), draws.chance(self.grey)])

    def _noise(self, drawn: np.ndarray, frame: Frame) -> tuple[np.ndarray, np.ndarray, tuple[float, float]]:
        stds = drawn[:, 2] * 255 / (frame.value_range[1] - frame.value_range[0])
        return drawn[:, :2].astype(np.uint32), stds, (0, 255) if self.clip and frame.size else (-np.inf, np.inf)

    def apply(self, values: np.ndarray, drawn: Any, frame: Frame) -> np.ndarray:
        keys, stds, bounds = self._noise(drawn, frame)
        for row in drawn[:, 3].nonzero()[0].tolist():
            plane = np.zeros((1, *values.shape[1:-1], 1), np.float32)
            noise = with_noise(plane, keys[row : row + 1], stds[row : row + 1], (-np.inf, np.inf))[0]
            values[row] += noise.repeat(values.shape[-1], axis=-1)
            stds[row] = 0
        return with_noise(values, keys, stds, bounds)

    def paint(self, values: np.ndarray, drawn: np.ndarray, frame: Frame, target: Target) -> None:
        """Does what `apply` does without `grey`, from [n, T, H, W, C] straight into the batch."""
        paint_noisy(Windows.of(values), target, *self._noise(drawn, frame))


class Erase(PixelOp):
    """Covers a random rectangle. Labels under it stay, as for a hidden object."""

    stacked = True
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

    def apply(self, values: np.ndarray, drawn: Any, frame: Frame) -> np.ndarray:
        for example, (x0, y0, x1, y1) in zip(values, drawn.tolist()):
            example[..., y0:y1, x0:x1, :] = 255 * self.value
        return values


class Blur(PixelOp):
    """Blurs with a Gaussian; for super-resolution, before the reduction."""

    optical, dtype = True, None
    sigma: Annotated[Interval, within(0, 10)] = (0.2, 2.0)
    """range of its standard deviation, in pixels"""

    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        radius = math.ceil(3 * self.sigma[1])
        sigma = np.maximum(draws.uniform(*self.sigma, (1,)), 1e-3)
        weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
        weights[weights < _LEAST_TAP * weights.sum(axis=1, keepdims=True)] = 0
        return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)

    def apply(self, values: np.ndarray, drawn: Any, frame: Frame) -> np.ndarray:
        if len(taps := drawn[drawn > 0]) > 1:
            cv2.sepFilter2D(values, -1, taps, taps, values, borderType=cv2.BORDER_REFLECT)
        return values


class Jpeg(PixelOp):
    """Encodes as a baseline JPEG with 4:2:0 chroma, and decodes it."""

    dtype = np.uint8
    quality: Annotated[Interval, within(1, 100)] = (30.0, 95.0)
    """range of libjpeg's quality"""

    def objection(self, frame: Frame) -> str | None:
        return super().objection(frame) or grey_or_rgb(frame)

    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        return draws.integers(round(self.quality[0]), round(self.quality[1]))

    def apply(self, values: np.ndarray, drawn: Any, frame: Frame) -> np.ndarray:
        colour = values.shape[-1] == 3
        bgr = cv2.cvtColor(values, cv2.COLOR_RGB2BGR) if colour else values
        _, data = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, int(drawn)])
        return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR_RGB if colour else cv2.IMREAD_GRAYSCALE))
