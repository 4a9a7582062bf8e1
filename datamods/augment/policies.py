"""RandAugment and TrivialAugmentWide, with torchvision's members and magnitudes, and Pillow's arithmetic.

Members that move the picture join the one matrix, so labels follow them. The others then act in the order drawn.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import pydantic

from datamods.augment.geometric import affine
from datamods.augment.ops import Frame, GeometricOp, PixelOp, grey_or_rgb
from datamods.draws import Draws

_TOP = 30  # The highest bin of magnitudes.
_LEVELS = np.arange(256)


def _looked_up(picture: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`table` is [256], or [256, C]."""
    return cv2.LUT(picture, np.ascontiguousarray(np.floor(table + 0.5).clip(0, 255), np.uint8).reshape(256, 1, -1))


def _grey(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) if picture.shape[2] == 3 else picture


def _away_from(plain: np.ndarray, picture: np.ndarray, change: float) -> np.ndarray:
    return cv2.addWeighted(picture, 1 + change, plain, -change, 0)


def _colour(picture: np.ndarray, change: float) -> np.ndarray:
    grey = picture if picture.shape[2] == 1 else cv2.cvtColor(_grey(picture), cv2.COLOR_GRAY2RGB)
    return _away_from(grey, picture, change)


def _contrast(picture: np.ndarray, change: float) -> np.ndarray:
    pivot = int(cv2.mean(_grey(picture))[0] + 0.5)
    return _looked_up(picture, pivot + (1 + change) * (_LEVELS - pivot))


def _sharpness(picture: np.ndarray, change: float) -> np.ndarray:
    smooth = cv2.filter2D(picture, -1, np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13).reshape(picture.shape)
    smooth[[0, -1]], smooth[:, [0, -1]] = picture[[0, -1]], picture[:, [0, -1]]
    return _away_from(smooth, picture, change)


def _by_histogram(table_of: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray, float], np.ndarray]:
    def member(picture: np.ndarray, _: float) -> np.ndarray:
        counts = (cv2.calcHist([picture], [channel], None, [256], [0, 256]) for channel in range(picture.shape[2]))
        return _looked_up(picture, np.column_stack([table_of(one.ravel().astype(int)) for one in counts]))

    return member


def _stretched(counts: np.ndarray) -> np.ndarray:
    low, high = np.flatnonzero(counts)[[0, -1]]
    return (_LEVELS - low) * 255 // (high - low) if high > low else _LEVELS


def _equalised(counts: np.ndarray) -> np.ndarray:
    step = counts[: np.flatnonzero(counts)[-1]].sum() // 255
    return (step // 2 + counts.cumsum() - counts) // step if step else _LEVELS


# Each takes uint8 [H, W, C] and its amount.
RECOLOURINGS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "brightness": lambda picture, change: _looked_up(picture, (1 + change) * _LEVELS),
    "colour": _colour,
    "contrast": _contrast,
    "sharpness": _sharpness,
    "posterize": lambda picture, bits: _looked_up(picture, _LEVELS >> int(8 - bits) << int(8 - bits)),
    "solarize": lambda picture, least: _looked_up(picture, np.where(least <= _LEVELS, 255 - _LEVELS, _LEVELS)),
    "auto_contrast": _by_histogram(_stretched),
    "equalize": _by_histogram(_equalised),
}
# Each takes the amounts [B], the height and the width. Shears hold the top left corner still.
MOVES: dict[str, Callable[[np.ndarray, int, int], np.ndarray]] = {
    "shear_x": lambda slope, height, _: affine(xy=-slope, dx=-slope * height / 2),
    "shear_y": lambda slope, _, width: affine(yx=-slope, dy=-slope * width / 2),
    "translate_x": lambda pixels, *_: affine(dx=pixels),
    "translate_y": lambda pixels, *_: affine(dy=pixels),
    "rotate": lambda degrees, *_: affine(cos := np.cos(a := np.radians(degrees)), np.sin(a), -np.sin(a), cos),
}
MEMBERS = ("identity", *MOVES, *RECOLOURINGS)


class _Policy(GeometricOp, PixelOp):
    dtype, on_target = np.uint8, True

    @abstractmethod
    def bins(self, draws: Draws) -> np.ndarray:
        """Returns [B, N]: the magnitude of each of an example's N members."""

    @abstractmethod
    def strongest(self, size: tuple[int, int]) -> tuple[float, float, float, float, float, int]:
        """Returns the shear, the moves in x and y, the degrees, the change of colour and the bits lost, at bin 30."""

    def members(self, draws: Draws, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Returns [B, N]: each one's place in `MEMBERS`, and its amount."""
        share, (shear, across, down, degrees, change, bits) = self.bins(draws) / _TOP, self.strongest(size)
        kinds = draws.integers(0, len(MEMBERS) - 1, share.shape[1:])
        signed = share * (2 * draws.integers(0, 1, share.shape[1:]) - 1)
        amounts = dict.fromkeys(MEMBERS, signed * change) | {
            "shear_x": signed * shear,
            "shear_y": signed * shear,
            "translate_x": np.trunc(signed * across),
            "translate_y": np.trunc(signed * down),
            "rotate": signed * degrees,
            "posterize": 8 - np.rint(share * bits),
            "solarize": np.round(255 * (1 - share), 9),
        }
        return kinds, np.choose(kinds, list(amounts.values()))

    def objection(self, frame: Frame) -> str | None:
        return super().objection(frame) or grey_or_rgb(frame)

    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        product = np.tile(np.eye(3), (len(draws), 1, 1))
        for kinds, amounts in zip(*(part.T for part in self.members(draws, size))):
            for name, move in MOVES.items():
                if (rows := kinds == MEMBERS.index(name)).any():
                    product[rows] = move(amounts[rows], *size) @ product[rows]
        return product

    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        assert frame.size
        return np.dstack(self.members(draws, frame.size))

    def apply(self, values: np.ndarray, drawn: Any, frame: Frame) -> np.ndarray:
        for kind, amount in drawn.tolist():
            if recolour := RECOLOURINGS.get(MEMBERS[int(kind)]):
                values = recolour(values, amount).reshape(values.shape)
        return values


class RandAugment(_Policy):
    """Applies some of 14 moves and changes of colour, all at one magnitude."""

    count: int = pydantic.Field(default=2, ge=1, le=32)
    """how many, drawn with replacement"""
    magnitude: int = pydantic.Field(default=9, ge=0, le=_TOP)
    """from 0 to 30, as in torchvision; timm's 0 to 10 is another scale"""

    def bins(self, draws: Draws) -> np.ndarray:
        return np.full((len(draws), self.count), self.magnitude)

    def strongest(self, size: tuple[int, int]) -> tuple[float, float, float, float, float, int]:
        return 0.3, size[1] * 150 / 331, size[0] * 150 / 331, 30, 0.9, 4


class TrivialAugment(_Policy):
    """TrivialAugmentWide: one of RandAugment's members, at a random magnitude of a wider range."""

    def bins(self, draws: Draws) -> np.ndarray:
        return draws.integers(0, _TOP, (1,))

    def strongest(self, size: tuple[int, int]) -> tuple[float, float, float, float, float, int]:
        return 0.99, 32, 32, 135, 0.99, 6
