"""Kernels that treat every value alike: rounding and blending."""

import numpy as np
from numba import float32, int32, uint64

from datamods.buffers import aligned_empty
from datamods.jit import MISFIT, kernel

Array = np.ndarray


@kernel
def _round(values: Array, out: Array) -> None:
    for i in range(uint64(len(out))):
        out[i] = int32(min(float32(255), max(float32(0), values[i])) + float32(0.5))


def rounded(values: Array) -> Array:
    """Returns float32 as the nearest uint8, with halves rounded up."""
    out = aligned_empty(values.shape, np.uint8)
    _round(values.ravel(), out.ravel())
    return out


@kernel
def _blend(ours: Array, rows: Array, theirs: Array, weights: Array, boxes: Array) -> None:
    for at in range(len(rows)):
        weight, first, count = weights[at], uint64(boxes[at, 0]), uint64(boxes[at, 2] - boxes[at, 0])
        for frame in range(ours.shape[1]):
            for y in range(boxes[at, 1], boxes[at, 3]):
                own, other = ours[rows[at], frame, y], theirs[at, frame, y]
                for i in range(count):
                    own[first + i] = own[first + i] * (float32(1) - weight) + other[first + i] * weight


def blend(ours: Array, rows: Array, theirs: Array, weights: Array, boxes: Array) -> None:
    """Moves `ours[rows[i]]` towards `theirs[i]`, both [T, H, W, C], by `weights[i]`, within (x0, y0, x1, y1)."""
    count, (_, frames, height, width, channels) = len(rows), ours.shape
    shaped = (theirs.shape, weights.shape, boxes.shape) == ((count, *ours.shape[1:]), (count,), (count, 4))
    if not (shaped and ours.flags.c_contiguous and 0 <= rows.min() <= rows.max() < len(ours)):
        raise ValueError(MISFIT)
    boxes = boxes.clip(0, [width, height] * 2).astype(int) * ([channels, 1] * 2)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2])
    _blend(
        ours.reshape(-1, frames, height, width * channels),
        rows,
        theirs.reshape(count, frames, height, -1),
        weights,
        boxes,
    )
