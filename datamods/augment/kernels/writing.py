"""What every kernel that paints has in common: where it reads, where it writes, and how it scales on the way."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import float32

from datamods.augment.kernels.memory import can_stream
from datamods.jit import MISFIT, helper
from datamods.lanes import cast, load, load_like, store, store_past_caches

Array = np.ndarray

ROWS_AHEAD = 4


class Windows(NamedTuple):
    """Parts of n pictures of T frames each."""

    values: Array  # The flat array that they lie in.
    starts: Array  # [n, T]: where the first row of each frame's window begins.
    strides: Array  # [n]: elements from one row to the next.

    @classmethod
    def of(cls, pictures: Array) -> "Windows":
        """Describes the whole of [n, T, H, W, C]."""
        count, frames, height, width, channels = pictures.shape
        starts = np.arange(0, pictures.size, height * width * channels).reshape(count, frames)
        return cls(read_only(pictures), starts, np.full(count, width * channels))


class Target(NamedTuple):
    """Picture i is written to `out[rows[i]]`, as (value + shift) · gain."""

    out: Array  # float32 [N, T, H, W, C]
    rows: Array  # [n]
    scaling: tuple[Array, Array] | None = None  # `shift` [1 or T, 1 or H, W·C] and `gain` [W·C].
    final: bool = False  # Whether nothing reads it again soon, so that it need not stay in the processor's caches.


def read_only(array: Array) -> Array:
    """Returns a flat view like those of the cache, so that one compiled kernel serves both."""
    flat = array.ravel()
    flat.flags.writeable = False
    return flat


@helper
def fits(values: Array, starts: Array, stride: int, height: int, length: int, writing: Any, row: int) -> bool:
    """Returns whether a picture's frames lie within `values`, and its place within the output."""
    out, (frames, lines, each) = writing[:2]
    within = 0 < height < 2**31 and 0 < length <= stride < 2**31 and 0 <= row < len(out) // (frames * lines * each)
    for frame in range(frames):
        within = within and 0 <= starts[frame] <= len(values) - (height - 1) * stride - length
    return within


@helper
def row_of(writing: Any, row: int, frame: int, y: int) -> tuple[int, int, bool]:
    """Returns where one row of a picture starts in the output and in `shift`, and whether it bypasses the caches."""
    out, (frames, height, length), _, steps, _, final = writing
    place = ((row * frames + frame) * height + y) * length
    return place, frame * steps[0] + y * steps[1], final and can_stream(out, length)


@helper
def put(lanes: Any, writing: Any, line: Any, x: int) -> None:
    """Scales values, and writes them at x in a `row_of` the output. x is a multiple of 4, unless they are single."""
    out, _, shift, _, gain, _ = writing
    scaled = (cast(lanes, float32) + load_like(shift, line[1] + x, lanes)) * load_like(gain, x, lanes)
    if line[2] and len(lanes) > 1:
        store_past_caches(out, line[0] + x, scaled)
    else:
        store(out, line[0] + x, scaled)


@helper
def put_row(values: Array, start: int, writing: Any, line: Any) -> None:
    length, x = writing[1][2], 0
    while x + 16 <= length:
        put(load(values, start + x, 16), writing, line, x)
        x += 16
    while x + 4 <= length:
        put(load(values, start + x, 4), writing, line, x)
        x += 4
    while x < length:
        put(load(values, start + x, 1), writing, line, x)
        x += 1


@functools.lru_cache(16)
def _unscaled(length: int) -> tuple[Array, Array]:
    return np.zeros((1, 1, length), np.float32), np.ones(length, np.float32)


def placing(windows: Windows, target: Target) -> tuple[Any, ...]:
    """Checks the shapes. Each kernel checks the starts, strides and rows before it reads a picture."""
    out, rows, scaling, final = target
    _, frames, height, width, channels = out.shape
    shift, gain = scaling or _unscaled(width * channels)
    times, lines, length = shift.shape
    alike = windows.starts.shape == (len(rows), frames) and windows.strides.shape == rows.shape
    alike = alike and out.flags.c_contiguous and out.dtype == np.float32 and gain.shape == (length,)
    if not (alike and times in (1, frames) and lines in (1, height) and length == width * channels and out.size):
        raise ValueError(MISFIT)
    steps = lines * length * (times > 1), length * (lines > 1)
    return *windows, rows, (out.ravel(), (frames, height, length), shift.ravel(), steps, gain, final)
