"""Dense labels from compact ones: heatmaps from joints, and masks from bits."""

import math

import numpy as np
from numba import float32, uint8, uint64

from datamods.augment.kernels.memory import can_stream, finish_streaming, stream
from datamods.buffers import aligned_empty
from datamods.jit import MISFIT, helper, kernel
from datamods.lanes import cast, load, store_past_caches

Array = np.ndarray

_REACH = 8  # Sigmas. Products of tinier values would be subnormal, and those are slow.


@helper
def _reached(centre: float, sigma: float, side: int) -> tuple[int, int]:
    low, high = np.floor(centre - 0.5 - _REACH * sigma) + 1, np.ceil(centre - 0.5 + _REACH * sigma)
    return int(min(float(side), max(0.0, low))), int(min(float(side), max(0.0, high)))


@kernel
def _heatmaps(
    points: Array,
    visible: Array,
    sigma: float,
    height: int,
    channels: int,
    across: Array,
    spans: Array,
    row: Array,
    out: Array,
) -> None:
    (joints, width), place = across.shape, 0
    depth, background, spread = uint64(channels), uint64(joints), -0.5 / sigma**2
    for at in range(len(points)):
        for joint in range(joints):
            spans[joint, 0], spans[joint, 1] = _reached(points[at, joint, 0], sigma, width)
            spans[joint, 2], spans[joint, 3] = _reached(points[at, joint, 1], sigma, height * visible[at, joint])
            for x in range(spans[joint, 0], spans[joint, 1]):
                across[joint, x] = math.exp((x + 0.5 - points[at, joint, 0]) ** 2 * spread)
        for y in range(height):
            for joint in range(joints):
                if spans[joint, 2] <= y < spans[joint, 3]:
                    down = float32(math.exp((y + 0.5 - points[at, joint, 1]) ** 2 * spread))
                    for column in range(uint64(spans[joint, 0]), uint64(spans[joint, 1])):
                        peak, pixel = down * across[uint64(joint), column], depth * column
                        row[pixel + uint64(joint)] = peak
                        if channels > joints:
                            row[background + pixel] = min(row[background + pixel], float32(1) - peak)
            stream(row, out, place)
            place += len(row)
            for joint in range(joints):  # The row is made blank again.
                if spans[joint, 2] <= y < spans[joint, 3]:
                    for column in range(uint64(spans[joint, 0]), uint64(spans[joint, 1])):
                        row[depth * column + uint64(joint)] = 0
                        if channels > joints:
                            row[background + depth * column] = 1
    finish_streaming()


def render_heatmaps(
    points: Array, visible: Array, size: tuple[int, int], sigma: float, background: bool = True
) -> Array:
    """Returns float32 [B, h, w, J] from `points` [B, J, 2] in heatmap pixels, and any `background` after those."""
    count, joints = visible.shape
    if points.shape != (count, joints, 2) or not sigma > 0:
        raise ValueError(MISFIT)
    out = aligned_empty((count, *size, joints + background), np.float32)
    scratch = np.empty((joints, size[1]), np.float32), np.empty((joints, 4), int)
    row = np.zeros(out.shape[2:], np.float32)
    row[:, joints:] = 1
    points, visible = np.array(points, np.float32, order="C"), np.array(visible, bool, order="C")
    _heatmaps(points, visible, float(sigma), size[0], joints + background, *scratch, row.ravel(), out.ravel())
    return out


@kernel
def _unpack(packed: Array, pixels: int, count: int, out: Array) -> None:
    place = 0
    for start in range(0, len(packed), pixels):
        for number in range(count):
            if can_stream(out, pixels):
                for i in range(0, pixels, 16):
                    store_past_caches(out, place + i, cast(load(packed, start + i, 16) >> number & 1, uint8))
            else:
                for i in range(uint64(pixels)):
                    out[uint64(place) + i] = packed[uint64(start) + i] >> number & 1
            place += pixels
    finish_streaming()


def unpack_masks(packed: Array, count: int) -> Array:
    """Returns bool [..., count, H, W, 1] from the lowest bits of whole numbers [..., H, W, 1]."""
    out, pixels = aligned_empty((*packed.shape[:-3], count, *packed.shape[-3:]), bool), math.prod(packed.shape[-3:])
    _unpack(packed.ravel(), pixels, count, out.ravel().view(np.uint8))
    return out
