"""Where the pictures of one field lie, and the cheapest way from each to its frame."""

import math
from typing import Any

import cv2
import numpy as np

from datamods.augment.kernels.nearest import nearest
from datamods.augment.kernels.paint import Target, Windows, paint, read_only
from datamods.augment.kernels.stretch import stretch
from datamods.augment.kernels.warp import warp
from datamods.buffers import aligned_empty
from datamods.errors import DataError
from datamods.formats.images import resize
from datamods.views import Views

LEAST_SHRINK = 1.02  # Antialiasing a smaller one would move no pixel by more than a few levels.
_MOST_BY_TAPS = 2  # Three taps antialias no larger shrink, so the window is first resized to leave only this.

SAME_COLOURS = np.eye(3, 4, dtype=np.float32)


class Way:
    CUT = 0  # The frame is a window of the picture as it lies, or its mirror image if it is recoloured anyway.
    COPIED = 1  # Each pixel is one of the picture's.
    STRETCHED = 2  # Not turned. Also where there is padding, which no copy tells from picture. Whole pixels stay exact.
    REDUCED = 3  # Resized, and then stretched.
    WARPED = 4
    SHRUNK = 5  # Antialiased, and then warped.


def shrinks(inverses: np.ndarray) -> np.ndarray:
    """Returns [B, 2]: the picture's pixels to one of the output's, along the picture's x and y."""
    return np.hypot(inverses[:, :, 0], inverses[:, :, 1])


class Pictures:
    """One field's pictures [(T,) H, W, C], checked to be alike but for their height and width.

    Attributes:
        sides: [B, 2], each one's width and height.
        starts, strides: Where each frame [B, T] begins in its `values`, and each one's elements to a row.
        timed: Whether they have a time axis. If not, `frames` is 1.
        together: Whether they lie in one array, so that a kernel can take several at a call.
    """

    def __init__(self, name: str, stored: Any, as_numbers: bool) -> None:
        """With `as_numbers`, types that kernels do not compute with become float32, one picture at a time."""
        stored = Views.of(stored) if isinstance(stored, np.ndarray) else stored
        dtypes = {stored.values.dtype} if isinstance(stored, Views) else {picture.dtype for picture in stored}
        if as_numbers and dtypes not in ({np.dtype(np.uint8)}, {np.dtype(np.float32)}):
            stored, dtypes = list(stored), {np.dtype(np.float32)}
        self._stored, self.together, self.dtype = stored, isinstance(stored, Views), dtypes.pop()
        starts = stored.starts if self.together else np.zeros(len(stored), int)
        shapes = stored.shapes if self.together else _shapes(stored)
        rank = shapes.shape[1] + starts.ndim - 1
        shaped = not dtypes and rank in (3, 4) and shapes.min() > 0
        if not shaped or np.ptp(np.delete(shapes, [-3, -2], axis=1), axis=0).any():
            found = sorted({str(tuple(shape)) for shape in shapes.tolist() if shape})[:3] or ["of several ranks"]
            raise DataError(
                f"'{name}' should be [H, W, C] or [T, H, W, C] of one type, alike but for H and W. "
                f"It is {', '.join(found)}. Change what the source gives."
            )
        self.timed, self.sides, self.channels = rank == 4, shapes[:, -2:-4:-1].copy(), int(shapes[0, -1])
        self.strides = self.sides[:, 0] * self.channels
        self.starts = starts.reshape(len(starts), -1)
        if shapes.shape[1] == 4:
            self.starts = self.starts + np.arange(shapes[0, 0]) * (self.strides * self.sides[:, 1])[:, None]
        self.frames = self.starts.shape[1]
        self.request = stored.request if self.together else None
        if self.together:
            self._values = read_only(stored.values)
            ends = self.starts.max(axis=1) + shapes[:, -3:].prod(axis=1, dtype=float)
            if self.starts.min() < 0 or ends.max() > len(self._values):
                raise DataError(f"The cached shapes of '{name}' do not fit its values. Run `datamods cache --all`.")

    def values(self, row: int) -> np.ndarray:
        """Returns the flat array that a picture lies in."""
        return self._values if self.together else read_only(np.asarray(self._stored[row], self.dtype))


def _shapes(pictures: list[np.ndarray]) -> np.ndarray:
    """Returns [B, rank], which has no columns if the ranks differ."""
    alike = len({picture.ndim for picture in pictures}) == 1
    return np.array([picture.shape * alike for picture in pictures], int)


class Placement:
    """Pictures, each with its map to an output of `size` (height, width). Methods take rows that go the same way."""

    def __init__(
        self,
        pictures: Pictures,
        inverses: np.ndarray,
        size: tuple[int, int],
        fill: float | None,
        smooth: bool = True,
        recoloured: np.ndarray | bool = False,
    ) -> None:
        """Finds each picture's way.

        Args:
            inverses: [B, 2, 3], from a place in the output to the place in the picture.
            fill: What lies past a picture's edge; None mirrors it.
            smooth: Whether pixels may be averaged.
            recoloured: Which will change colour.
        """
        self.pictures, self.fill, self.inverses = pictures, fill, np.ascontiguousarray(inverses)
        self.shape = (pictures.frames, *size, pictures.channels)
        linear, sides, half = np.abs(inverses[:, :, :2]), pictures.sides, np.array(size[::-1]) / 2
        centres, reach = inverses @ [*half, 1], linear @ half
        whole = (inverses == np.rint(inverses)).all(axis=(1, 2)) & (linear.sum(axis=2) == 1).all(axis=1)
        inside = ((centres >= reach) & (centres + reach <= sides)).all(axis=1)
        cut = (
            whole & inside & (inverses[:, 1, 1] == 1) & ((inverses[:, 0, 0] == 1) | recoloured) & (linear[:, 0, 0] == 1)
        )
        copied = whole & (inside | (fill is None)) | (not smooth)
        self.ways, self._mirrored = np.where(cut, Way.CUT, Way.COPIED), inverses[:, 0, 0] < 0
        corners, heights = (centres - reach).astype(int), (2 * reach[:, 1]).astype(int)
        if not copied.all():
            factors = shrinks(inverses).clip(1)
            lows, self._extents = _region(centres, reach + np.ceil(factors) + 1, sides, fill is None)
            self._kept = np.ceil(self._extents / (factors / _MOST_BY_TAPS).clip(1) - 1e-6).clip(1).astype(int)
            left = self._kept / self._extents
            self._inner = (self.inverses - lows[..., None] * [0, 0, 1]) * left[..., None]
            missing = np.minimum(factors * left, _MOST_BY_TAPS) ** 2 - 1 - (left < 1)
            shrunk, upright = factors.max(axis=1) >= LEAST_SHRINK, linear[:, 0, 1] + linear[:, 1, 0] == 0
            self._spreads = (missing.clip(0) * shrunk[:, None] / 12).astype(np.float32)
            resampled = np.where(upright, Way.STRETCHED + (left < 1).any(axis=1), Way.WARPED + shrunk)
            self.ways = np.where(copied, self.ways, resampled)
            corners, heights = np.where(copied[:, None], corners, lows), np.where(copied, heights, self._extents[:, 1])
        self._starts = pictures.starts + (corners[:, 1] * pictures.strides + corners[:, 0] * pictures.channels)[:, None]
        if pictures.request:
            pictures.request(self._starts, (np.minimum(heights, sides[:, 1]) * pictures.strides)[:, None])

    def _windows(self, rows: np.ndarray, starts: np.ndarray) -> Windows:
        return Windows(self.pictures.values(rows[0]), starts.take(rows, axis=0), self.pictures.strides.take(rows))

    def copy(self, rows: np.ndarray, out: np.ndarray | None = None, places: np.ndarray | None = None) -> np.ndarray:
        """Writes the nearest pixels to `out[places]`, or to a new [n, T, H, W, C] of the pictures' own type."""
        if out is None or places is None:
            out, places = aligned_empty((len(rows), *self.shape), self.pictures.dtype), np.arange(len(rows))
        windows, sides = self._windows(rows, self.pictures.starts), self.pictures.sides.take(rows, axis=0)
        nearest(windows, out, places, sides, self.inverses.take(rows, axis=0), self.fill)
        return out

    def paint(self, rows: np.ndarray, target: Target, colours: np.ndarray | None, bounded: bool) -> None:
        """Writes float32, as `kernels.paint.paint` does."""
        way = self.ways[rows[0]]
        if way == Way.CUT:
            paint(self._windows(rows, self._starts), target, colours, bounded, self._mirrored.take(rows))
        elif way == Way.COPIED:
            paint(Windows.of(self.copy(rows)), target, colours, bounded)
        else:
            windows = self._windows(rows, self._starts)
            if way in (Way.REDUCED, Way.SHRUNK):
                windows = self._antialiased(rows.tolist(), with_taps=way == Way.SHRUNK)
            colours = SAME_COLOURS[None, None].repeat(len(rows), axis=0) if colours is None else colours
            sides, inverses = self._kept.take(rows, axis=0), self._inner.take(rows, axis=0)
            if way in (Way.STRETCHED, Way.REDUCED):
                stretch(windows, target, colours, bounded, sides, inverses, self.fill, self._spreads.take(rows, axis=0))
            else:
                warp(windows, target, colours, bounded, sides, inverses, self.fill)

    def _antialiased(self, rows: list[int], with_taps: bool) -> Windows:
        """Returns the windows smoothed, so that interpolating them is like a triangle filter as wide as the shrink.

        A triangle of half-width s has the variance s² / 6. Interpolation gives 1 / 6, as does any resizing,
        and three taps give the rest, here or in `stretch`.
        """
        values, (frames, *_, channels) = self.pictures.values(rows[0]), self.shape
        shapes = [(*self._kept[row].tolist()[::-1], channels) for row in rows]
        smoothed, starts, end = aligned_empty((frames * sum(map(math.prod, shapes)),), values.dtype), [], 0
        for row, shape in zip(rows, shapes):
            (width, height), size = self._extents[row].tolist(), values.itemsize
            strides = (int(self.pictures.strides[row]) * size, channels * size, size)
            for start in self._starts[row].tolist():
                window = np.ndarray((height, width, channels), values.dtype, values, start * size, strides)
                starts.append(end)
                out = smoothed[end : (end := end + math.prod(shape))].reshape(shape)
                window = resize(window, (shape[0], shape[1]))
                if with_taps:
                    across, down = (np.array([side, 1 - 2 * side, side]) for side in self._spreads[row])
                    cv2.sepFilter2D(window, -1, across, down, out, borderType=cv2.BORDER_REFLECT)
                else:
                    out[...] = window
        lengths = [width * channels for _, width, _ in shapes]
        return Windows(read_only(smoothed), np.array(starts).reshape(-1, frames), np.array(lengths))


def _region(centres: np.ndarray, reach: np.ndarray, sides: np.ndarray, reflect: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the corner (x, y) and the (width, height) of the part of each picture that its warp reads.

    It shares an edge with the picture wherever the warp goes past that edge, so it can stand for the whole.
    """
    low, high = np.floor(centres - reach).astype(int), np.ceil(centres + reach).astype(int)
    if reflect:
        low, high = np.minimum(low, 2 * sides - high - 2), np.maximum(high, 2 - low)
    low = np.clip(low, 0, sides - 1)
    return np.ascontiguousarray(low), np.ascontiguousarray(np.clip(high, low + 1, sides) - low)
