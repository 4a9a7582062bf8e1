"""Writes pictures into a batch through an affine map, by bilinear interpolation, recoloured on the way.

OpenCV's `warpAffine` and a pass for colour take as long, and twice as long where the border mirrors. They would also
round to 8 bits, take one picture at a call, and give other values in another release.
"""

from typing import Any

import numpy as np
from numba import float32, int32, uint8, uint64

from datamods.augment.kernels.colours import BLOCK, ORDER, colouring, mixer, put_block, put_rgb
from datamods.augment.kernels.memory import finish_streaming
from datamods.augment.kernels.smoothing import smooth_window, smoothing
from datamods.augment.kernels.writing import Target, Windows, fits, placing, row_of
from datamods.buffers import aligned_empty
from datamods.jit import MISFIT, helper, kernel
from datamods.lanes import (
    absolute,
    cast,
    filled,
    floor,
    gather,
    holds_bytes,
    load,
    maximum,
    minimum,
    reinterpret,
    shuffle,
    store,
)

Array = np.ndarray

_PIXELS = ORDER.astype(np.float32)
# Two gathers are joined within each half of a register, which leaves the lanes in this order.
_JOINED = [0, 1, 4, 5, 2, 3, 6, 7]
_low, _high = (shuffle(2 * word + half for word in _JOINED) for half in (0, 1))
_for_joining = shuffle(_JOINED)
_byte_0, _byte_1, _byte_2, _byte_3 = (
    shuffle(byte for lane in range(BLOCK) for byte in (4 * lane + number, 32, 32, 32)) for number in range(4)
)


@helper
def neighbours(places: Any, side: int, reflect: bool) -> tuple[Any, Any, Any]:
    """Returns the first of the two pixels around each place, and both their weights.

    Padding has no weight. Mirrors go through the centres of the first and the last pixel.
    """
    last = float32(side - 1)
    if reflect:
        period = max(float32(2) * last, float32(1))
        places = minimum(absolute(places - floor(places * (float32(1) / period) + 0.5) * period), last)
    first = maximum(minimum(floor(places), last - 1), 0)
    near, far = absolute(places - first) * -1 + 1, absolute(places - first - 1) * -1 + min(last, float32(1))
    return first, maximum(near, 0), maximum(far, 0)


@helper
def _number(bytes_: Any) -> Any:
    return cast(reinterpret(bytes_, int32), float32)


@helper
def _add_pairs(rgb: Any, window: Array, firsts: Array, x: int, left: Any, right: Any) -> tuple[Any, Any, Any]:
    """Weighs the pixel at each of `firsts` and the next. Reading costs by the piece, so both come as one word."""
    a, b = gather(window, firsts, x, 4, uint64), gather(window, firsts, x + 4, 4, uint64)
    a, b = reinterpret(a, int32), reinterpret(b, int32)
    low, high = reinterpret(_low(a, b), uint8), reinterpret(_high(a, b), uint8)
    zeros = low * 0
    red = rgb[0] + _number(_byte_0(low, zeros)) * left + _number(_byte_3(low, zeros)) * right
    green = rgb[1] + _number(_byte_1(low, zeros)) * left + _number(_byte_0(high, zeros)) * right
    return red, green, rgb[2] + _number(_byte_2(low, zeros)) * left + _number(_byte_1(high, zeros)) * right


@helper
def _weighed(window: Array, firsts: Array, x: int, weights: Any) -> Any:
    lanes = cast(gather(window, firsts, x, BLOCK, window.dtype), float32)
    return _for_joining(lanes, lanes) * weights


@kernel
def _warp(
    values: Array, starts: Array, strides: Array, rows: Array, writing: Any,
    colours: Array, bounded: bool, block: Array,
    sides: Array, inverses: Array, spreads: Array, reflect: bool, fill: float,
    window: Array, scratch: Any, firsts: Array, weights: Array,
) -> bool:  # fmt: skip
    (frames, height, length), channels = writing[1], len(block) // BLOCK
    width = length // channels
    last = max(width - BLOCK, 0)  # The last block overlaps the one before it.
    for at in range(len(rows)):
        w, h = sides[at, 0], sides[at, 1]
        xx, xy, x1 = inverses[at, 0, 0], inverses[at, 0, 1], inverses[at, 0, 2]
        yx, yy, y1 = inverses[at, 1, 0], inverses[at, 1, 1], inverses[at, 1, 2]
        finite = abs(xx) + abs(xy) + abs(x1) + abs(yx) + abs(yy) + abs(y1) < 1e15
        if not (finite and w > 0 and fits(values, starts[at], strides[at], h, w * channels, writing, rows[at])):
            return False
        below = window[w * channels if h > 1 else 0 :]
        for frame in range(frames):
            # Read in order, the window comes from memory much faster than along a slant.
            smooth_window(values, starts[at, frame], strides[at], (h, w, channels), spreads[at], scratch, window)
            for past in range(w * h * channels, (w * h + 1) * channels):
                window[past] = 0  # It is read with a weight of 0, which would not cancel a stray NaN.
            mixing = mixer(colours, at, frame, bounded, fill)
            for y in range(height):
                across, down = xx * 0.5 + xy * (y + 0.5) + x1 - 0.5, yx * 0.5 + yy * (y + 0.5) + y1 - 0.5
                for i in range(0, width, BLOCK):
                    pixels = load(_PIXELS, 0, BLOCK) + min(i, last)
                    columns, left, right = neighbours(pixels * xx + across, w, reflect)
                    lines, upper, lower = neighbours(pixels * yx + down, h, reflect)
                    places = cast(lines, int32) * (w * channels) + cast(columns, int32) * channels
                    store(firsts, i, _for_joining(places, places))
                    store(weights, 4 * i, left * upper)
                    store(weights, 4 * i + 8, right * upper)
                    store(weights, 4 * i + 16, left * lower)
                    store(weights, 4 * i + 24, right * lower)
                line = row_of(writing, rows[at], frame, y)
                for i in range(0, width, BLOCK):
                    a, b = load(weights, 4 * i, BLOCK), load(weights, 4 * i + 8, BLOCK)
                    c, d = load(weights, 4 * i + 16, BLOCK), load(weights, 4 * i + 24, BLOCK)
                    cover, zeros = minimum(a + b + (c + d), 1), filled(-0.0, BLOCK)
                    if channels == 3 and holds_bytes(window) and width >= BLOCK:
                        rgb = _add_pairs(
                            _add_pairs((zeros, zeros, zeros), window, firsts, i, a, b), below, firsts, i, c, d
                        )
                        put_rgb(rgb, cover, mixing, writing, line, min(i, last))
                        continue
                    for k in range(channels):
                        upper = _weighed(window[k:], firsts, i, a) + _weighed(window[k + channels :], firsts, i, b)
                        lower = _weighed(below[k:], firsts, i, c) + _weighed(below[k + channels :], firsts, i, d)
                        store(block, BLOCK * k, upper + lower)
                    put_block(block, cover, mixing, writing, line, min(i, last))
    finish_streaming()
    return True


def largest_window(target: Target, sides: Array, inverses: Array, spreads: Array) -> tuple[int, int]:
    """Returns the greatest width and height, once sure that 32 bits can address them."""
    (wide, high), count = sides.max(axis=0).tolist(), len(target.rows)
    shaped = (sides.shape, inverses.shape, spreads.shape) == ((count, 2), (count, 2, 3), (count, 2))
    small = (wide * high + 1) * target.out.shape[-1] < 2**31 and max(wide, high) < 2**24
    if not (shaped and min(wide, high) > 0 and small):
        raise ValueError(MISFIT)
    return wide, high


def warp(
    windows: Windows, target: Target, colours: Array | None, bounded: bool,
    sides: Array, inverses: Array, fill: float | None, spreads: Array,
) -> None:  # fmt: skip
    """As `paint`, for windows of any size.

    Args:
        sides: [n, 2], each window's width and height.
        inverses: [n, 2, 3], from a place in the output to the place in the window.
        fill: What lies past a window's edge; None mirrors it.
        spreads: [n, 2]. Along x and y, each window is first smoothed by the taps (s, 1 - 2s, s).
    """
    (width, channels), (wide, high) = target.out.shape[-2:], largest_window(target, sides, inverses, spreads)
    done = _warp(
        *placing(windows, target), *colouring(target, colours, bounded),
        sides, inverses, spreads, fill is None, np.float32(fill or 0),
        aligned_empty(((wide * high + 1) * channels + 8,), windows.values.dtype),
        smoothing(wide, channels),
        np.empty(width + BLOCK, np.int32), np.empty(4 * (width + BLOCK), np.float32),
    )  # fmt: skip
    if not done:
        raise ValueError(MISFIT)
