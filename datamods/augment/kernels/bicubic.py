"""The bicubic reduction of the super-resolution benchmarks, which is MATLAB's `imresize`. OpenCV's is another."""

import functools

import numpy as np
from numba import float32, uint64

from datamods.augment.kernels.paint import read_only
from datamods.buffers import aligned_empty
from datamods.jit import MISFIT, helper, kernel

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


@kernel
def _reduce(values: Array, taps: Array, phases: Array, line: Array, sums: Array, out: Array) -> None:
    """Strided reads would not vectorise, so across a row each pixel is weighted in place, and then runs are added."""
    (count, rows, columns, channels), scale = out.shape, len(taps) // 4
    height, width, margin = rows * scale, columns * scale, 3 * scale // 2
    length, inner, block = width * channels, uint64(margin * channels), uint64(scale * channels)
    for frame in range(count):
        for y in range(rows):
            for i in range(uint64(length)):
                line[inner + i] = 0
            for tap in range(0, len(taps), 4):
                top, first = y * scale - margin + tap, frame * height
                a, b = first + _mirrored(top, height), first + _mirrored(top + 1, height)
                c, d = first + _mirrored(top + 2, height), first + _mirrored(top + 3, height)
                at, bt, ct, dt = uint64(a * length), uint64(b * length), uint64(c * length), uint64(d * length)
                p, q, r, s = taps[tap], taps[tap + 1], taps[tap + 2], taps[tap + 3]
                for i in range(uint64(length)):
                    total = line[inner + i] + p * float32(values[at + i]) + q * float32(values[bt + i])
                    line[inner + i] = total + r * float32(values[ct + i]) + s * float32(values[dt + i])
            for past in range(3 * scale):
                x = past if past < margin else past + width
                for channel in range(channels):
                    line[x * channels + channel] = line[(margin + _mirrored(x - margin, width)) * channels + channel]
            for i in range(uint64(length)):
                near = line[i] * phases[0, i] + line[i + block] * phases[1, i]
                sums[i] = near + line[i + uint64(2) * block] * phases[2, i] + line[i + uint64(3) * block] * phases[3, i]
            for phase in range(1, scale):
                ahead = uint64(phase * channels)
                if phase == 1:
                    for i in range(uint64(length) - ahead):
                        line[i] = sums[i] + sums[i + ahead]
                else:
                    for i in range(uint64(length) - ahead):
                        line[i] += sums[i + ahead]
            totals = line if scale > 1 else sums
            for k in range(uint64(channels)):
                for column in range(uint64(columns)):
                    out[frame, y, column, k] = totals[column * block + k]


@functools.lru_cache(16)
def _weights(scale: int, antialias: bool, columns: int, channels: int) -> tuple[Array, Array]:
    taps = cubic((np.arange(4 * scale) - 3 * scale // 2 - (scale - 1) / 2) / (scale if antialias else 1))
    taps = (taps / taps.sum()).astype(np.float32)
    return taps, np.tile(taps.reshape(4, scale).repeat(channels, axis=1), columns)


def reduce_bicubic(pictures: Array, scale: int, antialias: bool = True) -> Array:
    """Shrinks uint8 or float32 [..., H, W, C], whose sides divide by `scale`, to float32 that is not clipped."""
    *outer, height, width, channels = pictures.shape
    if scale < 1 or height % scale or width % scale or not pictures.size:
        raise ValueError(MISFIT)
    out = aligned_empty((*outer, height // scale, width // scale, channels), np.float32)
    line, sums = np.empty((2, (width + 3 * scale) * channels), np.float32)
    weights = _weights(scale, antialias, width // scale, channels)
    _reduce(read_only(pictures), *weights, line, sums, out.reshape(-1, *out.shape[-3:]))
    return out
