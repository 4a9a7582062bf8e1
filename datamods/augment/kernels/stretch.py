"""As `warp`, for maps that turn nothing. They part into rows and columns, so antialiasing costs two more taps in each.

Rows are blended first, since they lie in order. A row of the output then reads one row of floats, which is still in
the processor's fastest cache. Filtering with OpenCV and then warping took over twice as long.
"""

from typing import Any

import numpy as np
from numba import float32, int32, uint64

from datamods.augment.kernels.colours import BLOCK, ORDER, colouring, mixer, planes_of, put_block, put_rgb
from datamods.augment.kernels.memory import fetch_ahead, finish_streaming
from datamods.augment.kernels.pairs import weigh_pairs, write_pair
from datamods.augment.kernels.warp import largest_window, neighbours
from datamods.augment.kernels.writing import ROWS_AHEAD, Target, Windows, fits, placing, put, row_of
from datamods.jit import MISFIT, helper, kernel
from datamods.lanes import cast, load, minimum, shuffle, store

Array = np.ndarray

_FULL = 1 - 1e-6  # A cover that differs from 1 only by rounding.
_COUNTING = np.arange(BLOCK, dtype=np.float32)
_ordered = shuffle(ORDER.tolist())


@helper
def _four_taps(first: float, second: float, spread: float) -> tuple[float, float, float, float]:
    """Joins the weights of two neighbours with the filter (spread, 1 - 2·spread, spread)."""
    rest = float32(1) - float32(2) * spread
    return first * spread, first * rest + second * spread, first * spread + second * rest, second * spread


@helper
def _blend_rows(
    values: Array, start: int, stride: int, last: int, line: int, taps: Any, length: int, out: Array
) -> None:
    """Blends the rows from the one before `line` on. The first and the `last` repeat."""
    (a, b, c, d), above, below = taps, uint64(start + line * stride), uint64(start + min(line + 1, last) * stride)
    if a == 0 and d == 0:
        for i in range(uint64(length)):
            out[i] = b * values[above + i] + c * values[below + i]
    else:
        top, bottom = uint64(start + max(line - 1, 0) * stride), uint64(start + min(line + 2, last) * stride)
        for i in range(uint64(length)):
            out[i] = a * values[top + i] + b * values[above + i] + c * values[below + i] + d * values[bottom + i]


@helper
def _axis(slope: float, origin: float, side: int, reflect: bool, firsts: Array, weights: Array) -> None:
    for x in range(0, len(firsts), BLOCK):
        first, near, far = neighbours(
            (load(_COUNTING, 0, BLOCK) + x) * slope + (slope * 0.5 + origin - 0.5), side, reflect
        )
        store(firsts, x, cast(first, int32))
        store(weights[0], x, near)
        store(weights[1], x, far)
        store(weights[2], x, near + far)


@helper
def _blend_columns(row: Array, columns: Array, taps: Array, pairs: int, channels: int, out: Array) -> None:
    for x in range(len(columns)):
        weigh_pairs(row, columns[uint64(x)], taps, 16 * x, pairs, channels, out, channels * x)


@kernel
def _stretch(
    values: Array, starts: Array, strides: Array, rows: Array, writing: Any,
    colours: Array, bounded: bool, block: Array,
    sides: Array, inverses: Array, spreads: Array, reflect: bool, fill: float, recoloured: bool,
    padded: Array, inner: Array, pixels: Array, taps: Array, columns: Array, across: Array, lines: Array, down: Array,
) -> bool:  # fmt: skip
    """`padded` is one row, with its edges repeated: a pixel before `inner`, and two after."""
    (frames, height, _), channels = writing[1], len(block) // BLOCK
    width = writing[1][2] // channels
    last, whole = max(width - BLOCK, 0), channels == 3 and width >= BLOCK
    for at in range(len(rows)):
        w, h, xx, x1 = sides[at, 0], sides[at, 1], inverses[at, 0, 0], inverses[at, 0, 2]
        yy, y1, length, wide = inverses[at, 1, 1], inverses[at, 1, 2], w * channels, spreads[at, 0] > 0
        finite = abs(xx) + abs(x1) + abs(yy) + abs(y1) < 1e15
        if not (finite and w > 0 and fits(values, starts[at], strides[at], h, length, writing, rows[at])):
            return False
        _axis(xx, x1, w, reflect, columns, across)
        _axis(yy, y1, h, reflect, lines, down)
        plain = whole and not recoloured  # Without padding too, its values need no parting into channels.
        for x in range(len(columns)):
            a, b, c, d = _four_taps(across[0, x], across[1, x], spreads[at, 0])
            write_pair(taps, 16 * x, a if wide else b, b if wide else c)
            write_pair(taps, 16 * x + 8, c, d)
            columns[x] = (columns[x] + (0 if wide else 1)) * channels
            plain &= x >= width or across[2, x] > _FULL
        for frame in range(frames):
            fetched, mixing = 0, mixer(colours, at, frame, bounded, fill)
            for y in range(height):
                fetched, line = max(fetched, lines[y]), row_of(writing, rows[at], frame, y)
                while fetched < min(lines[y] + 2 + ROWS_AHEAD, h):
                    fetch_ahead(values, starts[at, frame] + fetched * strides[at], length)
                    fetched += 1
                weights = _four_taps(down[0, y], down[1, y], spreads[at, 1])
                _blend_rows(values, starts[at, frame], strides[at], h - 1, lines[y], weights, length, inner)
                for c in range(channels):
                    padded[c] = inner[c]
                    inner[length + c] = inner[length + channels + c] = inner[length - channels + c]
                if channels != 3:
                    _blend_columns(padded, columns, taps, 1 + wide, channels, pixels)
                elif wide:  # Constants let each loop be unrolled.
                    _blend_columns(padded, columns, taps, 2, 3, pixels)
                else:
                    _blend_columns(padded, columns, taps, 1, 3, pixels)
                if plain and down[2, y] > _FULL:
                    for i in range(0, 3 * width, 8):
                        x = min(i, 3 * width - 8)
                        put(minimum(load(pixels, x, 8), mixing[1][1]), writing, line, x)
                    continue
                for i in range(0, width, BLOCK):
                    x = min(i, last)
                    cover = minimum(load(across[2], x, BLOCK) * down[2, y], 1)
                    if whole:
                        put_rgb(planes_of(pixels, 3 * x), _ordered(cover, cover), mixing, writing, line, x)
                        continue
                    for k in range(len(block)):
                        block[k] = pixels[channels * (x + ORDER[k % BLOCK]) + k // BLOCK]
                    put_block(block, _ordered(cover, cover), mixing, writing, line, x)
    finish_streaming()
    return True


def stretch(
    windows: Windows, target: Target, colours: Array | None, bounded: bool,
    sides: Array, inverses: Array, fill: float | None, spreads: Array,
) -> None:  # fmt: skip
    """As `warp`."""
    (height, width, channels), (wide, _) = target.out.shape[-3:], largest_window(target, sides, inverses, spreads)
    height, width = (-(-side // BLOCK) * BLOCK for side in (height, width))
    padded = np.zeros((wide + 3) * channels + 8, np.float32)
    axes = [part for side in (width, height) for part in (np.empty(side, np.int32), np.empty((3, side), np.float32))]
    done = _stretch(
        *placing(windows, target), *colouring(target, colours, bounded),
        sides, inverses, spreads, fill is None, np.float32(fill or 0), colours is not None,
        padded, padded[channels:], np.empty(channels * width + 4, np.float32), np.zeros(16 * width, np.float32), *axes,
    )  # fmt: skip
    if not done:
        raise ValueError(MISFIT)
