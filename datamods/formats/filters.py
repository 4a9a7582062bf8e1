"""Pillow's bilinear and bicubic resizing of uint8 RGB, bit for bit, in a quarter of its time.

Published evaluation pipelines are defined by these pixels: across the rows and then down, with weights of 22 bits, and
rounded to bytes after each pass.
"""

from typing import Any

import numpy as np
from numba import float32, int32, uint8, uint64

from datamods.jit import MISFIT, exact_kernel, helper
from datamods.lanes import cast, load, maximum, minimum, shuffle, store

Array = np.ndarray

_BITS = 22
_RUN = 32

_first, _second = shuffle(range(4)), shuffle(range(3, 7))


@exact_kernel
def _weigh(low: float, high: float, side: int, bicubic: bool, spans: Array, exact: Array, weights: Array) -> None:
    """Finds the first pixel and the count of pixels that each new one takes, and their weights."""
    scale = np.float64(float32(high) - float32(low)) / len(spans)
    width = max(scale, 1.0)
    for new in range(len(spans)):
        centre, reach, total = float32(low) + (new + 0.5) * scale, width * (1 + bicubic), 0.0
        first = min(max(int(centre - reach + 0.5), 0), side - 1)
        count = max(min(int(centre + reach + 0.5), side) - first, 0)
        for tap in range(count):
            x = abs((tap + first - centre + 0.5) * (1.0 / width))
            if bicubic:
                exact[tap] = (1.5 * x - 2.5) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2)
            else:
                exact[tap] = max(1 - x, 0.0)
            total += exact[tap]
        for tap in range(count):
            share = exact[tap] / total if total else exact[tap]
            weights[new, tap] = int(share * (1 << _BITS) + (-0.5 if share < 0 else 0.5))
        spans[new, 0], spans[new, 1] = first, count


@helper
def _level(total: Any) -> Any:
    return cast(minimum(maximum(total + (1 << _BITS - 1) >> _BITS, 0), 255), uint8)


@exact_kernel
def _across(image: Array, spans: Array, weights: Array, pairs: Array, row: Array, out: Array) -> None:
    """Takes two pixels at a time, whose weights fill six lanes of eight. `row` and `out`'s rows have room to spare."""
    each = len(pairs) // len(spans)
    for x in range(len(spans)):
        for tap in range(spans[x, 1]):
            for channel in range(3):
                pairs[x * each + tap // 2 * 8 + tap % 2 * 3 + channel] = weights[x, tap]
    for y in range(len(out)):
        source, line = image[y], out[y]
        for i in range(uint64(len(source))):
            row[i] = source[i]
        for x in range(uint64(len(spans))):
            first, at = 3 * spans[x, 0], np.int64(x) * each
            total = cast(load(row, first, 8), int32) * load(pairs, at, 8)
            for pair in range(1, (spans[x, 1] + 1) >> 1):
                total = total + cast(load(row, first + 6 * pair, 8), int32) * load(pairs, at + 8 * pair, 8)
            store(line, 3 * np.int64(x), _level(_first(total, total) + _second(total, total)))


@exact_kernel
def _down(rows: Array, stride: int, spans: Array, weights: Array, length: int, out: Array) -> None:
    """What a row of `out` writes past its end is overwritten by the next."""
    for y in range(len(spans)):
        for x in range(0, length, _RUN):
            start = spans[y, 0] * stride + x
            total = cast(load(rows, start, _RUN), int32) * weights[y, 0]
            for tap in range(1, spans[y, 1]):
                total = total + cast(load(rows, start + tap * stride, _RUN), int32) * weights[y, uint64(tap)]
            store(out, y * length + x, _level(total))


def _taps(low: float, high: float, side: int, count: int, bicubic: bool) -> tuple[Array, Array]:
    if not 0 <= low <= high <= side or min(side, count) < 1:
        raise ValueError(MISFIT)
    most = 2 * int(max((high - low) / count, 1) * (1 + bicubic) + 2)
    spans, weights = np.empty((count, 2), int), np.zeros((count, most), np.int32)
    _weigh(float(low), float(high), side, bicubic, spans, np.empty(most), weights)
    return spans, weights


def filtered(image: Array, size: tuple[int, int], bicubic: bool, box: list[float] | None = None) -> Array:
    """Resizes [H, W, 3], or its part (x0, y0, x1, y1), to `size` (height, width). The filter reaches past the part."""
    (high, wide, channels), (height, width) = image.shape, size
    if channels != 3 or image.dtype != np.uint8:
        raise ValueError(MISFIT)
    left, top, right, bottom = box or (0, 0, wide, high)
    columns, across = _taps(left, right, wide, width, bicubic)
    lines, down = _taps(top, bottom, high, height, bicubic)
    used = np.ascontiguousarray(image[lines[0, 0] : lines[-1, 0] + max(lines[-1, 1], 1)]).reshape(-1, 3 * wide)
    used.flags.writeable = False  # One signature, and so one compilation.
    halfway, out = np.empty((len(used), 3 * width + _RUN), np.uint8), np.empty(3 * width * height + _RUN, np.uint8)
    _across(used, columns, across, np.zeros(4 * across.size, np.int32), np.empty(3 * wide + 8, np.uint8), halfway)
    _down(halfway.ravel(), halfway.shape[1], lines - [lines[0, 0], 0], down, 3 * width, out)
    return out[:-_RUN].reshape(height, width, 3)
