"""Ops that choose the frame anew from the whole stored picture, before any other moves it."""

import itertools
from typing import Annotated

import numpy as np
import pydantic
from pydantic import AfterValidator

from datamods.augment.geometric import affine, fitting, not_tiny
from datamods.augment.ops import Frame, GeometricOp, Stored
from datamods.draws import Draws
from datamods.settings import Count, Positive, PositiveInterval, Share, ShareInterval, Whole

_ATTEMPTS = 10
_MOST_ZOOM = 16  # A half body whose joints lie closer than this is left whole.

FIVE_PLACES = np.array([[0, 0], [4, 0], [0, 4], [4, 4], [2, 2]])


def framing(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Returns [B, 3, 3], from a picture to a frame that each box (x0, y0, x1, y1) fills. x1 < x0 mirrors it."""
    scale = size[::-1] / (boxes[:, 2:] - boxes[:, :2])
    dx, dy = (-boxes[:, :2] * scale).T
    return affine(xx=scale[:, 0], yy=scale[:, 1], dx=dx, dy=dy)


def five_places(slack: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Returns the corner (x, y) of crops at the four corners and the centre, in TSN's steps of a quarter."""
    return slack // 4 * FIVE_PLACES[places]


class _Framing(GeometricOp):
    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        return affine()


class ResizedCrop(GeometricOp):
    """Enlarges a random part of the frame, or of the whole picture, to fill the frame."""

    area: Annotated[ShareInterval, AfterValidator(not_tiny)] = (0.5, 1.0)
    """range of the part's share of the area"""
    ratio: PositiveInterval = (0.75, 1.33)
    """range of its width to height, relative to the frame's"""
    whole: bool = False
    """true draws from the whole stored picture, as torchvision does"""

    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        if self.whole:
            return affine()
        area = draws.uniform(*self.area)
        ratio = np.clip(draws.log_uniform(*self.ratio), area, 1 / area)  # Any wider or taller would not fit.
        width, height = np.sqrt(area * ratio), np.sqrt(area / ratio)
        return fitting(draws.uniform(0, 1 - width), draws.uniform(0, 1 - height), width, height, size)

    def reframe(self, draws: Draws, stored: Stored) -> np.ndarray | None:
        """Takes the first of ten attempts that fits, or else the largest central part of an allowed shape."""
        if not self.whole:
            return None
        sides, ratios = stored.sides, np.multiply(self.ratio, stored.size[1] / stored.size[0])
        area = sides.prod(axis=1, keepdims=True) * draws.uniform(*self.area, (_ATTEMPTS,))
        ratio = np.exp(draws.uniform(np.log(ratios[0]), np.log(ratios[1]), (_ATTEMPTS,)))
        tried = np.rint(np.sqrt(np.dstack([area * ratio, area / ratio])))
        fit = ((tried > 0) & (tried <= sides[:, None])).all(axis=2)
        found, first = fit.any(axis=1, keepdims=True), tried[np.arange(len(fit)), fit.argmax(axis=1)]
        largest = np.minimum(sides, np.rint(sides[:, ::-1] * [ratios[1], 1 / ratios[0]])).clip(1)
        chosen = np.where(found, first, largest)
        corner = np.where(found, draws.integers(0, sides - chosen, (2,)), (sides - chosen) // 2)
        return np.hstack([corner, corner + chosen])


class MultiScaleCrop(_Framing):
    """TSN's crop: a part at a corner or the centre of the whole picture, resized to the frame."""

    scales: list[Annotated[float, pydantic.Field(ge=0.001, le=1)]] = pydantic.Field(
        default=[1.0, 0.875, 0.75, 0.66], min_length=1
    )
    """shares of the short side; width and height take the same one, or neighbours"""

    def reframe(self, draws: Draws, stored: Stored) -> np.ndarray:
        pairs = np.array([(a, b) for a, b in itertools.product(range(len(self.scales)), repeat=2) if abs(a - b) < 2])
        shares = np.array(self.scales)[pairs[draws.integers(0, len(pairs) - 1)]]
        chosen = (stored.sides.min(axis=1, keepdims=True) * shares).astype(int).clip(1)
        snaps = (np.abs(chosen - stored.size[::-1]) < 3) & (stored.sides >= stored.size[::-1])
        chosen = np.where(snaps, stored.size[::-1], chosen)
        corner = five_places(stored.sides - chosen, draws.integers(0, 4))
        return np.hstack([corner, corner + chosen])


class SideJitter(_Framing):
    """Resizes the whole picture to a random short side, and crops the frame from it at random."""

    short_side: PositiveInterval = (256.0, 320.0)
    """range, in pixels of the frame"""

    def objection(self, frame: Frame) -> str | None:
        small = frame.size and self.short_side[0] < min(frame.size)
        return super().objection(frame) or ("its short_side is less than the frame's" if small else None)

    def reframe(self, draws: Draws, stored: Stored) -> np.ndarray:
        short = np.rint(draws.uniform(*self.short_side, (1,)))
        resized = np.maximum(stored.sides * short // stored.sides.min(axis=1, keepdims=True), stored.size[::-1])
        corner = draws.integers(0, resized - stored.size[::-1], (2,))
        return np.hstack([corner, corner + stored.size[::-1]]) * np.tile(stored.sides / resized, 2)


class HalfBody(_Framing):
    """Frames the labelled joints of the upper or the lower body alone."""

    p: Share = 0.3
    least: Count = 9
    """labelled joints that a person must have"""
    upper_chance: Share = 0.7
    """of the upper half, if both will do: that takes 2 joints, and the lower 3"""
    padding: Positive = 1.5
    """the frame is the joints' extent, widened to the frame's shape, times this"""
    lower: list[Whole] | None = None
    """the lower half's joints, from 0; null is those named hip, pelvis, knee, ankle, heel, foot or toe"""

    def reframe(self, draws: Draws, stored: Stored) -> np.ndarray:
        points, labelled = stored.fields["keypoints"], np.asarray(stored.fields["visible"], bool)
        is_lower = np.isin(np.arange(points.shape[1]), self.lower or ())
        has_upper, has_lower = (labelled & ~is_lower).sum(axis=1) >= 2, (labelled & is_lower).sum(axis=1) >= 3
        takes_upper = has_upper & (draws.chance(self.upper_chance) | ~has_lower)
        half = (labelled & (is_lower != takes_upper[:, None]))[..., None]
        centre = np.where(half, points, 0).sum(axis=1) / half.sum(axis=1).clip(1)
        extent = np.where(half, points, -1e9).max(axis=1) - np.where(half, points, 1e9).min(axis=1)
        scale = (extent / stored.size[::-1]).max(axis=1, keepdims=True) * self.padding
        usable = ((labelled.sum(axis=1) >= self.least) & (has_upper | has_lower))[:, None] & (scale > 1 / _MOST_ZOOM)
        reach = scale * stored.size[::-1] / 2
        return np.where(usable, np.hstack([centre - reach, centre + reach]), stored.boxes)
