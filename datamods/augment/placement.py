"""Where the pictures of one field lie, and the cheapest way from each to its frame."""

import math
from typing import Any

import numpy as np

from datamods.augment.kernels.nearest import nearest
from datamods.augment.kernels.paint import paint
from datamods.augment.kernels.stretch import stretch
from datamods.augment.kernels.warp import warp
from datamods.augment.kernels.ways import Way, find_ways
from datamods.augment.kernels.writing import Target, Windows, read_only
from datamods.buffers import aligned_empty
from datamods.errors import DataError
from datamods.formats.images import resize
from datamods.views import Views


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
        if not shaped or any(np.ptp(shapes[:, axis]) for axis in [-1, *range(shapes.shape[1] - 3)]):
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
            ends = self.starts.max(axis=1) + math.prod(shapes[:, -3:].T.astype(float))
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
        found = find_ways(self.inverses, pictures.sides, size, fill is None, smooth, recoloured)
        self.ways, self._extents, self._kept, self._inner, self._spreads = found[:5]
        offsets = found.corners[:, 1] * pictures.strides + found.corners[:, 0] * pictures.channels
        self._starts, self._mirrored = pictures.starts + offsets[:, None], inverses[:, 0, 0] < 0
        if pictures.request:
            pictures.request(self._starts, (self._extents[:, 1] * pictures.strides)[:, None])

    @property
    def holds(self) -> bool:
        """Whether `paint` takes any picture through a copy."""
        return bool((self.ways % 2).any())

    def _windows(self, rows: np.ndarray, starts: np.ndarray) -> Windows:
        return Windows(self.pictures.values(rows[0]), starts.take(rows, axis=0), self.pictures.strides.take(rows))

    def cut(self, rows: np.ndarray) -> Windows:
        """Returns the parts of the pictures that are read."""
        return self._windows(rows, self._starts)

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
            paint(self.cut(rows), target, colours, bounded, self._mirrored.take(rows))
        elif way == Way.COPIED:
            paint(Windows.of(self.copy(rows)), target, colours, bounded)
        else:
            windows = self.cut(rows)
            if way in (Way.REDUCED, Way.SHRUNK):
                windows = self._resized(rows.tolist())
            sides, inverses = self._kept.take(rows, axis=0), self._inner.take(rows, axis=0)
            resample = stretch if way in (Way.STRETCHED, Way.REDUCED) else warp
            resample(windows, target, colours, bounded, sides, inverses, self.fill, self._spreads.take(rows, axis=0))

    def _resized(self, rows: list[int]) -> Windows:
        """Returns the windows resized, so that three taps can do the rest of their antialiasing."""
        values, (frames, *_, channels) = self.pictures.values(rows[0]), self.shape
        shapes = [(*self._kept[row].tolist()[::-1], channels) for row in rows]
        smoothed, starts, end = aligned_empty((frames * sum(map(math.prod, shapes)),), values.dtype), [], 0
        for row, shape in zip(rows, shapes):
            (width, height), size = self._extents[row].tolist(), values.itemsize
            strides = (int(self.pictures.strides[row]) * size, channels * size, size)
            for start in self._starts[row].tolist():
                window = np.ndarray((height, width, channels), values.dtype, values, start * size, strides)
                starts.append(end)
                smoothed[end : (end := end + math.prod(shape))] = resize(window, (shape[0], shape[1])).ravel()
        lengths = [width * channels for _, width, _ in shapes]
        return Windows(read_only(smoothed), np.array(starts).reshape(-1, frames), np.array(lengths))
