"""Copies the pixel under each output centre, byte for byte: for masks, and for flips, quarter turns and shifts."""

import numpy as np
from numba import float32, int32, int64, uint64

from datamods.augment.kernels.memory import copy, fetch_ahead
from datamods.augment.kernels.writing import Windows
from datamods.jit import MISFIT, helper, kernel

Array = np.ndarray


@helper
def _pixel(place: float, last: float, reflect: bool) -> int:
    """Returns the pixel from 0 to `last` that a place lies in, or -1 for padding. Mirrors go through edge pixels."""
    pixel, period = np.floor(place), max(float32(2) * last, float32(1))
    if reflect:
        return int32(min(abs(pixel - period * np.floor(pixel / period + float32(0.5))), last))
    return int32(pixel if (pixel >= 0) & (pixel <= last) else float32(-1))


@helper
def _span(first: int, step: int, side: int, width: int) -> tuple[int, int]:
    """Returns the x in [low, high) for which first + step·x lies within a side. `step` is -1, 0 or 1."""
    if step == 0:
        return (0, width) if 0 <= first < side else (0, 0)
    return (-first, side - first) if step > 0 else (first - side + 1, first + 1)


@helper
def _copy_run(values: Array, source: int, step: int, out: Array, target: int, count: int, size: int) -> None:
    """Copies `count` pixels of `size` bytes that lie `step` bytes apart. Constant sizes let the loops vectorise."""
    first, last, to = uint64(source), uint64(source + step * (count - 1)), uint64(target)
    if step == size:
        copy(values, source, out, target, count * size)
    elif size == 3 and step == -3:
        for x in range(uint64(count)):
            i, j = to + uint64(3) * (uint64(count - 1) - x), last + uint64(3) * x
            out[i], out[i + uint64(1)], out[i + uint64(2)] = values[j], values[j + uint64(1)], values[j + uint64(2)]
    elif size == 3:
        for x in range(uint64(count)):
            i, j = to + uint64(3) * x, first + uint64(step) * x
            out[i], out[i + uint64(1)], out[i + uint64(2)] = values[j], values[j + uint64(1)], values[j + uint64(2)]
    else:
        for byte in range(uint64(size)):
            for x in range(uint64(count)):
                out[to + uint64(size) * x + byte] = values[first + uint64(step) * x + byte]


@helper
def _gather(
    values: Array, start: int, stride: int, pixels: Array, count: int, fill: Array, out: Array, to: int
) -> None:
    """Copies the first `count` of `pixels` [2, W], which are columns and rows."""
    size = uint64(len(fill))
    for x in range(uint64(count)):
        i, j = uint64(to) + x * size, uint64(start + pixels[1, x] * stride + pixels[0, x] * len(fill))
        if pixels[0, x] | pixels[1, x] < 0:
            for byte in range(size):
                out[i + byte] = fill[byte]
        elif size == 1:
            out[i] = values[j]
        elif size == 3:
            out[i], out[i + uint64(1)], out[i + uint64(2)] = values[j], values[j + uint64(1)], values[j + uint64(2)]
        else:
            for byte in range(size):
                out[i + byte] = values[j + byte]


@kernel
def _nearest(
    values: Array, starts: Array, strides: Array, sides: Array, inverses: Array, reflect: bool, fill: Array,
    out: Array, rows: Array, height: int, pixels: Array,
) -> bool:  # fmt: skip
    size, frames, width = len(fill), starts.shape[1], pixels.shape[1]
    for at in range(len(rows)):
        w, h, stride = sides[at, 0], sides[at, 1], strides[at]
        xx, xy, x1 = float32(inverses[at, 0, 0]), float32(inverses[at, 0, 1]), float32(inverses[at, 0, 2])
        yx, yy, y1 = float32(inverses[at, 1, 0]), float32(inverses[at, 1, 1]), float32(inverses[at, 1, 2])
        fits = 0 <= rows[at] < len(out) // (frames * height * width * size) and 0 < min(w, h) <= max(w, h) < 2**24
        finite = abs(xx) + abs(xy) + abs(x1) + abs(yx) + abs(yy) + abs(y1) < 1e12
        if not (fits and finite and w * size <= stride < 2**31):
            return False
        right, bottom = float32(w - 1), float32(h - 1)
        steps = abs(xx) + abs(yx) == 1 and xx * yx == 0  # Each output row runs along a row or a column of the picture.
        same = (xx, xy, x1, yx, yy, y1) == (1, 0, 0, 0, 1, 0) and (w, h, stride) == (width, height, width * size)
        for frame in range(frames):
            start, origin = starts[at, frame], (rows[at] * frames + frame) * height * width * size
            if not 0 <= start <= len(values) - (h - 1) * stride - w * size:
                return False
            for y in range(1 if same else height):
                to, low, high = origin + y * width * size, 0, 0
                across, down = xy * float32(y + 0.5) + x1, yy * float32(y + 0.5) + y1
                if steps:
                    column = int64(np.floor(xx * 0.5 + across)) if xx else _pixel(across, right, reflect)
                    line = int64(np.floor(yx * 0.5 + down)) if yx else _pixel(down, bottom, reflect)
                    (a, b), (c, d) = _span(column, int64(xx), w, width), _span(line, int64(yx), h, width)
                    low = min(max(max(a, c), 0), width)
                    high = max(min(min(b, d), width), low)
                    step, count = int64(xx) * size + int64(yx) * stride, width * height if same else high - low
                    source = start + line * stride + column * size + step * low
                    if xx and not same:
                        fetch_ahead(values, source + min(step, 0) * count + 4 * int64(yy) * stride, count * size)
                    if count:
                        _copy_run(values, source, step, out, to + low * size, count, size)
                for first, count in ((0, low), (high, width - high)):
                    for x in range(uint64(count)):
                        centre = float32(int32(x)) + float32(first + 0.5)
                        pixels[0, x] = _pixel(xx * centre + across, right, reflect)
                        pixels[1, x] = _pixel(yx * centre + down, bottom, reflect)
                    _gather(values, start, stride, pixels, count, fill, out, to + first * size)
    return True


def nearest(windows: Windows, out: Array, rows: Array, sides: Array, inverses: Array, fill: float | None) -> None:
    """Writes picture i to `out[rows[i]]`, where `out` is [N, T, H, W, C] of the pictures' own type.

    Args:
        sides: [n, 2], each window's width and height.
        inverses: [n, 2, 3], from a place in the output to the place in the window.
        fill: What lies past a window's edge; None mirrors it.
    """
    (values, starts, strides), (_, frames, height, width, channels), count = windows, out.shape, len(rows)
    shapes = starts.shape, strides.shape, sides.shape, inverses.shape
    fits = shapes == ((count, frames), (count,), (count, 2), (count, 2, 3)) and values.dtype == out.dtype
    if values.itemsize > 1:
        starts, strides = starts * values.itemsize, strides * values.itemsize
    padding = np.full(channels, fill or 0).astype(out.dtype).view(np.uint8)
    if not (fits and out.size and out.flags.c_contiguous) or not _nearest(
        values.view(np.uint8), starts, strides, sides, inverses, fill is None, padding,
        out.ravel().view(np.uint8), rows, height, np.empty((2, width), np.int32),
    ):  # fmt: skip
        raise ValueError(MISFIT)
