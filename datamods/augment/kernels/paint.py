"""Writes windows of pictures into a batch: as they are, or recoloured.

The work goes a row at a time, so that what lies between its steps stays in the processor's fastest cache.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, uint64

from datamods.augment.kernels.memory import LINE, fetch_ahead, finish_streaming, staged_at, stream
from datamods.buffers import aligned_empty
from datamods.jit import MISFIT, helper, kernel

Array = np.ndarray

ROWS_AHEAD = 4
_RUN = 384  # Values that are streamed at a time. So few are on their way while the next are computed.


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
    shift: Array = np.zeros((1, 1, 1), np.float32)  # [1 or T, 1 or H, 1 or W·C]
    gain: Array = np.ones(1, np.float32)  # [1], or as long as the last axis of `shift`.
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
def write_row(values: Array, start: int, writing: Any, row: int, frame: int, y: int) -> None:
    """Writes one row of a picture. Those of one picture come in order."""
    out, (frames, height, length), shift, gain, final, staged = writing
    origin = row * frames * height * length
    streams = final and out.ctypes.data % LINE == 0
    shift_t, shift_y = uint64(frame if shift.shape[0] > 1 else 0), uint64(y if shift.shape[1] > 1 else 0)
    for part in range(0, length, _RUN):
        place, count = origin + (frame * height + y) * length + part, min(_RUN, length - part)
        written, at = (staged, uint64(staged_at(out, place))) if streams else (out, uint64(place))
        first, column = uint64(start + part), uint64(part)
        if shift.shape[2] == 1:
            added, factor = shift[shift_t, shift_y, 0], gain[0]
            for i in range(uint64(count)):
                written[at + i] = (values[first + i] + added) * factor
        elif len(gain) == 1:
            factor = gain[0]
            for i in range(uint64(count)):
                written[at + i] = (values[first + i] + shift[shift_t, shift_y, column + i]) * factor
        else:
            for i in range(uint64(count)):
                written[at + i] = (values[first + i] + shift[shift_t, shift_y, column + i]) * gain[column + i]
        if streams:
            stream(staged, out, place, count, origin, origin + frames * height * length)


@helper
def mix_colours(planes: Array, colours: Array, at: int, frame: int, bounded: bool, fill: float, line: Array) -> None:
    """Recolours and interleaves `planes` [C + 1, W], the last of which is the share of each pixel that is picture.

    The others are already scaled by that share. The rest is padding, which keeps its `fill` whatever the colour.
    """
    t, channels = frame if colours.shape[1] > 1 else 0, uint64(len(planes) - 1)
    rr, rg, rb, r1 = colours[at, t, 0, 0], colours[at, t, 0, 1], colours[at, t, 0, 2], colours[at, t, 0, 3]
    gr, gg, gb, g1 = colours[at, t, 1, 0], colours[at, t, 1, 1], colours[at, t, 1, 2], colours[at, t, 1, 3]
    br, bg, bb, b1 = colours[at, t, 2, 0], colours[at, t, 2, 1], colours[at, t, 2, 2], colours[at, t, 2, 3]
    low, high = float32(0 if bounded else -3e38), float32(255 if bounded else 3e38)
    if channels == 3:
        for x in range(uint64(planes.shape[1])):
            r, g, b, cover = planes[0, x], planes[1, x], planes[2, x], planes[3, x]
            top, padding, i = high * cover, fill - fill * cover, uint64(3) * x
            line[i] = min(max(r1 * cover + rr * r + rg * g + rb * b, low), top) + padding
            line[i + uint64(1)] = min(max(g1 * cover + gr * r + gg * g + gb * b, low), top) + padding
            line[i + uint64(2)] = min(max(b1 * cover + br * r + bg * g + bb * b, low), top) + padding
    else:
        for c in range(channels):
            for x in range(uint64(planes.shape[1])):
                cover = planes[channels, x]
                value = min(max(r1 * cover + (rr + rg + rb) * planes[c, x], low), high * cover)
                line[channels * x + c] = value + (fill - fill * cover)


@kernel
def _scale(values: Array, starts: Array, strides: Array, rows: Array, writing: Any) -> bool:
    frames, height, length = writing[1]
    for at in range(len(rows)):
        if not fits(values, starts[at], strides[at], height, length, writing, rows[at]):
            return False
        for frame in range(frames):
            for y in range(height):
                fetch_ahead(values, starts[at, frame] + (y + ROWS_AHEAD) * strides[at], length)
                write_row(values, starts[at, frame] + y * strides[at], writing, rows[at], frame, y)
    finish_streaming()
    return True


@kernel
def _recolour(
    values: Array, starts: Array, strides: Array, rows: Array, writing: Any,
    colours: Array, bounded: bool, planes: Array, line: Array, mirrored: Array,
) -> bool:  # fmt: skip
    (frames, height, length), channels, width = writing[1], uint64(len(planes) - 1), uint64(planes.shape[1])
    for x in range(width):
        planes[channels, x] = 1
    for at in range(len(rows)):
        if not fits(values, starts[at], strides[at], height, length, writing, rows[at]):
            return False
        for frame in range(frames):
            for y in range(height):
                fetch_ahead(values, starts[at, frame] + (y + ROWS_AHEAD) * strides[at], length)
                first, last = uint64(starts[at, frame] + y * strides[at]), width - uint64(1)
                if channels == 3 and mirrored[at]:
                    for x in range(width):
                        i = first + uint64(3) * x
                        r, g, b = values[i], values[i + uint64(1)], values[i + uint64(2)]
                        planes[0, last - x], planes[1, last - x], planes[2, last - x] = r, g, b
                elif channels == 3:
                    for x in range(width):
                        i = first + uint64(3) * x
                        r, g, b = values[i], values[i + uint64(1)], values[i + uint64(2)]
                        planes[0, x], planes[1, x], planes[2, x] = r, g, b
                else:
                    for c in range(channels):
                        for x in range(width):
                            planes[c, last - x if mirrored[at] else x] = values[first + channels * x + c]
                mix_colours(planes, colours, at, frame, bounded, float32(0), line)
                write_row(line, 0, writing, rows[at], frame, y)
    finish_streaming()
    return True


def placing(windows: Windows, target: Target) -> tuple[Any, ...]:
    """Checks the shapes. Each kernel checks the starts, strides and rows before it reads a picture."""
    out, rows, shift, gain, final = target
    (_, frames, height, width, channels), (times, lines, length) = out.shape, shift.shape
    alike = windows.starts.shape == (len(rows), frames) and windows.strides.shape == rows.shape
    alike = alike and out.flags.c_contiguous and out.dtype == np.float32 and gain.shape in ((1,), (length,))
    if not (alike and times in (1, frames) and lines in (1, height) and length in (1, width * channels) and out.size):
        raise ValueError(MISFIT)
    staged = aligned_empty((_RUN + LINE,), np.float32)
    return *windows, rows, (out.ravel(), (frames, height, width * channels), shift, gain, final, staged)


def colouring(target: Target, colours: Array, bounded: bool) -> tuple[Array | bool, ...]:
    _, frames, _, width, channels = target.out.shape
    if colours.shape not in ((len(target.rows), 1, 3, 4), (len(target.rows), frames, 3, 4)):
        raise ValueError(MISFIT)
    return (
        colours,
        bounded,
        aligned_empty((channels + 1, width), np.float32),
        aligned_empty((width * channels,), np.float32),
    )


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
        done = _recolour(*placing(windows, target), *colouring(target, colours, bounded), flips)
    if not done:
        raise ValueError(MISFIT)
