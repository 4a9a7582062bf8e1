"""Recolours a block of pixels, and writes it.

`cover` is the share of each pixel that is picture, and its values are already scaled by that. The rest is padding,
which keeps its fill whatever the colour.
"""

from typing import Any

import numpy as np
from numba import float32

from datamods.augment.kernels.writing import Target, put
from datamods.jit import MISFIT, helper
from datamods.lanes import filled, load, maximum, minimum, shuffle

Array = np.ndarray

SAME_COLOURS = np.eye(3, 4, dtype=np.float32)
BLOCK = 8  # Pixels.
# The pixel in each lane. Every red then keeps its lane in interleaved RGB, and green and blue move by one and two.
ORDER = np.arange(BLOCK) * 3 % BLOCK

_back_1, _back_2, _on_1, _on_2 = (shuffle(np.roll(range(BLOCK), by).tolist()) for by in (-1, -2, 1, 2))
_from_1, _from_2 = (shuffle(lane + BLOCK * (lane % 3 == rest) for lane in range(BLOCK)) for rest in (1, 2))


@helper
def _woven(first: Any, second: Any, third: Any) -> Any:
    """Takes lanes 0, 3 and 6 from the first, 1, 4 and 7 from the second, and the rest from the third."""
    return _from_2(_from_1(first, second), third)


@helper
def planes_of(pixels: Array, start: int) -> tuple[Any, Any, Any]:
    """Returns the channels of a block of float32 RGB."""
    a, b, c = load(pixels, start, BLOCK), load(pixels, start + 8, BLOCK), load(pixels, start + 16, BLOCK)
    green, blue = _woven(c, a, b), _woven(b, c, a)
    return _woven(a, b, c), _back_1(green, green), _back_2(blue, blue)


@helper
def _row(colours: Array, at: int, frame: int, channel: int) -> tuple[float, float, float, float]:
    row = colours[at, frame if colours.shape[1] > 1 else 0, channel]
    return row[0], row[1], row[2], row[3]


@helper
def mixer(colours: Array, at: int, frame: int, bounded: bool, fill: float) -> Any:
    """Returns one frame's matrix and bounds as plain numbers, which can stay in registers."""
    matrix = _row(colours, at, frame, 0), _row(colours, at, frame, 1), _row(colours, at, frame, 2)
    return matrix, (float32(0 if bounded else -3e38), float32(255 if bounded else 3e38), fill)


@helper
def _mixed(rgb: Any, cover: Any, row: Any, bounds: Any) -> Any:
    (r, g, b), (low, high, fill) = rgb, bounds
    value = cover * row[3] + r * row[0] + g * row[1] + b * row[2]
    return minimum(maximum(value, low), cover * high) + (cover * -fill + fill)


@helper
def put_rgb(rgb: Any, cover: Any, mixing: Any, writing: Any, line: Any, x: int) -> None:
    """Writes a whole block from pixel x on."""
    matrix, bounds = mixing
    r, g = _mixed(rgb, cover, matrix[0], bounds), _mixed(rgb, cover, matrix[1], bounds)
    b = _mixed(rgb, cover, matrix[2], bounds)
    g, b = _on_1(g, g), _on_2(b, b)
    put(_woven(r, g, b), writing, line, 3 * x)
    put(_woven(b, r, g), writing, line, 3 * x + 8)
    put(_woven(g, b, r), writing, line, 3 * x + 16)


@helper
def put_block(block: Array, cover: Any, mixing: Any, writing: Any, line: Any, x: int) -> None:
    """Writes as much of `block` [C·BLOCK] as the row has room for. Without three channels, each is taken as grey."""
    channels = len(block) // BLOCK
    for channel in range(channels):
        own, row = load(block, BLOCK * channel, BLOCK), mixing[0][channel if channels == 3 else 0]
        rgb = (
            (load(block, 0, BLOCK), load(block, 8, BLOCK), load(block, 16, BLOCK)) if channels == 3 else (own, own, own)
        )
        mixed = _mixed(rgb, cover, row, mixing[1])
        for lane in range(BLOCK):
            place = channels * (x + ORDER[lane]) + channel
            if place < writing[1][2]:
                put(filled(mixed[lane], 1), writing, line, place)


def colouring(target: Target, colours: Array | None, bounded: bool) -> tuple[Array, bool, Array]:
    """Checks the matrices, and adds a `block`."""
    _, frames, _, _, channels = target.out.shape
    colours = SAME_COLOURS[None, None].repeat(len(target.rows), axis=0) if colours is None else colours
    if colours.shape not in ((len(target.rows), 1, 3, 4), (len(target.rows), frames, 3, 4)):
        raise ValueError(MISFIT)
    return colours, bounded, np.zeros(BLOCK * channels, np.float32)
