"""What an op is. Ops draw small parameters, and shared code applies them to the pixels and the labels."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from datamods.draws import Draws
from datamods.errors import ConfigError
from datamods.settings import Settings, Share


@dataclasses.dataclass(frozen=True, kw_only=True)
class Frame:
    """What an op may know of the model's input."""

    size: tuple[int, int] | None  # Height and width; None for a vector.
    channels: int = 3
    value_range: tuple[float, float] = (0.0, 255.0)  # What 0 and 255 become in a finished batch.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stored:
    """What an op may know of some examples as they are stored, in the pixels of their pictures."""

    size: tuple[int, int]  # The frame's height and width.
    sides: np.ndarray  # [B, 2], each picture's width and height.
    boxes: np.ndarray  # [B, 4], the (x0, y0, x1, y1) that the frame shows so far.
    fields: Mapping[str, Any]


def grey_or_rgb(frame: Frame) -> str | None:
    return None if frame.channels in (1, 3) else f"it needs 1 or 3 channels, and the pictures have {frame.channels}"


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
    """A promise that keeps more labels true: only mirrors ("x", "y"), "transpose" or whole-pixel "shift"."""

    @abstractmethod
    def matrix(self, draws: Draws, size: tuple[int, int]) -> np.ndarray:
        """Returns [B, 3, 3], usually from `affine`: maps (x, y) pixel offsets from the centre, y down."""

    def reframe(self, draws: Draws, stored: Stored) -> np.ndarray | None:
        """May return [B, 4]: another part of each stored picture for the frame to show, before any `matrix`."""
        return None


class ColourOp(Op):
    """Changes every pixel by one affine map of its colour."""

    def objection(self, frame: Frame) -> str | None:
        return super().objection(frame) or grey_or_rgb(frame)

    @abstractmethod
    def matrix(self, draws: Draws) -> np.ndarray:
        """Returns [B, 4, 4]: maps (r, g, b, 1), with the value range taken as 0 to 1."""


class PixelOp(Op):
    """Changes the model's input and no label, with any NumPy or OpenCV code. Several threads call it at once."""

    dtype: ClassVar[type | None] = np.float32
    """Of the pictures that `apply` gets, which are 0 to 255: `np.float32`, `np.uint8`, or None for either."""
    stacked: ClassVar[bool] = False
    """Whether `apply` takes several examples, [B, (T,) H, W, C], with a row of `drawn` for each."""
    optical: ClassVar[bool] = False
    """Whether it acts before super-resolution's reduction, as a lens does, if only such ops are written before it."""
    on_target: ClassVar[bool] = False
    """Whether it changes super-resolution's target, and through that the input. Such ops act before the others."""
    resizes: ClassVar[bool] = False
    """Whether `apply` may return another height and width. Such ops replace super-resolution's reduction."""

    unless: str | None = None
    """the name of an earlier pixel op: this one applies only where that did not"""

    @property
    def restores(self) -> bool:
        """Whether an op that `resizes` always ends at the size of the model's input."""
        return False

    def model_post_init(self, _: object) -> None:
        if self.dtype is not None and np.dtype(self.dtype) not in (np.uint8, np.float32):
            raise ConfigError(f"{type(self).__name__}.dtype should be np.float32, np.uint8 or None.")

    def draw(self, draws: Draws, frame: Frame) -> np.ndarray:
        """Returns the parameters of each example, [B, ...]. By default, a seed."""
        return draws.integers(0, 2**32 - 1)

    @abstractmethod
    def apply(self, values: np.ndarray, drawn: Any, frame: Frame) -> np.ndarray:
        """Returns one RGB picture [H, W, C] changed, in place or not. A clip's frames come with the same `drawn`."""


class MixingOp(Op):
    """Blends an example and its label with a partner's."""

    @abstractmethod
    def draw(self, draws: Draws, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        """Returns the partner's weight [B], and the box [B, 4] (x0, y0, x1, y1) in which it applies."""
