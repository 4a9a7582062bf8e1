"""Writes windows of pictures into a batch: as they are, or recoloured."""

from typing import Any

import numpy as np
from numba import float32, int32

from datamods.augment.kernels.colours import BLOCK, ORDER, colouring, mixer, put_block
from datamods.augment.kernels.memory import fetch_ahead, finish_streaming
from datamods.augment.kernels.writing import ROWS_AHEAD, Target, Windows, fits, placing, put, put_row, row_of
from datamods.jit import MISFIT, helper, kernel
from datamods.lanes import cast, filled, holds_bytes, load, maximum, minimum, reinterpret, shuffle

Array = np.ndarray


@kernel
def _scale(values: Array, starts: Array, strides: Array, rows: Array, writing: Any) -> bool:
    frames, height, length = writing[1]
    for at in range(len(rows)):
        if not fits(values, starts[at], strides[at], height, length, writing, rows[at]):
            return False
        for frame in range(frames):
            for y in range(height):
                fetch_ahead(values, starts[at, frame] + (y + ROWS_AHEAD) * strides[at], length)
                put_row(values, starts[at, frame] + y * strides[at], writing, row_of(writing, rows[at], frame, y))
    finish_streaming()
    return True


def _recolourer(third: int, mirrored: bool) -> Any:
    """Makes a helper for 8 of the 24 values of a block of uint8 RGB.

    One shuffle of bytes gives each value the red of its own pixel, and so on. That takes half the instructions of
    parting the channels and joining them again.
    """
    pixels = [7 - value // 3 if mirrored else value // 3 for value in range(8 * third, 8 * third + 8)]
    first = min(3 * min(pixels), 8)
    red, green, blue = (
        shuffle(byte for pixel in pixels for byte in (3 * pixel + channel - first, 16, 16, 16)) for channel in range(3)
    )

    @helper
    def recoloured(values: Array, start: int, matrix: Array, bounds: Any) -> Any:
        """`matrix` is [4·24]: each value's share of red, of green, of blue, and of 1."""
        own = load(values, start + first, 16)
        zeros, total = own * 0, load(matrix, 72 + 8 * third, 8)
        total = total + cast(reinterpret(red(own, zeros), int32), float32) * load(matrix, 8 * third, 8)
        total = total + cast(reinterpret(green(own, zeros), int32), float32) * load(matrix, 24 + 8 * third, 8)
        total = total + cast(reinterpret(blue(own, zeros), int32), float32) * load(matrix, 48 + 8 * third, 8)
        return minimum(maximum(total, bounds[0]), bounds[1])

    return recoloured


def _row_recolourer(mirrored: bool) -> Any:
    first, second, third = (_recolourer(third, mirrored) for third in range(3))

    @helper
    def recolour_row(values: Array, start: int, matrix: Array, bounds: Any, writing: Any, line: Any) -> None:
        last = writing[1][2] - 24
        for step in range(0, last + 24, 24):
            x = min(step, last)
            source = start + (last - x if mirrored else x)
            put(first(values, source, matrix, bounds), writing, line, x)
            put(second(values, source, matrix, bounds), writing, line, x + 8)
            put(third(values, source, matrix, bounds), writing, line, x + 16)

    return recolour_row


_recolour_row, _recolour_mirrored_row = _row_recolourer(False), _row_recolourer(True)


@kernel
def _recolour(
    values: Array, starts: Array, strides: Array, rows: Array, writing: Any,
    colours: Array, bounded: bool, block: Array, mirrored: Array, matrix: Array, raw: Array,
) -> bool:  # fmt: skip
    """`raw` is `values` as bytes."""
    (frames, height, length), channels = writing[1], len(block) // BLOCK
    width = length // channels
    for at in range(len(rows)):
        if not fits(values, starts[at], strides[at], height, length, writing, rows[at]):
            return False
        for frame in range(frames):
            mixing = mixer(colours, at, frame, bounded, float32(0))
            for i in range(len(matrix)):
                matrix[i] = mixing[0][i % 3][i // 24]
            for y in range(height):
                first, line = starts[at, frame] + y * strides[at], row_of(writing, rows[at], frame, y)
                fetch_ahead(values, first + ROWS_AHEAD * strides[at], length)
                if holds_bytes(values) and channels == 3 and width >= BLOCK:
                    if mirrored[at]:
                        _recolour_mirrored_row(raw, first, matrix, mixing[1], writing, line)
                    else:
                        _recolour_row(raw, first, matrix, mixing[1], writing, line)
                    continue
                for x in range(0, width, BLOCK):
                    for i in range(len(block)):
                        column = min(x + ORDER[i % BLOCK], width - 1)
                        block[i] = values[
                            first + channels * (width - 1 - column if mirrored[at] else column) + i // BLOCK
                        ]
                    put_block(block, filled(1, BLOCK), mixing, writing, line, x)
    finish_streaming()
    return True


def paint(
    windows: Windows, target: Target, colours: Array | None = None, bounded: bool = True, mirrored: Array | None = None
) -> None:
    """Writes windows of the target's size.

    Args:
        colours: float32 [n, 1 or T, 3, 4], a matrix for (r, g, b, 1). Without three channels, each is taken as grey.
        bounded: Whether recoloured values are clipped to 0 and 255.
        mirrored: [n], which of the recoloured windows to mirror left to right.
    """
    if colours is None:
        done = _scale(*placing(windows, target))
    else:
        flips = np.zeros(len(colours), bool) if mirrored is None else mirrored.reshape(len(colours))
        scratch = np.empty(96, np.float32), windows.values.view(np.uint8)
        done = _recolour(*placing(windows, target), *colouring(target, colours, bounded), flips, *scratch)
    if not done:
        raise ValueError(MISFIT)
