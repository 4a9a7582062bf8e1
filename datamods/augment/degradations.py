"""The steps of blind super-resolution's degradations that the usual pixel ops lack. They suit any picture."""

import functools
import math
from typing import Annotated, Any, Literal

import cv2
import numpy as np
import pydantic

from datamods.augment.kernels.noise import poisson_noise
from datamods.augment.kernels.values import rounded
from datamods.augment.ops import Frame, PixelOp, grey_or_rgb
from datamods.augment.pixels import within
from datamods.draws import Draws
from datamods.settings import Interval, NonNegative, PositiveInterval, SettingError, Share

_LEAST_EDGE = 1e-4  # A kernel's outer rows and columns are dropped while they weigh less than this together.
_METHODS = (cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC)


def _pick(draws: Draws, weights: tuple[float, ...]) -> np.ndarray:
    return np.searchsorted(np.cumsum(weights) / sum(weights), draws.uniform(), "right").clip(max=len(weights) - 1)


def _either_side_of_one(draws: Draws, bounds: tuple[float, float]) -> np.ndarray:
    middle, below = np.clip(1, *bounds), draws.chance(0.5)
    return draws.uniform(np.where(below, bounds[0], middle), np.where(below, middle, bounds[1]))


def _some_weight(weights: tuple[float, ...]) -> tuple[float, ...]:
    if not sum(weights):
        raise ValueError("at least one should be above 0")
    return weights


@functools.lru_cache(64)
def _grid(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns y and x, the distinct distances from the centre, and each cell's place among those."""
    y, x = np.indices((side, side)) - side // 2
    return y, x, *np.unique(np.hypot(x, y), return_inverse=True)


def _sinc(side: int, cutoff: float) -> np.ndarray:
    """J₁(ωr) / ωr, by the midpoint rule on Poisson's integral, which is exact to rounding with this many points."""
    angles = (np.arange(2 * side + 16) + 0.5) * np.pi / (2 * side + 16)
    radii, places = _grid(side)[2:]
    return (np.cos(np.outer(cutoff * radii, np.cos(angles))) * np.sin(angles) ** 2).sum(axis=1)[places]


class KernelBlur(PixelOp):
    """Blurs with a kernel from one of Real-ESRGAN's families, or rings with a sinc."""

    optical = True
    side: Annotated[tuple[int, int], within(1, 99)] = (7, 21)
    """range of the kernel's side, which is odd"""
    sigma: Annotated[PositiveInterval, within(0, 50)] = (0.2, 3.0)
    """range of each standard deviation, in pixels"""
    families: Annotated[
        tuple[NonNegative, NonNegative, NonNegative, NonNegative, NonNegative, NonNegative],
        pydantic.AfterValidator(_some_weight),
    ] = (0.45, 0.25, 0.12, 0.03, 0.12, 0.03)
    """odds of Gaussian, generalised Gaussian and plateau, each round and then elongated"""
    generalised_beta: Annotated[PositiveInterval, within(0, 20)] = (0.5, 4.0)
    """range of the exponent, which is as often below 1 as above"""
    plateau_beta: Annotated[PositiveInterval, within(0, 20)] = (1.0, 2.0)
    """the same"""
    sinc: Share = 0.1
    """chance of a sinc in place of those"""
    cutoff: Annotated[PositiveInterval, within(0, 1)] | None = None
    """range of the sinc's cutoff, in units of pi; null is from 1/3, or from 1/5 for sides of 13 or more, to 1"""

    def model_post_init(self, context: object) -> None:
        super().model_post_init(context)
        if self.side[0] > self.side[1] or not self.side[0] % 2 == self.side[1] % 2 == 1:
            raise SettingError("side should be two odd numbers, the lower first.")

    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        """Returns [B, 7]: the side, the family or -1 for a sinc, two sigmas, the angle, beta and the cutoff."""
        side = 2 * draws.integers(self.side[0] // 2, self.side[1] // 2) + 1
        family = np.where(draws.chance(self.sinc), -1, _pick(draws, self.families))
        first, second = draws.uniform(*self.sigma, (2,)).T
        betas = (_either_side_of_one(draws, bounds) for bounds in (self.generalised_beta, self.plateau_beta))
        beta = np.choose((family // 2).clip(0), [1, *betas])
        cutoff = np.pi * draws.uniform(*(self.cutoff or (np.where(side < 13, 1 / 3, 1 / 5), 1)))
        angle = draws.uniform(-np.pi, np.pi)
        return np.column_stack([side, family, first, np.where(family % 2, second, first), angle, beta, cutoff])

    @staticmethod
    def kernel(drawn: np.ndarray) -> np.ndarray:
        side, family, first, second, angle, beta, cutoff = drawn.tolist()
        if family < 0:
            weights = _sinc(int(side), cutoff)
        else:
            (y, x, *_), cos, sin = _grid(int(side)), math.cos(angle), math.sin(angle)
            power = (((cos * x + sin * y) / first) ** 2 + ((cos * y - sin * x) / second) ** 2) ** beta
            weights = 1 / (1 + power) if family >= 4 else np.exp(-0.5 * power)
        return weights / weights.sum()

    def apply(self, values: np.ndarray, drawn: Any, frame: Frame) -> np.ndarray:
        weights = self.kernel(drawn)
        top, left = (int((np.abs(weights).sum(axis).cumsum() > _LEAST_EDGE / 4).argmax()) for axis in (1, 0))
        weights = weights[top : len(weights) - top, left : len(weights) - left]
        weights = (weights / weights.sum()).astype(np.float32)
        if drawn[1] == 0:  # A round Gaussian is the product of its rows and columns.
            return cv2.sepFilter2D(values, -1, weights.sum(axis=0), weights.sum(axis=1))
        return cv2.filter2D(values, -1, weights)


class Resize(PixelOp):
    """Resizes by area, bilinearly or bicubically, the last two without antialiasing."""

    resizes = True
    of: Literal["picture", "input"] = "picture"
    """what the factor multiplies: the picture's size so far, or that of the model's input"""
    factor: Annotated[PositiveInterval, within(0.01, 4)] = (1.0, 1.0)
    """range of the factor"""
    odds: Annotated[tuple[NonNegative, NonNegative, NonNegative], pydantic.AfterValidator(_some_weight)] | None = None
    """of a factor above 1, below 1, and of just 1; null draws evenly from the whole range"""

    @property
    def restores(self) -> bool:
        return self.p == 1 and not self.unless and self.of == "input" and self.factor == (1, 1)

    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        (low, high), middle = self.factor, np.clip(1, *self.factor)
        if self.odds:
            low, high = np.array([[middle, high], [low, middle], [middle, middle]])[_pick(draws, self.odds)].T
        return np.column_stack([draws.uniform(low, high), draws.integers(0, len(_METHODS) - 1)])

    def apply(self, values: np.ndarray, drawn: Any, frame: Frame) -> np.ndarray:
        assert frame.size
        height, width = (
            max(int(side * drawn[0]), 1) for side in (frame.size if self.of == "input" else values.shape[:2])
        )
        return cv2.resize(values, (width, height), interpolation=_METHODS[int(drawn[1])]).reshape(height, width, -1)


class Poisson(PixelOp):
    """Adds shot noise, which grows with the brightness, and clips."""

    scale: Interval = (0.05, 3.0)
    """range of its strength; at 1, white is as many photons as the picture has levels, up to a power of two"""
    grey: Share = 0.0
    """chance that all channels get the same noise, that of the luma"""

    def objection(self, frame: Frame) -> str | None:
        return super().objection(frame) or grey_or_rgb(frame)

    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        return np.column_stack(
            [draws.uniform(*self.scale), draws.chance(self.grey), draws.integers(0, 2**32 - 1, (2,))]
        )

    def apply(self, values: np.ndarray, drawn: Any, frame: Frame) -> np.ndarray:
        grey = drawn[1] and values.shape[2] == 3
        noise = poisson_noise(rounded(cv2.cvtColor(values, cv2.COLOR_RGB2GRAY) if grey else values), drawn[2:])
        noise = cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB) if grey else noise
        return cv2.scaleAdd(noise, drawn[0], values, values).clip(0, 255, values)


class Sharpen(PixelOp):
    """Sharpens by an unsharp mask where there is detail; for super-resolution, the target too."""

    on_target = True
    amount: NonNegative = 0.5
    """how much of the difference from the blurred picture is added"""
    sigma: float = pydantic.Field(default=8.0, gt=0, le=50)
    """of that blur, in pixels; 8 takes 51 taps"""
    threshold: Share = 10 / 255
    """the least difference that counts as detail, as a share of the value range"""

    def apply(self, values: np.ndarray, drawn: Any, frame: Frame) -> np.ndarray:
        taps = cv2.getGaussianKernel(2 * round(3.125 * self.sigma) + 1, self.sigma, cv2.CV_32F)
        residual = values - cv2.sepFilter2D(values, -1, taps, taps).reshape(values.shape)
        detail = (np.abs(residual) > 255 * self.threshold).astype(np.float32)
        change = (values + self.amount * residual).clip(0, 255) - values
        values += change * cv2.sepFilter2D(detail, -1, taps, taps).reshape(values.shape)
        return values
