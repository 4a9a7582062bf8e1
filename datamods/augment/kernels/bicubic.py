"""The bicubic reduction of the super-resolution benchmarks, which is MATLAB's `imresize`. OpenCV's is another."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from numba import float32

from datamods.augment.kernels.memory import fetch_ahead, finish_streaming
from datamods.augment.kernels.pairs import weigh_pairs
from datamods.augment.kernels.writing import Target, Windows, fits, placing, put_row, row_of
from datamods.buffers import aligned_empty
from datamods.jit import MISFIT, helper, kernel
from datamods.lanes import cast, filled, load, store

Array = np.ndarray


def cubic(distance: Array) -> Array:
    """Keys' kernel with a = -0.5."""
    x = np.abs(distance)
    return np.where(x <= 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))


@helper
def _mirrored(place: int, side: int) -> int:
    """Folds a place into a side, with the edge repeated."""
    if not 0 <= place < side:
        place %= 2 * side
    return min(place, 2 * side - 1 - place)


def _adder(count: int) -> Any:
    @helper
    def add_rows(values: Array, rows: Array, x: int, taps: Any, sums: Array, line: Array) -> None:
        """Each row counts towards four rows of the output. Three are under way in `sums`, and one is then done."""
        length, first = len(sums) // 3, filled(-0.0, count)
        done, third, second = load(sums, x, count), load(sums, length + x, count), load(sums, 2 * length + x, count)
        for row in range(len(taps)):
            lanes, (a, b, c, d) = cast(load(values, rows[row] + x, count), float32), taps[row]
            first, second, third, done = first + lanes * a, second + lanes * b, third + lanes * c, done + lanes * d
        store(line, x, done)
        store(sums, x, third)
        store(sums, length + x, second)
        store(sums, 2 * length + x, first)

    return add_rows


_add_16, _add_1 = _adder(16), _adder(1)


@kernel
def _reduce(
    values: Array, starts: Array, strides: Array, places: Array, writing: Any,
    shape: Any, down: Any, across: Array, rows: Array, sums: Array, line: Array, out: Array,
) -> bool:  # fmt: skip
    """`down` is a tuple, so that each scale is compiled apart with its loops unrolled."""
    (height, width, channels), scale = shape, len(down)
    length, margin, place = width * channels, 3 * scale // 2, 0
    inner = line[margin * channels :]
    for picture in range(starts.size):
        at, frame = divmod(picture, starts.shape[1])
        if writing is not None and not fits(values, starts[at], strides[at], height, length, writing, places[at]):
            return False
        for i in range(len(sums)):
            sums[i] = 0
        for group in range(height // scale + 3):
            for row in range(scale):
                y = _mirrored(group * scale - margin + row, height)
                rows[row] = starts[at, frame] + y * strides[at]
                fetch_ahead(values, rows[row] + scale * strides[at], length)
                if writing is not None:
                    put_row(values, rows[row], writing, row_of(writing, places[at], frame, y))
            for x in range(0, length - 15, 16):
                _add_16(values, rows, x, down, sums, inner)
            for x in range(length // 16 * 16, length):
                _add_1(values, rows, x, down, sums, inner)
            if group >= 3:
                for past in range(2 * margin):
                    x = past if past < margin else past + width
                    for channel in range(channels):
                        line[x * channels + channel] = inner[_mirrored(x - margin, width) * channels + channel]
                for x in range(0, length, scale * channels):
                    weigh_pairs(line, x, across, 0, 2 * scale, channels, out, place)
                    place += channels
    finish_streaming()
    return True


@functools.lru_cache(16)
def _weights(scale: int, antialias: bool) -> tuple[Any, Array]:
    taps = cubic((np.arange(4 * scale) - 3 * scale // 2 - (scale - 1) / 2) / (scale if antialias else 1))
    taps = (taps / taps.sum()).astype(np.float32)
    return tuple(zip(*taps.reshape(4, scale))), np.pad(taps.reshape(-1, 2).repeat(3, axis=1), [(0, 0), (0, 2)]).ravel()


@dataclasses.dataclass(frozen=True)
class Bicubic:
    """Shrinks uint8 or float32 [..., H, W, C], whose sides divide by `scale`, to float32 that is not clipped."""

    scale: int
    antialias: bool = True

    def __call__(self, pictures: Array) -> Array:
        if not pictures.size:
            raise ValueError(MISFIT)
        stack = pictures.reshape(-1, 1, *pictures.shape[-3:])
        small = self._reduced((*Windows.of(stack), np.empty(0, int), None), stack.shape)
        return small.reshape(*pictures.shape[:-3], *small.shape[-3:])

    def painting(self, windows: Windows, target: Target) -> Array:
        """Also paints the windows, so that they are fetched from memory only once."""
        return self._reduced(placing(windows, target), (len(target.rows), *target.out.shape[1:]))

    def _reduced(self, placed: tuple[Any, ...], shape: tuple[int, ...]) -> Array:
        (*outer, height, width, channels), scale = shape, self.scale
        if scale < 1 or height % scale or width % scale:
            raise ValueError(MISFIT)
        out, rows = aligned_empty((math.prod(shape) // scale**2 + 1,), np.float32), np.empty(scale, int)
        sums, line = (
            np.empty(3 * width * channels, np.float32),
            np.zeros((width + 3 * scale) * channels + 8, np.float32),
        )
        if not _reduce(*placed, shape[-3:], *_weights(scale, self.antialias), rows, sums, line, out):
            raise ValueError(MISFIT)
        return out[:-1].reshape(*outer, height // scale, width // scale, channels)
