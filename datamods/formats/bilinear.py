"""Bilinear resizing without antialiasing, in float32: down the rows, and then across."""

import functools

import numpy as np
from numba import float32, uint64

from datamods.jit import exact_kernel

Array = np.ndarray


@functools.lru_cache(1024)
def _taps(old: int, new: int, method: str, channels: int) -> tuple[Array, Array]:
    """Returns the two places [2, new·channels] that each value lies between, and the weight of the second."""
    places = np.arange(new)
    if method == "corners":
        at = places * (old - 1) / max(new - 1, 1)
    else:
        at = places * old / new if method == "legacy" else np.clip((places + 0.5) * old / new - 0.5, 0, old - 1)
    low = at.astype(np.intp)
    pairs = np.stack([low, np.minimum(low + 1, old - 1)])[..., None] * channels + np.arange(channels)
    return pairs.reshape(2, -1).astype(np.uint32), (at - low).astype(np.float32).repeat(channels)


@exact_kernel
def _resize(
    image: Array, out: Array, rows: Array, down: Array, columns: Array, across: Array, line: Array, ends: Array
) -> None:
    for y in range(uint64(len(out))):
        top, bottom, weight = uint64(rows[0, y]), uint64(rows[1, y]), down[y]
        for x in range(uint64(len(line))):
            upper = float32(image[top, x])
            line[x] = upper + (float32(image[bottom, x]) - upper) * weight
        for x in range(uint64(len(across))):  # Apart from the arithmetic, which then runs on vectors.
            ends[0, x], ends[1, x] = line[columns[0, x]], line[columns[1, x]]
        for x in range(uint64(len(across))):
            value = ends[0, x] + (ends[1, x] - ends[0, x]) * across[x]
            if out.itemsize == 1:
                out[y, x] = np.int32(np.rint(value))
            else:
                out[y, x] = value


def bilinear(image: Array, size: tuple[int, int], method: str) -> Array:
    """Resizes [H, W, C]. uint8 stays so, and any other type becomes float32."""
    (height, width, channels), kind = image.shape, np.uint8 if image.dtype == np.uint8 else np.float32
    if not image.size:
        raise ValueError("An empty picture cannot be resized.")
    flat = np.ascontiguousarray(image, kind).reshape(height, -1)
    flat.flags.writeable = False  # One signature, and so one compilation.
    out = np.empty((size[0], size[1] * channels), kind)
    scratch = np.empty(width * channels, np.float32), np.empty((2, size[1] * channels), np.float32)
    _resize(flat, out, *_taps(height, size[0], method, 1), *_taps(width, size[1], method, channels), *scratch)
    return out.reshape(*size, channels)
