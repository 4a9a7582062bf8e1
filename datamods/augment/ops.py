"""What an op is. Ops draw small parameters on the host; shared code applies them to the pixels."""

import dataclasses
from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np
import tensorflow as tf

from datamods.draws import Draws
from datamods.settings import Settings, Share


@dataclasses.dataclass(frozen=True, kw_only=True)
class Frame:
    """What an op may know of the model's input."""

    size: tuple[int, int] | None  # Height and width; None for a vector.
    channels: int = 3
    value_range: tuple[float, float] = (0.0, 255.0)  # What 0 and 255 become in a finished batch.


class Op(Settings):
    """The base of the four kinds of op below."""

    p: Share = 1.0
    """chance of applying it to an example; 0 turns it off"""
    part: Literal["both", "support", "query"] = "both"
    """of an episode: both, support or query"""

    def objection(self, frame: Frame) -> str | None:
        """Returns why the op makes no sense on such data, if it does not."""
        return None if frame.size else "it needs pictures, and this data has none"


class GeometricOp(Op):
    """Moves the picture, and with it every label."""

    moves: ClassVar[frozenset[str]] = frozenset({"any"})
    """A promise that allows exact, cheaper code: only mirrors ("x", "y"), "transpose" or whole-pixel "shift"."""

    @abstractmethod
    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        """Returns [B, 3, 3], usually from `affine`: maps (x, y) pixel offsets from the centre, y down."""


class ColourOp(Op):
    """Changes every pixel by one affine map of its colour."""

    @abstractmethod
    def matrix(self, draws: Draws) -> np.ndarray:
        """Returns [B, 4, 4]: maps (r, g, b, 1), with the value range taken as 0 to 1."""


class PixelOp(Op):
    """Changes the model's input and no label."""

    optical: ClassVar[bool] = False
    """Whether it acts before super-resolution's reduction, as a lens does, and so before the other pixel ops."""

    @abstractmethod
    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        """Returns the parameters of each example, [B, ...]."""

    @abstractmethod
    def apply(self, values: tf.Tensor, drawn: tf.Tensor, frame: Frame) -> tf.Tensor:
        """Changes float32 [B, (T,) H, W, C] in 0 to 255, with TensorFlow ops that XLA can compile."""


class MixingOp(Op):
    """Blends an example and its label with a partner's."""

    @abstractmethod
    def draw(self, draws: Draws, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        """Returns the partner's weight [B], and the box [B, 4] (x0, y0, x1, y1) in which it applies."""


def per_example(values: tf.Tensor, like: tf.Tensor, trailing: int = 0) -> tf.Tensor:
    """Puts axes of size 1 before the last `trailing` axes of `values`, so that it broadcasts against `like`."""
    for _ in range(like.shape.rank - values.shape.rank):
        values = tf.expand_dims(values, -1 - trailing)
    return values


def inside(box: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Returns bool [B, (1,) H, W, 1]: which pixels of `like` lie in each (x0, y0, x1, y1) of `box`."""
    x0, y0, x1, y1 = (per_example(edge, like) for edge in tf.unstack(box, axis=1))
    x, y = tf.range(like.shape[-2])[:, None], tf.range(like.shape[-3])[:, None, None]
    return (x >= x0) & (x < x1) & (y >= y0) & (y < y1)
