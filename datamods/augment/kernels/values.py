"""Kernels that treat every value alike: rounding, noise and blending."""

import functools
import math
from statistics import NormalDist

import numpy as np
from numba import float32, int32, uint32, uint64

from datamods.buffers import aligned_empty
from datamods.jit import MISFIT, helper, kernel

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


@helper
def _pick(number: int, key: int, salt: int) -> int:
    """Hashes a number to 16 bits."""
    bits = uint32(uint32(number) * uint32(0x9E3779B1) + key)
    bits = uint32(uint32(bits ^ (bits >> uint32(16)) ^ salt) * uint32(0x7FEB352D))
    return uint32(uint32(bits ^ (bits >> uint32(15))) * uint32(0x846CA68B)) >> uint32(16)


@kernel
def _add_noise(
    values: Array, keys: Array, quantiles: Array, stds: Array, low: float, high: float, picks: Array, normal: Array
) -> None:
    """Hashing, looking up and adding are three loops over a block, so that the first and the last vectorise."""
    for row in range(len(values)):
        std = stds[row]
        for start in range(0, values.shape[1], len(picks)):
            first, count, key, salt = (
                uint64(start),
                uint64(min(len(picks), values.shape[1] - start)),
                keys[row, 0],
                keys[row, 1],
            )
            for i in range(count):
                picks[i] = _pick(first + i, key, salt)
            for i in range(count):
                normal[i] = quantiles[picks[i]]
            for i in range(count):
                values[row, first + i] = min(max(values[row, first + i] + normal[i] * std, low), high)


def add_noise(values: Array, keys: Array, stds: Array, bounds: tuple[float, float]) -> Array:
    """Adds Gaussian noise to float32 [n, ...] from uint32 `keys` [n, 2] and `stds` [n], in place if it can, and clips.

    A hash picks one of 65,536 quantiles, out to 4.3 sigma, which is several times as fast as NumPy's generators.
    """
    if (keys.shape, stds.shape) != ((len(values), 2), (len(values),)):
        raise ValueError(MISFIT)
    values = np.require(values, np.float32, ["C", "W"])
    rows = values.reshape(len(values), -1)
    scratch = np.empty(1024, np.uint32), np.empty(1024, np.float32)
    _add_noise(
        rows, keys, _quantiles(), stds.astype(np.float32), np.float32(bounds[0]), np.float32(bounds[1]), *scratch
    )
    return values


@functools.cache
def _shot_noise(photons: int) -> Array:
    """Returns [256, 4096]: for each level, that many quantiles of its error when white is this many photons."""
    counts, shares = np.arange(2 * photons + 40), (np.arange(4096) + 0.5) / 4096
    means = np.arange(256)[:, None] * photons / 255
    chances = np.exp(counts * np.log(means.clip(1e-300)) - means - [math.lgamma(n + 1) for n in counts.tolist()])
    found = np.array([row.searchsorted(shares) for row in chances.cumsum(axis=1)])
    return ((found - means) * 255 / photons).astype(np.float32)


@kernel
def _mark_levels(levels: Array, seen: Array) -> None:
    for i in range(uint64(len(levels))):
        seen[levels[i]] = True


@kernel
def _look_up_noise(levels: Array, table: Array, key: int, salt: int, out: Array) -> None:
    for i in range(uint64(len(levels))):
        out[i] = table[levels[i], _pick(i, key, salt) >> uint32(4)]


def poisson_noise(levels: Array, keys: Array) -> Array:
    """Returns float32 shot noise for uint8 `levels`, from two 32-bit `keys`, as `add_noise` picks quantiles."""
    if levels.dtype != np.uint8 or not levels.size:
        raise ValueError(MISFIT)
    seen, out = np.zeros(256, bool), np.empty(levels.shape, np.float32)
    _mark_levels(levels.ravel(), seen)
    _look_up_noise(
        levels.ravel(), _shot_noise(1 << int(seen.sum() - 1).bit_length()), *keys.astype(np.uint32), out.ravel()
    )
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
