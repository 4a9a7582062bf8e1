"""Colour ops. Each gives a matrix; their product recolours the picture in one pass and is clipped once."""

import numpy as np
import pydantic

from datamods.augment.ops import ColourOp, Frame
from datamods.draws import Draws
from datamods.settings import Interval, Share

LUMA = np.array([0.299, 0.587, 0.114])
_YIQ = np.array([LUMA, [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_GREY = np.tile(LUMA, (3, 1))
_QUARTER_TURN = np.linalg.inv(_YIQ) @ np.array([[0, 0, 0], [0, 0, 1], [0, -1, 0]]) @ _YIQ


def colour_matrix(linear: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
    """Returns [B, 4, 4] from [B, 3, 3] and an offset [B] that is added to every channel."""
    matrix = np.zeros((len(linear), 4, 4))
    matrix[:, :3, :3], matrix[:, :3, 3], matrix[:, 3, 3] = linear, np.reshape(offset, (-1, 1)), 1
    return matrix


class Brightness(ColourOp):
    """Adds one amount to every channel."""

    delta: Share = 0.2
    """largest change either way, as a share of the value range"""

    def matrix(self, draws: Draws) -> np.ndarray:
        return colour_matrix(np.broadcast_to(np.eye(3), (len(draws), 3, 3)), draws.uniform(-self.delta, self.delta))


class Contrast(ColourOp):
    """Scales the distance from mid-grey."""

    factor: Interval = (0.8, 1.2)
    """range of the factor; 1 changes nothing"""

    def matrix(self, draws: Draws) -> np.ndarray:
        factor = draws.uniform(*self.factor)
        return colour_matrix(factor[:, None, None] * np.eye(3), (1 - factor) / 2)


class _ChromaOp(ColourOp):
    def objection(self, frame: Frame) -> str | None:
        return super().objection(frame) or (None if frame.channels == 3 else "the pictures have no colour")


class Hue(_ChromaOp):
    """Turns colours about the grey axis of YIQ."""

    delta: float = pydantic.Field(default=0.05, ge=0, le=0.5)
    """largest turn either way, as a share of the colour wheel"""

    def matrix(self, draws: Draws) -> np.ndarray:
        angle = 2 * np.pi * draws.uniform(-self.delta, self.delta, (1, 1))
        return colour_matrix(_GREY + np.cos(angle) * (np.eye(3) - _GREY) + np.sin(angle) * _QUARTER_TURN)


class Saturation(_ChromaOp):
    """Scales the distance from each pixel's luma."""

    factor: Interval = (0.7, 1.3)
    """range of the factor; 0 is grey and 1 changes nothing"""

    def matrix(self, draws: Draws) -> np.ndarray:
        return colour_matrix(_GREY + draws.uniform(*self.factor, (1, 1)) * (np.eye(3) - _GREY))
