"""Geometric ops. Each gives a matrix; their product resamples the picture once."""

from typing import Annotated

import numpy as np
import pydantic
from numpy.typing import ArrayLike
from pydantic import AfterValidator

from datamods.augment.ops import GeometricOp
from datamods.draws import Draws, Spread
from datamods.settings import Fraction, PositiveInterval, SettingError, Share, Whole


def affine(
    xx: ArrayLike = 1, xy: ArrayLike = 0, yx: ArrayLike = 0, yy: ArrayLike = 1, dx: ArrayLike = 0, dy: ArrayLike = 0
) -> np.ndarray:
    """Returns [B, 3, 3] for x' = xx·x + xy·y + dx and y' = yx·x + yy·y + dy. Arguments are numbers or [B]."""
    entries = (xx, xy, dx, yx, yy, dy, 0, 0, 1)
    matrix = np.empty((max(np.size(entry) for entry in entries), 9))
    for place, entry in enumerate(entries):
        matrix[:, place] = entry
    return matrix.reshape(-1, 3, 3)


def fitting(
    left: np.ndarray, top: np.ndarray, width: np.ndarray, height: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    """Makes a region, given in shares of the frame, fill the frame."""
    dx, dy = (0.5 - left - width / 2) * size[1] / width, (0.5 - top - height / 2) * size[0] / height
    return affine(xx=1 / width, yy=1 / height, dx=dx, dy=dy)


def not_tiny(interval: tuple[float, float]) -> tuple[float, float]:
    if interval[0] < 0.001:
        raise ValueError("the lower bound should be at least 0.001")
    return interval


class Flip(GeometricOp):
    """Mirrors left to right. Left and right joints swap."""

    moves = frozenset({"x"})
    p: Share = 0.5

    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        return affine(xx=-1)


class FlipIfPaired(Flip):
    """Mirrors left to right, and swaps left and right joints."""

    p: Share | None = None  # type: ignore[assignment]
    """chance of applying it; null is 0.5 if every joint is known to be central or paired, and else 0"""


class FlipVertical(GeometricOp):
    """Mirrors top to bottom. Left and right joints swap."""

    moves = frozenset({"y"})
    p: Share = 0.5

    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        return affine(yy=-1)


class Rot90(GeometricOp):
    """Turns by 1, 2 or 3 quarter turns, so p=0.75 makes all four ways up equally likely."""

    moves = frozenset({"x", "y", "transpose"})
    p: Share = 0.75

    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        turns = draws.integers(1, 3)
        cos, sin = np.array([1, 0, -1, 0])[turns], np.array([0, 1, 0, -1])[turns]
        nudge = abs(sin) * (sum(size) % 2) / 2  # Keeps pixels on the grid when one side is odd and the other even.
        return affine(cos, -sin, sin, cos, nudge, nudge)


class _Symmetric(GeometricOp):
    spread: Spread = "uniform"
    """of its draws: uniform, or normal and then clipped or truncated at the largest"""
    sigmas: float = pydantic.Field(default=1.0, ge=0.1, le=6)
    """standard deviations of that normal in the largest"""

    def model_post_init(self, _: object) -> None:
        if self.spread == "uniform" and self.sigmas != 1:
            raise SettingError("sigmas does nothing with spread=uniform. Set spread to clipped or truncated.")


class Rotate(_Symmetric):
    """Turns about the centre."""

    degrees: float = pydantic.Field(default=15.0, ge=0, le=180)
    """largest angle, either way"""

    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        angle = np.radians(draws.symmetric(self.degrees, self.spread, self.sigmas))
        return affine(np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle))


class Zoom(GeometricOp):
    """Scales about the centre."""

    scale: Annotated[PositiveInterval, AfterValidator(not_tiny)] = (0.8, 1.25)
    """range of the factor: below 1 zooms out, above 1 zooms in"""

    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        factor = draws.log_uniform(*self.scale)
        return affine(xx=factor, yy=factor)


class Widen(_Symmetric):
    """Widens or narrows the view about the centre, as pose's recipes scale a person's box."""

    fraction: Fraction = 0.35
    """largest change of the view's sides, either way"""

    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        factor = 1 / (1 + draws.symmetric(self.fraction, self.spread, self.sigmas))
        return affine(xx=factor, yy=factor)


class Shift(_Symmetric):
    """Moves by whole pixels."""

    moves = frozenset({"shift"})
    fraction: Share = 0.1
    """farthest move, as a share of the width and of the height"""

    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        if self.spread != "uniform":
            dy, dx = (np.rint(draws.symmetric(self.fraction * side, self.spread, self.sigmas)) for side in size)
            return affine(dx=dx, dy=dy)
        across, down = round(self.fraction * size[1]), round(self.fraction * size[0])
        return affine(dx=draws.integers(-across, across), dy=draws.integers(-down, down))


class Jitter(GeometricOp):
    """Pads each side with the border (a reflection, except for pose) and crops back at random."""

    moves = frozenset({"shift"})
    pixels: Whole = pydantic.Field(default=4, le=8192)
    """padding on each side"""

    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        dx, dy = draws.integers(-self.pixels, self.pixels, (2,)).T
        return affine(dx=dx, dy=dy)


class CropOrPad(GeometricOp):
    """Crops or pads each edge by an offset of its own, and fits the result to the frame."""

    fraction: float = pydantic.Field(default=0.1, ge=0, lt=0.5)
    """largest offset of an edge, as a share of the width or height"""

    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        left, top, right, bottom = draws.uniform(-self.fraction, self.fraction, (4,)).T
        return fitting(left, top, 1 - left - right, 1 - top - bottom, size)
