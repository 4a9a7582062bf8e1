"""Copies the pixel under each output centre, byte for byte: for masks, and for flips, quarter turns and shifts."""

import numpy as np
from numba import float32, int64, uint64

from datamods.augment.kernels.jit import MISFIT, helper, kernel
from datamods.augment.kernels.memory import fetch_ahead
from datamods.augment.kernels.paint import Windows

Array = np.ndarray


@helper
def _pixel(place: float, side: int, reflect: bool) -> int:
    """Returns the pixel that `place` lies in, or -1 for padding. Mirrors go through the edge pixels' centres."""
    pixel = int64(np.floor(place))
    if 0 <= pixel < side:
        return pixel
    if not reflect:
        return -1
    if not -side < pixel < 2 * side - 1:
        pixel %= max(2 * side - 2, 1)
    return side - 1 - abs(side - 1 - abs(pixel))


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
        for i in range(uint64(count * size)):
            out[to + i] = values[first + i]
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


@kernel
def _nearest(
    values: Array, starts: Array, strides: Array, sides: Array, inverses: Array, reflect: bool, fill: Array,
    out: Array, rows: Array, height: int, width: int,
) -> bool:  # fmt: skip
    size, frames = len(fill), starts.shape[1]
    for at in range(len(rows)):
        w, h, stride = sides[at, 0], sides[at, 1], strides[at]
        xx, xy, x1 = float32(inverses[at, 0, 0]), float32(inverses[at, 0, 1]), float32(inverses[at, 0, 2])
        yx, yy, y1 = float32(inverses[at, 1, 0]), float32(inverses[at, 1, 1]), float32(inverses[at, 1, 2])
        fits = 0 <= rows[at] < len(out) // (frames * height * width * size) and 0 < min(w, h) <= max(w, h) < 2**24
        if not (
            fits and w * size <= stride < 2**31 and abs(xx) + abs(xy) + abs(x1) + abs(yx) + abs(yy) + abs(y1) < 1e12
        ):
            return False
        steps = abs(xx) + abs(yx) == 1 and xx * yx == 0  # Each output row runs along a row or a column of the picture.
        for frame in range(frames):
            start = starts[at, frame]
            if not 0 <= start <= len(values) - (h - 1) * stride - w * size:
                return False
            for y in range(height):
                target, low, high = ((rows[at] * frames + frame) * height + y) * width * size, 0, 0
                across, down = xy * float32(y + 0.5) + x1, yy * float32(y + 0.5) + y1
                if steps:
                    column = int64(np.floor(xx * 0.5 + across)) if xx else _pixel(across, w, reflect)
                    line = int64(np.floor(yx * 0.5 + down)) if yx else _pixel(down, h, reflect)
                    (a, b), (c, d) = _span(column, int64(xx), w, width), _span(line, int64(yx), h, width)
                    low, high = min(max(max(a, c), 0), width), min(min(b, d), width)
                    if high > low:
                        step = int64(xx) * size + int64(yx) * stride
                        source = start + line * stride + column * size + step * low
                        if xx:
                            fetch_ahead(
                                values,
                                source + min(step, 0) * (high - low) + 4 * int64(yy) * stride,
                                (high - low) * size,
                            )
                        _copy_run(values, source, step, out, target + low * size, high - low, size)
                for rest in range(width - max(high - low, 0)):
                    x = rest if rest < low or high < low else rest + high - low
                    column = _pixel(xx * float32(x + 0.5) + across, w, reflect)
                    line = _pixel(yx * float32(x + 0.5) + down, h, reflect)
                    i, j = uint64(target + x * size), uint64(start + line * stride + column * size)
                    if column < 0 or line < 0:
                        for byte in range(uint64(size)):
                            out[i + byte] = fill[byte]
                    elif size == 1:
                        out[i] = values[j]
                    elif size == 3:
                        out[i], out[i + uint64(1)] = values[j], values[j + uint64(1)]
                        out[i + uint64(2)] = values[j + uint64(2)]
                    else:
                        for byte in range(uint64(size)):
                            out[i + byte] = values[j + byte]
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
    padding = np.full(channels, fill or 0, out.dtype).view(np.uint8)
    if not (fits and out.size and out.flags.c_contiguous) or not _nearest(
        values.view(np.uint8), starts, strides, sides, inverses, fill is None, padding,
        out.ravel().view(np.uint8), rows, height, width,
    ):  # fmt: skip
        raise ValueError(MISFIT)
