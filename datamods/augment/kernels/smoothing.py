"""Smooths a window by the taps (s, 1 - 2s, s) along each axis, with its edge repeated."""

from typing import Any

import numpy as np
from numba import float32, uint8, uint16, uint32, uint64

from datamods.augment.kernels.memory import copy, fetch_ahead
from datamods.augment.kernels.writing import ROWS_AHEAD
from datamods.jit import helper
from datamods.lanes import cast, holds_bytes, load, store

Array = np.ndarray

_RUN = 32
_FRACTION = 7  # Bytes are weighed in 16 bits, this many of them a fraction. That is twice as fast as float32.


def smoothing(width: int, channels: int) -> tuple[Array, Array, Array]:
    """Returns the `scratch` of `smooth_window`: a row with its margins, of both types, and runs of four taps."""
    length = (width + 2) * channels
    return np.empty(length, np.float32), np.empty(length, np.uint16), np.empty(4 * _RUN, np.uint16)


@helper
def _repeat_edges(sums: Array, length: int, channels: int) -> None:
    for i in range(channels):
        sums[i], sums[channels + length + i] = sums[channels + i], sums[length + i]


@helper
def _weighed(before: Any, own: Any, after: Any, taps: Array, axis: int) -> Any:
    """Taps are in 65,536ths. The middle one would not fit, so it is halved."""
    sides = cast(before + after, uint32) * cast(load(taps, 2 * axis * _RUN, _RUN), uint32)
    twice = cast(own + own, uint32) * cast(load(taps, (2 * axis + 1) * _RUN, _RUN), uint32)
    return cast(sides >> 16, uint16) + cast(twice >> 16, uint16)


@helper
def _widened(values: Array, start: int) -> Any:
    return cast(load(values, start, _RUN), uint16) << _FRACTION


@helper
def _row_of_bytes(values: Array, rows: Any, length: int, channels: int, scratch: Any, out: Array, to: int) -> None:
    _, sums, taps = scratch
    for step in range(0, length, _RUN):
        x = min(step, length - _RUN)
        above, own, below = _widened(values, rows[0] + x), _widened(values, rows[1] + x), _widened(values, rows[2] + x)
        store(sums, channels + x, _weighed(above, own, below, taps, 1))
    _repeat_edges(sums, length, channels)
    for step in range(0, length, _RUN):
        x = min(step, length - _RUN)
        left, middle, right = load(sums, x, _RUN), load(sums, x + channels, _RUN), load(sums, x + 2 * channels, _RUN)
        total = _weighed(left, middle, right, taps, 0) + 2  # The four products have each lost half a unit, on average.
        store(out, to + x, cast(cast(total + (1 << _FRACTION - 1) >> _FRACTION, uint8), out.dtype))


@helper
def _row(
    values: Array, rows: Any, length: int, channels: int, spreads: Array, sums: Array, out: Array, to: int
) -> None:
    above, own, below, step = uint64(rows[0]), uint64(rows[1]), uint64(rows[2]), uint64(channels)
    across, down, half = spreads[0], spreads[1], float32(0.5 if holds_bytes(out) else 0)
    for i in range(uint64(length)):
        middle = float32(values[own + i])
        sums[step + i] = middle + (float32(values[above + i]) + float32(values[below + i]) - middle - middle) * down
    _repeat_edges(sums, length, channels)
    for i in range(uint64(length)):
        middle = sums[i + step]
        out[uint64(to) + i] = middle + (sums[i] + sums[i + step + step] - middle - middle) * across + half


@helper
def smooth_window(values: Array, start: int, stride: int, shape: Any, spreads: Array, scratch: Any, out: Array) -> None:
    """Writes a window of `shape` (H, W, C) to the start of `out`. `spreads` is s along x and along y."""
    (height, width, channels), taps = shape, scratch[2]
    length = width * channels
    for i in range(len(taps)):
        spread = spreads[i // (2 * _RUN)]
        taps[i] = (0.5 - spread if i // _RUN % 2 else spread) * 65536 + 0.5
    for y in range(height):
        fetch_ahead(values, start + (y + 1 + ROWS_AHEAD) * stride, length)
        rows = start + max(y - 1, 0) * stride, start + y * stride, start + min(y + 1, height - 1) * stride
        if spreads[0] == spreads[1] == 0:
            copy(values, rows[1], out, y * length, length)
        elif holds_bytes(values) and length >= _RUN:
            _row_of_bytes(values, rows, length, channels, scratch, out, y * length)
        else:
            _row(values, rows, length, channels, spreads, scratch[0], out, y * length)
