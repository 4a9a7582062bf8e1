"""As `warp`, for maps that turn nothing. They part into rows and columns, so antialiasing costs two more taps in each.

Rows are blended first, since they lie in order. A row of the output then reads one row of floats, which is still in
the processor's fastest cache. Filtering with OpenCV and then warping took over twice as long.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, types, uint64

from datamods.augment.kernels.memory import address, fetch_ahead, finish_streaming
from datamods.augment.kernels.paint import ROWS_AHEAD, Target, Windows, colouring, fits, mix_colours, placing, write_row
from datamods.augment.kernels.warp import largest_window, neighbours
from datamods.buffers import aligned_empty
from datamods.jit import MISFIT, helper, intrinsic, kernel

Array = np.ndarray

_LANES = 8  # Two RGB pixels, and two lanes to spare.


def _rgb_blender(pairs: int) -> Any:
    """Makes a helper that weighs this many pairs of pixels from `row[start]` on. It writes their sum, and a spare."""

    def blend(_: Any, row: Any, start: Any, weights: Any, x: Any, out: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            index, (vector, half) = arguments[1].type, (ir.VectorType(ir.FloatType(), n) for n in (_LANES, 4))

            def load(kind: Any, array: Any, first: Any, offset: int) -> Any:
                place = array, builder.add(first, index(offset))
                return builder.load(address(context, builder, kind, place, index(_LANES), vector), align=4)

            def lanes(first: int) -> Any:
                return builder.shuffle_vector(
                    total, total, ir.VectorType(ir.IntType(32), 4)([*range(first, first + 4)])
                )

            own, total = builder.mul(arguments[3], index(2 * _LANES)), None
            for pair in range(pairs):
                values = load(row, arguments[0], arguments[1], 6 * pair)
                part = builder.fmul(values, load(weights, arguments[2], own, _LANES * pair), flags=["contract"])
                total = builder.fadd(total, part, flags=["contract"]) if pair else part
            pixel = address(context, builder, out, (arguments[4], builder.mul(arguments[3], index(3))), index(4), half)
            builder.store(builder.fadd(lanes(0), lanes(3)), pixel, align=4)

        return types.none(row, types.intp, weights, types.intp, out), generate

    return intrinsic(blend)


_blend_two, _blend_four = _rgb_blender(1), _rgb_blender(2)


@helper
def _four_taps(first: float, second: float, spread: float) -> tuple[float, float, float, float]:
    """Joins the weights of two neighbours with the filter (spread, 1 - 2·spread, spread)."""
    rest = float32(1) - float32(2) * spread
    return first * spread, first * rest + second * spread, first * spread + second * rest, second * spread


@helper
def _blend_rows(
    values: Array, start: int, stride: int, last: int, line: int, taps: Any, length: int, out: Array
) -> None:
    """Blends the rows from the one before `line` on. The first and the `last` repeat."""
    (a, b, c, d), above, below = taps, uint64(start + line * stride), uint64(start + min(line + 1, last) * stride)
    if a == 0 and d == 0:
        for i in range(uint64(length)):
            out[i] = b * values[above + i] + c * values[below + i]
    else:
        top, bottom = uint64(start + max(line - 1, 0) * stride), uint64(start + min(line + 2, last) * stride)
        for i in range(uint64(length)):
            out[i] = a * values[top + i] + b * values[above + i] + c * values[below + i] + d * values[bottom + i]


@kernel
def _stretch(
    values: Array, starts: Array, strides: Array, rows: Array, writing: Any,
    colours: Array, bounded: bool, planes: Array, line: Array,
    sides: Array, inverses: Array, spreads: Array, reflect: bool, fill: float,
    padded: Array, inner: Array, pixels: Array, taps: Array, columns: Array, across: Array, lines: Array, down: Array,
) -> bool:  # fmt: skip
    """`padded` is one row, with its edges repeated: a pixel before `inner`, and two after."""
    (frames, height, _), channels, width = writing[1], len(planes) - 1, planes.shape[1]
    for at in range(len(rows)):
        w, h, xx, x1 = sides[at, 0], sides[at, 1], inverses[at, 0, 0], inverses[at, 0, 2]
        yy, y1, length, wide = inverses[at, 1, 1], inverses[at, 1, 2], w * channels, spreads[at, 0] > 0
        finite = abs(xx) + abs(x1) + abs(yy) + abs(y1) < 1e15
        if not (finite and w > 0 and fits(values, starts[at], strides[at], h, length, writing, rows[at])):
            return False
        neighbours(xx, xx * 0.5 + x1 - 0.5, w, reflect, columns, across)
        neighbours(yy, yy * 0.5 + y1 - 0.5, h, reflect, lines, down)
        for x in range(width):
            a, b, c, d = _four_taps(across[0, x], across[1, x], spreads[at, 0])
            a, b, c, d = (a, b, c, d) if wide else (b, c, a, d)
            columns[x], i = (columns[x] + (0 if wide else 1)) * channels, 2 * _LANES * x
            for lane in range(i, i + 3):
                taps[lane], taps[lane + 3], taps[lane + _LANES], taps[lane + _LANES + 3] = a, b, c, d
        for frame in range(frames):
            fetched = 0
            for y in range(height):
                fetched = max(fetched, lines[y])
                while fetched < min(lines[y] + 2 + ROWS_AHEAD, h):
                    fetch_ahead(values, starts[at, frame] + fetched * strides[at], length)
                    fetched += 1
                weights = _four_taps(down[0, y], down[1, y], spreads[at, 1])
                _blend_rows(values, starts[at, frame], strides[at], h - 1, lines[y], weights, length, inner)
                for c in range(channels):
                    padded[c] = inner[c]
                    inner[length + c] = inner[length + channels + c] = inner[length - channels + c]
                if channels == 3:
                    if wide:
                        for x in range(uint64(width)):
                            _blend_four(padded, columns[x], taps, x, pixels)
                    else:
                        for x in range(uint64(width)):
                            _blend_two(padded, columns[x], taps, x, pixels)
                    for x in range(uint64(width)):
                        i = uint64(3) * x
                        planes[0, x], planes[1, x], planes[2, x] = (
                            pixels[i],
                            pixels[i + uint64(1)],
                            pixels[i + uint64(2)],
                        )
                else:
                    for c in range(uint64(channels)):
                        for x in range(uint64(width)):
                            i, j, step = uint64(columns[x]) + c, uint64(2 * _LANES) * x, uint64(channels)
                            value = taps[j] * padded[i] + taps[j + uint64(3)] * padded[i + step]
                            if wide:
                                value += taps[j + uint64(_LANES)] * padded[i + uint64(2) * step]
                                value += taps[j + uint64(_LANES + 3)] * padded[i + uint64(3) * step]
                            planes[c, x] = value
                cover = down[0, y] + down[1, y]
                for x in range(uint64(width)):
                    planes[channels, x] = min((across[0, x] + across[1, x]) * cover, float32(1))
                mix_colours(planes, colours, at, frame, bounded, fill, line)
                write_row(line, 0, writing, rows[at], frame, y)
    finish_streaming()
    return True


def stretch(
    windows: Windows, target: Target, colours: Array, bounded: bool,
    sides: Array, inverses: Array, fill: float | None, spreads: Array,
) -> None:  # fmt: skip
    """As `warp`. Along x and y, each window is first smoothed by the taps (s, 1 - 2s, s) of its `spreads` [n, 2]."""
    (height, width, channels), (wide, _) = target.out.shape[-3:], largest_window(target, sides, inverses)
    padded, taps = (
        np.zeros((wide + 3) * channels + _LANES, np.float32),
        aligned_empty((2 * _LANES * width,), np.float32),
    )
    taps[:] = 0  # The spare lanes must hold no tiny numbers, which are slow to multiply.
    axes = [part for side in (width, height) for part in (np.empty(side, np.int32), np.empty((2, side), np.float32))]
    done = spreads.shape == sides.shape and _stretch(
        *placing(windows, target), *colouring(target, colours, bounded),
        sides, inverses, spreads, fill is None, np.float32(fill or 0),
        padded, padded[channels:], np.empty(3 * width + 1, np.float32), taps, *axes,
    )  # fmt: skip
    if not done:
        raise ValueError(MISFIT)
