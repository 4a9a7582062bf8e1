"""Dense labels from compact ones: heatmaps from joints, and masks from bits."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, types, uint64
from numba.extending import intrinsic

from datamods.augment.kernels.jit import MISFIT, helper, kernel
from datamods.buffers import aligned_empty

Array = np.ndarray

_LINE = 16  # Floats in a cache line.
_REACH = 8  # Sigmas. Products of tinier values would be subnormal, and those are slow.


@intrinsic
def _stream_line(_: Any, source: Any, start: Any, out: Any, place: Any) -> Any:
    """Copies one line to a place in `out` that starts one, without first fetching what was there from memory."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def pointer(at: int) -> Any:
            data = context.make_array(signature.args[at])(context, builder, arguments[at]).data
            return builder.bitcast(
                builder.gep(data, [arguments[at + 1]]), ir.VectorType(ir.FloatType(), _LINE).as_pointer()
            )

        store = builder.store(builder.load(pointer(0), align=4), pointer(2), align=4 * _LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.none(source, start, out, place), generate


@intrinsic
def _finish_streaming(_: Any) -> Any:
    """Other threads are not sure to see streamed lines until this."""
    return types.none(), lambda context, builder, *_: builder.fence("seq_cst") and None


@helper
def _reached(centre: float, sigma: float, side: int) -> tuple[int, int]:
    low, high = np.floor(centre - 0.5 - _REACH * sigma) + 1, np.ceil(centre - 0.5 + _REACH * sigma)
    return int(min(float(side), max(0.0, low))), int(min(float(side), max(0.0, high)))


@kernel
def _heatmaps(
    points: Array, visible: Array, sigma: float, height: int, across: Array, spans: Array, row: Array, out: Array
) -> None:
    """Each row is drawn in `row`, after what is left of the last, and its whole lines are streamed out."""
    (joints, width), place, left = across.shape, 0, 0
    depth, length, spread = uint64(joints + 1), width * (joints + 1), -0.5 / sigma**2
    for at in range(len(points)):
        for joint in range(joints):
            spans[joint, 0], spans[joint, 1] = _reached(points[at, joint, 0], sigma, width)
            spans[joint, 2], spans[joint, 3] = _reached(points[at, joint, 1], sigma, height * visible[at, joint])
            for x in range(spans[joint, 0], spans[joint, 1]):
                across[joint, x] = math.exp((x + 0.5 - points[at, joint, 0]) ** 2 * spread)
        for y in range(height):
            first, background = uint64(left), uint64(left + joints)
            for i in range(uint64(length)):
                row[first + i] = 0
            for column in range(uint64(width)):
                row[background + depth * column] = 1
            for joint in range(joints):
                if spans[joint, 2] <= y < spans[joint, 3]:
                    down = float32(math.exp((y + 0.5 - points[at, joint, 1]) ** 2 * spread))
                    for column in range(uint64(spans[joint, 0]), uint64(spans[joint, 1])):
                        peak, pixel = down * across[uint64(joint), column], depth * column
                        row[first + pixel + uint64(joint)] = peak
                        row[background + pixel] = min(row[background + pixel], float32(1) - peak)
            whole = (left + length) // _LINE * _LINE
            for start in range(0, whole, _LINE):
                _stream_line(row, start, out, place + start)
            place, left = place + whole, left + length - whole
            for rest in range(left):
                row[rest] = row[whole + rest]
    for rest in range(left):
        out[place + rest] = row[rest]
    _finish_streaming()


def render_heatmaps(points: Array, visible: Array, size: tuple[int, int], sigma: float) -> Array:
    """Returns float32 [B, h, w, J + 1] from `points` [B, J, 2] in heatmap pixels, with the background last."""
    count, joints = visible.shape
    if points.shape != (count, joints, 2) or not sigma > 0:
        raise ValueError(MISFIT)
    out = aligned_empty((count, *size, joints + 1), np.float32)
    scratch = np.empty((joints, size[1]), np.float32), np.empty((joints, 4), int)
    row = np.empty(size[1] * (joints + 1) + _LINE, np.float32)
    points, visible = np.array(points, np.float32, order="C"), np.array(visible, bool, order="C")
    _heatmaps(points, visible, float(sigma), size[0], *scratch, row, out.ravel())
    return out


@kernel
def _unpack(packed: Array, bits: Array, out: Array) -> None:
    for at in range(len(packed)):
        for number in range(len(bits)):
            bit = bits[number]
            for i in range(uint64(packed.shape[1])):
                out[at, number, i] = packed[at, i] & bit != 0


def unpack_masks(packed: Array, count: int) -> Array:
    """Returns bool [..., count, H, W, 1] from the lowest bits of whole numbers [..., H, W, 1]."""
    out, pixels = aligned_empty((*packed.shape[:-3], count, *packed.shape[-3:]), bool), math.prod(packed.shape[-3:])
    bits = (1 << np.arange(count)).astype(packed.dtype)
    _unpack(packed.reshape(-1, pixels), bits, out.reshape(-1, count, pixels).view(np.uint8))
    return out
