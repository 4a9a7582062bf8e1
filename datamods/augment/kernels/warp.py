"""Writes pictures into a batch through an affine map, by bilinear interpolation, recoloured on the way.

OpenCV's `warpAffine` and a pass for colour take as long, and twice as long where the border mirrors. They would also
round to 8 bits, take one picture at a call, and give other values in another release.
"""

from typing import Any

import numpy as np
from numba import float32, int32, uint64

from datamods.augment.kernels.memory import copy, fetch_ahead, finish_streaming
from datamods.augment.kernels.paint import ROWS_AHEAD, Target, Windows, colouring, fits, mix_colours, placing, write_row
from datamods.buffers import aligned_empty
from datamods.jit import MISFIT, helper, kernel

Array = np.ndarray


@helper
def neighbours(slope: float, origin: float, side: int, reflect: bool, firsts: Array, weights: Array) -> None:
    """For each x, finds the first of the two pixels around the place slope·x + origin, and both their weights [2, W].

    Padding has no weight. Mirrors go through the centres of the first and the last pixel.
    """
    a, b, last = float32(slope), float32(origin), float32(side - 1)
    period, peak = max(float32(2) * last, float32(1)), min(last, float32(1))
    for x in range(uint64(len(firsts))):
        place = a * float32(int32(x)) + b
        if reflect:
            place = min(abs(place - period * np.floor(place * (float32(1) / period) + float32(0.5))), last)
        first = max(min(np.floor(place), last - float32(1)), float32(0))
        firsts[x] = int32(first)
        weights[0, x] = max(float32(1) - abs(place - first), float32(0))
        weights[1, x] = max(peak - abs(place - first - float32(1)), float32(0))


@helper
def _interpolate_row(
    window: Array, words: Array, places: Array, offset: int, weights: Array, pairs: Array, halves: Array, planes: Array
) -> None:
    """Blends the pixel at each of `places` + `offset` with the one to its right, into `planes` [C, W].

    Reading costs by the piece and not by the byte, so two RGB pixels come as one of `words`, which overlap.
    """
    channels, first = uint64(len(planes)), uint64(offset)
    if channels == 3 and window.itemsize == 1:
        for x in range(uint64(len(places))):
            pairs[x] = words[uint64(3) * (first + uint64(places[x]))]
        for x in range(uint64(len(places))):
            low, high = halves[uint64(2) * x], halves[uint64(2) * x + uint64(1)]
            left, right = weights[0, x], weights[1, x]
            planes[0, x] = left * float32(int32(low & 255)) + right * float32(int32(low >> 24 & 255))
            planes[1, x] = left * float32(int32(low >> 8 & 255)) + right * float32(int32(high & 255))
            planes[2, x] = left * float32(int32(low >> 16 & 255)) + right * float32(int32(high >> 8 & 255))
    else:
        for c in range(channels):
            for x in range(uint64(len(places))):
                i = channels * (first + uint64(places[x])) + c
                planes[c, x] = weights[0, x] * window[i] + weights[1, x] * window[i + channels]


@kernel
def _warp(
    values: Array, starts: Array, strides: Array, rows: Array, writing: Any,
    colours: Array, bounded: bool, planes: Array, line: Array,
    sides: Array, inverses: Array, reflect: bool, fill: float,
    window: Array, words: Array, pairs: Array, halves: Array, firsts: Array, weights: Array, blended: Array,
) -> bool:  # fmt: skip
    (frames, height, _), channels, width = writing[1], len(planes) - 1, uint64(planes.shape[1])
    columns, lines, places, across, down = firsts[0], firsts[1], firsts[2], weights[0], weights[1]
    above, below = blended[0], blended[1]
    for at in range(len(rows)):
        w, h = sides[at, 0], sides[at, 1]
        xx, xy, x1 = inverses[at, 0, 0], inverses[at, 0, 1], inverses[at, 0, 2]
        yx, yy, y1 = inverses[at, 1, 0], inverses[at, 1, 1], inverses[at, 1, 2]
        finite = abs(xx) + abs(xy) + abs(x1) + abs(yx) + abs(yy) + abs(y1) < 1e15
        if not (finite and w > 0 and fits(values, starts[at], strides[at], h, w * channels, writing, rows[at])):
            return False
        for frame in range(frames):
            for y in range(h):  # Read in order, the window comes from memory much faster than along a slant.
                fetch_ahead(values, starts[at, frame] + (y + ROWS_AHEAD) * strides[at], w * channels)
                copy(values, starts[at, frame] + y * strides[at], window, y * w * channels, w * channels)
            for past in range(w * h * channels, (w * h + 1) * channels):
                window[past] = 0  # It is read with a weight of 0, which would not cancel a stray NaN.
            for y in range(height):
                neighbours(xx, xx * 0.5 + xy * (y + 0.5) + x1 - 0.5, w, reflect, columns, across)
                neighbours(yx, yx * 0.5 + yy * (y + 0.5) + y1 - 0.5, h, reflect, lines, down)
                for x in range(width):
                    places[x] = int32(lines[x] * int32(w)) + columns[x]
                _interpolate_row(window, words, places, 0, across, pairs, halves, above)
                _interpolate_row(window, words, places, w if h > 1 else 0, across, pairs, halves, below)
                for c in range(uint64(channels)):
                    for x in range(width):
                        planes[c, x] = down[0, x] * above[c, x] + down[1, x] * below[c, x]
                for x in range(width):
                    planes[channels, x] = min((across[0, x] + across[1, x]) * (down[0, x] + down[1, x]), float32(1))
                mix_colours(planes, colours, at, frame, bounded, fill, line)
                write_row(line, 0, writing, rows[at], frame, y)
    finish_streaming()
    return True


def largest_window(target: Target, sides: Array, inverses: Array) -> tuple[int, int]:
    """Returns the greatest width and height, once sure that 32 bits can address them."""
    wide, high = sides.max(axis=0).tolist()
    shaped = (sides.shape, inverses.shape) == ((len(target.rows), 2), (len(target.rows), 2, 3))
    if not (shaped and min(wide, high) > 0 and wide * high < 2**30 and max(wide, high) < 2**24):
        raise ValueError(MISFIT)
    return wide, high


def warp(
    windows: Windows, target: Target, colours: Array, bounded: bool, sides: Array, inverses: Array, fill: float | None
) -> None:
    """As `paint`, for windows of any size.

    Args:
        sides: [n, 2], each window's width and height.
        inverses: [n, 2, 3], from a place in the output to the place in the window.
        fill: What lies past a window's edge; None mirrors it.
    """
    (width, channels), (wide, high) = target.out.shape[-2:], largest_window(target, sides, inverses)
    window = aligned_empty(((wide * high + 1) * channels + 8,), windows.values.dtype)
    words, pairs = (
        np.ndarray(window.nbytes - 7, np.uint64, window.data, strides=(1,)),
        aligned_empty((width,), np.uint64),
    )
    done = _warp(
        *placing(windows, target), *colouring(target, colours, bounded),
        sides, inverses, fill is None, np.float32(fill or 0),
        window, words, pairs, pairs.view(np.uint32), aligned_empty((3, width), np.int32),
        aligned_empty((2, 2, width), np.float32), aligned_empty((2, channels, width), np.float32),
    )  # fmt: skip
    if not done:
        raise ValueError(MISFIT)
