"""The kinds of field, which decide how each follows the picture."""

import dataclasses
from typing import Literal

import numpy as np

Kind = Literal["image", "mask", "maps", "points", "box", "vector", "label", "fact"]


@dataclasses.dataclass(frozen=True)
class Field:
    """How one field of an example behaves under augmentation. Fields that are not declared pass through.

    Attributes:
        kind: One of
            `image`: uint8 [(T,) H, W, C], interpolated and recoloured; comes out as float32 in 0 to 255.
            `mask`: whole numbers [(T,) H, W, 1], copied from the nearest pixel.
            `maps`: float32 [H, W, J], interpolated, with 0 as padding.
            `points`: [J, 2] as (x, y); the bool field `visible` [J] is cleared for those that leave the frame.
            `box`: [4] as (x0, y0, x1, y1); comes out as centre and size.
            `vector`: float32 of any shape, such as an embedding.
            `label`: a class, which mixing turns into a row of weights.
            `fact`: anything else that is stored, left out when one of `spoiled_by` is on.
        scale: Its pixels to one pixel of the frame.
        moves: False for a picture that shows the frame as it is before geometry.
        fill: A mask's value in padding.
        mirror: The order of the J joints or maps after a mirror.
        spoiled_by: What would make a fact untrue: "mirror" (any geometry), "warp" (geometry that may crop, pad
            or scale) or "colour".
    """

    kind: Kind
    scale: int = 1
    moves: bool = True
    fill: int = 0
    mirror: tuple[int, ...] | None = None
    spoiled_by: Literal["mirror", "warp", "colour"] | None = None


def move_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Maps [B, N, 2] by [B, 3, 3]."""
    return (points[..., None, :] * matrix[:, None, :2, :2]).sum(axis=-1) + matrix[:, None, :2, 2]


def move_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Returns the centre and size [B, 4] of the upright box around the four moved corners of (x0, y0, x1, y1)."""
    corners = move_points(boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]], matrix)
    low, high = corners.min(axis=1), corners.max(axis=1)
    return np.hstack([(low + high) / 2, high - low])


def is_mirror(matrix: np.ndarray) -> np.ndarray:
    return matrix[:, 0, 0] * matrix[:, 1, 1] < matrix[:, 0, 1] * matrix[:, 1, 0]
