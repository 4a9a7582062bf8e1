"""Weighs neighbouring pixels of an interleaved float32 row, two at a time.

The weights of a pair take 8 places: three for each pixel, and two zeros. Rows have that much to spare at their end.
"""

import numpy as np
from numba import float32

from datamods.jit import helper
from datamods.lanes import load, shuffle, store

Array = np.ndarray

_first, _second = shuffle(range(4)), shuffle(range(3, 7))


@helper
def write_pair(taps: Array, at: int, first: float, second: float) -> None:
    for lane in range(at, at + 3):
        taps[lane], taps[lane + 3] = first, second


@helper
def weigh_pairs(row: Array, start: int, taps: Array, at: int, pairs: int, channels: int, out: Array, to: int) -> None:
    """Writes one pixel at `out[to]`, from those at `row[start]`. It may spoil the value after it."""
    if channels == 3:
        total = load(row, start, 8) * load(taps, at, 8)
        for pair in range(1, pairs):
            total = total + load(row, start + 6 * pair, 8) * load(taps, at + 8 * pair, 8)
        store(out, to, _first(total, total) + _second(total, total))
        return
    for channel in range(channels):
        value = float32(0)
        for tap in range(2 * pairs):
            value += row[start + tap * channels + channel] * taps[at + 8 * (tap // 2) + 3 * (tap % 2)]
        out[to + channel] = value
