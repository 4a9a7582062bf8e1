"""Writes windows of pictures into a batch: as they are, recoloured, or warped and recoloured.

The work goes a row at a time, so that what lies between its steps stays in the processor's fastest cache.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, uint64

from datamods.augment.kernels.jit import MISFIT, helper, kernel
from datamods.augment.kernels.memory import LINE, fetch_ahead, finish_streaming, staged_at, stream
from datamods.buffers import aligned_empty

Array = np.ndarray

_ROWS_AHEAD = 4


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
    gain: np.float32 = np.float32(1)
    final: bool = False  # Whether nothing reads it again soon, so that it need not stay in the processor's caches.


def read_only(array: Array) -> Array:
    """Returns a flat view like those of the cache, so that one compiled kernel serves both."""
    flat = array.ravel()
    flat.flags.writeable = False
    return flat


@helper
def _fits(values: Array, starts: Array, stride: int, height: int, length: int, writing: Any, row: int) -> bool:
    """Returns whether a picture's frames lie within `values`, and its place within the output."""
    out, (frames, lines, each) = writing[:2]
    fits = 0 < height < 2**31 and 0 < length <= stride < 2**31 and 0 <= row < len(out) // (frames * lines * each)
    for frame in range(frames):
        fits = fits and 0 <= starts[frame] <= len(values) - (height - 1) * stride - length
    return fits


@helper
def _write(values: Array, start: int, writing: Any, row: int, frame: int, y: int) -> None:
    """Writes one row of a picture. Those of one picture come in order."""
    out, (frames, height, length), shift, gain, final, staged = writing
    origin = row * frames * height * length
    place, streams = origin + (frame * height + y) * length, final and out.ctypes.data % LINE == 0
    written, first, at = staged if streams else out, uint64(start), uint64(staged_at(out, place) if streams else place)
    shift_t, shift_y = uint64(frame if shift.shape[0] > 1 else 0), uint64(y if shift.shape[1] > 1 else 0)
    if shift.shape[2] == 1:
        added = shift[shift_t, shift_y, 0]
        for i in range(uint64(length)):
            written[at + i] = (values[first + i] + added) * gain
    else:
        for i in range(uint64(length)):
            written[at + i] = (values[first + i] + shift[shift_t, shift_y, i]) * gain
    if streams:
        stream(staged, out, place, length, origin, origin + frames * height * length)


@helper
def _mix_colours(planes: Array, colours: Array, at: int, frame: int, bounded: bool, fill: float, line: Array) -> None:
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


@helper
def _neighbours(slope: float, origin: float, side: int, reflect: bool, firsts: Array, weights: Array) -> None:
    """For each x, finds the first of the two pixels around the place slope·x + origin, and both their weights [2, W].

    Padding has no weight. Mirrors go through the centres of the first and the last pixel.
    """
    a, b, last = float32(slope), float32(origin), float32(side - 1)
    period, peak = max(float32(2) * last, float32(1)), min(last, float32(1))
    for x in range(uint64(len(firsts))):
        place = a * float32(int32(x)) + b
        if reflect:
            place = min(abs(place - period * np.floor(place * (float32(1) / period) + float32(0.5))), last)
        first = max(min(np.floor(place), last - float32(1)), float32(0))
        firsts[x] = int32(first)
        weights[0, x] = max(float32(1) - abs(place - first), float32(0))
        weights[1, x] = max(peak - abs(place - first - float32(1)), float32(0))


@helper
def _interpolate_row(
    window: Array, words: Array, places: Array, offset: int, weights: Array, pairs: Array, halves: Array, planes: Array
) -> None:
    """Blends the pixel at each of `places` + `offset` with the one to its right, into `planes` [C, W].

    Reading costs by the piece and not by the byte, so two RGB pixels come as one of `words`, which overlap.
    """
    channels, first = uint64(len(planes)), uint64(offset)
    if channels == 3 and window.itemsize == 1:
        for x in range(uint64(len(places))):
            pairs[x] = words[uint64(3) * (first + uint64(places[x]))]
        for x in range(uint64(len(places))):
            low, high = halves[uint64(2) * x], halves[uint64(2) * x + uint64(1)]
            left, right = weights[0, x], weights[1, x]
            planes[0, x] = left * float32(int32(low & 255)) + right * float32(int32(low >> 24 & 255))
            planes[1, x] = left * float32(int32(low >> 8 & 255)) + right * float32(int32(high & 255))
            planes[2, x] = left * float32(int32(low >> 16 & 255)) + right * float32(int32(high >> 8 & 255))
    else:
        for c in range(channels):
            for x in range(uint64(len(places))):
                i = channels * (first + uint64(places[x])) + c
                planes[c, x] = weights[0, x] * window[i] + weights[1, x] * window[i + channels]


@kernel
def _scale(values: Array, starts: Array, strides: Array, rows: Array, writing: Any) -> bool:
    frames, height, length = writing[1]
    for at in range(len(rows)):
        if not _fits(values, starts[at], strides[at], height, length, writing, rows[at]):
            return False
        for frame in range(frames):
            for y in range(height):
                fetch_ahead(values, starts[at, frame] + (y + _ROWS_AHEAD) * strides[at], length)
                _write(values, starts[at, frame] + y * strides[at], writing, rows[at], frame, y)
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
        if not _fits(values, starts[at], strides[at], height, length, writing, rows[at]):
            return False
        for frame in range(frames):
            for y in range(height):
                fetch_ahead(values, starts[at, frame] + (y + _ROWS_AHEAD) * strides[at], length)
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
                _mix_colours(planes, colours, at, frame, bounded, float32(0), line)
                _write(line, 0, writing, rows[at], frame, y)
    finish_streaming()
    return True


@kernel
def _warp(
    values: Array, starts: Array, strides: Array, rows: Array, writing: Any,
    colours: Array, bounded: bool, planes: Array, line: Array,
    sides: Array, inverses: Array, reflect: bool, fill: float,
    window: Array, words: Array, pairs: Array, halves: Array, firsts: Array, weights: Array, blended: Array,
) -> bool:  # fmt: skip
    (frames, height, _), channels, width = writing[1], len(planes) - 1, uint64(planes.shape[1])
    columns, lines, places, across, down = firsts[0], firsts[1], firsts[2], weights[0], weights[1]
    above, below = blended[0], blended[1]
    for at in range(len(rows)):
        w, h = sides[at, 0], sides[at, 1]
        xx, xy, x1 = inverses[at, 0, 0], inverses[at, 0, 1], inverses[at, 0, 2]
        yx, yy, y1 = inverses[at, 1, 0], inverses[at, 1, 1], inverses[at, 1, 2]
        finite = abs(xx) + abs(xy) + abs(x1) + abs(yx) + abs(yy) + abs(y1) < 1e15
        if not (finite and w > 0 and _fits(values, starts[at], strides[at], h, w * channels, writing, rows[at])):
            return False
        next_row, upright = w if h > 1 else 0, xy == 0 and yx == 0
        for frame in range(frames):
            for y in range(h):  # Read in order, the window comes from memory much faster than along a slant.
                fetch_ahead(values, starts[at, frame] + (y + _ROWS_AHEAD) * strides[at], w * channels)
                source, target = uint64(starts[at, frame] + y * strides[at]), uint64(y * w * channels)
                for i in range(uint64(w * channels)):
                    window[target + i] = values[source + i]
            for past in range(w * h * channels, (w * h + 1) * channels):
                window[past] = 0  # It is read with a weight of 0, which would not cancel a stray NaN.
            held = -2  # Without a turn, each row of the window is interpolated once, and `above` holds this one.
            for y in range(height):
                if y == 0 or not upright:
                    _neighbours(xx, xx * 0.5 + xy * (y + 0.5) + x1 - 0.5, w, reflect, columns, across)
                _neighbours(yx, yx * 0.5 + yy * (y + 0.5) + y1 - 0.5, h, reflect, lines, down)
                if not upright:
                    for x in range(width):
                        places[x] = int32(lines[x] * int32(w)) + columns[x]
                read, offset = (columns, lines[0] * w) if upright else (places, 0)
                if upright and lines[0] == held + 1:
                    above, below = below, above
                elif not upright or lines[0] != held:
                    _interpolate_row(window, words, read, offset, across, pairs, halves, above)
                if not upright or lines[0] != held:
                    _interpolate_row(window, words, read, offset + next_row, across, pairs, halves, below)
                held = lines[0]
                for c in range(uint64(channels)):
                    for x in range(width):
                        planes[c, x] = down[0, x] * above[c, x] + down[1, x] * below[c, x]
                for x in range(width):
                    planes[channels, x] = min((across[0, x] + across[1, x]) * (down[0, x] + down[1, x]), float32(1))
                _mix_colours(planes, colours, at, frame, bounded, fill, line)
                _write(line, 0, writing, rows[at], frame, y)
    finish_streaming()
    return True


def _arguments(windows: Windows, target: Target) -> tuple[Any, ...]:
    """Checks the shapes. Each kernel checks the starts, strides and rows before it reads a picture."""
    out, rows, shift, gain, final = target
    (_, frames, height, width, channels), (times, lines, length) = out.shape, shift.shape
    alike = windows.starts.shape == (len(rows), frames) and windows.strides.shape == rows.shape
    alike = alike and out.flags.c_contiguous and out.dtype == np.float32
    if not (alike and times in (1, frames) and lines in (1, height) and length in (1, width * channels) and out.size):
        raise ValueError(MISFIT)
    staged = np.empty(width * channels + LINE, np.float32)
    return *windows, rows, (out.ravel(), (frames, height, width * channels), shift, gain, final, staged)


def _colouring(target: Target, colours: Array, bounded: bool) -> tuple[Array | bool, ...]:
    _, frames, _, width, channels = target.out.shape
    if colours.shape not in ((len(target.rows), 1, 3, 4), (len(target.rows), frames, 3, 4)):
        raise ValueError(MISFIT)
    return colours, bounded, np.empty((channels + 1, width), np.float32), np.empty(width * channels, np.float32)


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
        done = _scale(*_arguments(windows, target))
    else:
        flips = np.zeros(len(colours), bool) if mirrored is None else mirrored.reshape(len(colours))
        done = _recolour(*_arguments(windows, target), *_colouring(target, colours, bounded), flips)
    if not done:
        raise ValueError(MISFIT)


def warp(
    windows: Windows, target: Target, colours: Array, bounded: bool, sides: Array, inverses: Array, fill: float | None
) -> None:
    """As `paint`, by bilinear interpolation of windows of any size.

    Args:
        sides: [n, 2], each window's width and height.
        inverses: [n, 2, 3], from a place in the output to the place in the window.
        fill: What lies past a window's edge; None mirrors it.
    """
    width, channels = target.out.shape[-2:]
    wide, high = sides.max(axis=0).tolist()
    shaped = (sides.shape, inverses.shape) == ((len(target.rows), 2), (len(target.rows), 2, 3))
    if not (shaped and min(wide, high) > 0 and wide * high < 2**30 and max(wide, high) < 2**24):
        raise ValueError(MISFIT)
    window = aligned_empty(((wide * high + 1) * channels + 8,), windows.values.dtype)
    words, pairs = np.ndarray(window.nbytes - 7, np.uint64, window.data, strides=(1,)), np.empty(width, np.uint64)
    done = _warp(
        *_arguments(windows, target), *_colouring(target, colours, bounded),
        sides, inverses, fill is None, np.float32(fill or 0),
        window, words, pairs, pairs.view(np.uint32), np.empty((3, width), np.int32),
        np.empty((2, 2, width), np.float32), np.empty((2, channels, width), np.float32),
    )  # fmt: skip
    if not done:
        raise ValueError(MISFIT)
