"""Dense labels from compact ones: heatmaps from joints, and masks from bits."""

import math

import numpy as np
from numba import float32, uint64

from datamods.augment.kernels.memory import LINE, finish_streaming, staged_at, stream
from datamods.buffers import aligned_empty
from datamods.jit import MISFIT, helper, kernel

Array = np.ndarray

_REACH = 8  # Sigmas. Products of tinier values would be subnormal, and those are slow.
_RUN = 2048  # Mask values that are unpacked at a time.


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
    depth, length, spread = uint64(channels), width * channels, -0.5 / sigma**2
    for at in range(len(points)):
        for joint in range(joints):
            spans[joint, 0], spans[joint, 1] = _reached(points[at, joint, 0], sigma, width)
            spans[joint, 2], spans[joint, 3] = _reached(points[at, joint, 1], sigma, height * visible[at, joint])
            for x in range(spans[joint, 0], spans[joint, 1]):
                across[joint, x] = math.exp((x + 0.5 - points[at, joint, 0]) ** 2 * spread)
        for y in range(height):
            first = uint64(staged_at(out, place))
            background = first + uint64(joints)
            for i in range(uint64(length)):
                row[first + i] = 0
            for column in range(uint64(width if channels > joints else 0)):
                row[background + depth * column] = 1
            for joint in range(joints):
                if spans[joint, 2] <= y < spans[joint, 3]:
                    down = float32(math.exp((y + 0.5 - points[at, joint, 1]) ** 2 * spread))
                    for column in range(uint64(spans[joint, 0]), uint64(spans[joint, 1])):
                        peak, pixel = down * across[uint64(joint), column], depth * column
                        row[first + pixel + uint64(joint)] = peak
                        if channels > joints:
                            row[background + pixel] = min(row[background + pixel], float32(1) - peak)
            stream(row, out, place, length, 0, len(out))
            place += length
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
    row = np.empty(size[1] * (joints + 1) + LINE, np.float32)
    points, visible = np.array(points, np.float32, order="C"), np.array(visible, bool, order="C")
    _heatmaps(points, visible, float(sigma), size[0], joints + background, *scratch, row, out.ravel())
    return out


@kernel
def _unpack(packed: Array, bits: Array, staged: Array, out: Array) -> None:
    place, pixels = 0, packed.shape[1]
    for at in range(len(packed)):
        for number in range(len(bits)):
            for start in range(0, pixels, _RUN):
                bit, length, first = bits[number], min(_RUN, pixels - start), uint64(staged_at(out, place))
                for i in range(uint64(length)):
                    staged[first + i] = packed[at, uint64(start) + i] & bit != 0
                stream(staged, out, place, length, 0, len(out))
                place += length
    finish_streaming()


def unpack_masks(packed: Array, count: int) -> Array:
    """Returns bool [..., count, H, W, 1] from the lowest bits of whole numbers [..., H, W, 1]."""
    out, pixels = aligned_empty((*packed.shape[:-3], count, *packed.shape[-3:]), bool), math.prod(packed.shape[-3:])
    bits = (1 << np.arange(count)).astype(packed.dtype)
    _unpack(packed.reshape(-1, pixels), bits, np.empty(_RUN + LINE, np.uint8), out.ravel().view(np.uint8))
    return out
