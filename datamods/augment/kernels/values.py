"""Kernels that treat every value alike: rounding, noise and blending."""

import functools
from statistics import NormalDist

import numpy as np
from numba import float32, int32, uint32, uint64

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


@functools.cache
def _quantiles() -> Array:
    upper = np.fromiter(map(NormalDist().inv_cdf, ((np.arange(2**15, 2**16) + 0.5) / 2**16).tolist()), np.float32)
    return np.append(-upper[::-1], upper)


@kernel
def _add_noise(
    values: Array, keys: Array, quantiles: Array, std: float, low: float, high: float, picks: Array, normal: Array
) -> None:
    """Hashing, looking up and adding are three loops over a block, so that the first and the last vectorise."""
    for row in range(len(values)):
        for start in range(0, values.shape[1], len(picks)):
            first, count, key, salt = (
                uint64(start),
                uint64(min(len(picks), values.shape[1] - start)),
                keys[row, 0],
                keys[row, 1],
            )
            for i in range(count):
                bits = uint32(uint32(first + i) * uint32(0x9E3779B1) + key)
                bits = uint32(uint32(bits ^ (bits >> uint32(16)) ^ salt) * uint32(0x7FEB352D))
                picks[i] = uint32(uint32(bits ^ (bits >> uint32(15))) * uint32(0x846CA68B)) >> uint32(16)
            for i in range(count):
                normal[i] = quantiles[picks[i]]
            for i in range(count):
                values[row, first + i] = min(max(values[row, first + i] + normal[i] * std, low), high)


def add_noise(values: Array, keys: Array, std: float, bounds: tuple[float, float]) -> Array:
    """Adds Gaussian noise to float32 [n, ...] from uint32 `keys` [n, 2], in place if it can, and clips.

    A hash picks one of 65,536 quantiles, out to 4.3 sigma, which is several times as fast as NumPy's generators.
    """
    if keys.shape != (len(values), 2):
        raise ValueError(MISFIT)
    values = np.require(values, np.float32, ["C", "W"])
    rows = values.reshape(len(values), -1)
    scratch = np.empty(1024, np.uint32), np.empty(1024, np.float32)
    _add_noise(rows, keys, _quantiles(), np.float32(std), np.float32(bounds[0]), np.float32(bounds[1]), *scratch)
    return values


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
