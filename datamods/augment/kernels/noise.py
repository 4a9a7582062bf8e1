"""Gaussian and shot noise. A hash of each value's place picks a quantile, so no state is kept."""

import functools
import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numba import float32, int32, uint64
from numpy.polynomial import Chebyshev, Polynomial

from datamods.augment.kernels.memory import finish_streaming
from datamods.augment.kernels.writing import Target, Windows, fits, placing, put, put_row, row_of
from datamods.buffers import aligned_empty
from datamods.jit import MISFIT, helper, kernel
from datamods.lanes import cast, load, maximum, minimum, reinterpret, store

Array = np.ndarray

_RUN = 64  # Values at a time. With fewer, each step waits for the one before it.
_STEP = 0x9E3779B1
_STEPS = np.arange(_RUN, dtype=np.uint32) * np.uint32(_STEP)


@functools.cache
def _polynomials() -> tuple[tuple[np.float32, ...], ...]:
    """Returns two, highest power first: log2(m) - 127 for m from 1 to 2, and a function of log2(1 - x²).

    That is the ratio to x of the normal quantile of (1 + x) / 2, as in Giles' inverse error function.
    """

    def ratio(logs: Array) -> Array:
        sides = np.sqrt(1 - 2**logs)
        return np.array([NormalDist().inv_cdf((1 + x) / 2) for x in sides]) / sides

    fits = Chebyshev.interpolate(lambda m: np.log2(m) - 127, 4, [1, 2]), Chebyshev.interpolate(ratio, 6, [-15, 0])
    return tuple(tuple(fit.convert(kind=Polynomial).coef[::-1].astype(np.float32)) for fit in fits)


@helper
def _picks(first: int, key: int, salt: int) -> Any:
    """Hashes each of the numbers from `first` on to 16 bits."""
    bits = load(_STEPS, 0, _RUN) + (first * _STEP + key)
    bits = (bits ^ bits >> 16 ^ salt) * 0x7FEB352D
    return cast((bits ^ bits >> 15) * 0x846CA68B >> 16, int32)


@helper
def _horner(at: Any, factors: Any) -> Any:
    total = at * factors[0] + factors[1]
    for power in range(2, len(factors)):
        total = total * at + factors[power]
    return total


@helper
def _normal(picks: Any, polynomials: Any) -> Any:
    """Returns the quantile of (pick + 0.5) / 65536, to 3e-4. Looking it up in a table took 1.7 times as long."""
    x = cast(picks, float32) * (1 / 32768) + (1 / 65536 - 1)
    bits = reinterpret(x * x * -1 + 1, int32)
    mantissa, exponent = reinterpret(bits & 0x7FFFFF ^ 0x3F800000, float32), cast(bits >> 23, float32)
    return _horner(_horner(mantissa, polynomials[0]) + exponent, polynomials[1]) * x


@kernel
def _add_noise(
    values: Array, starts: Array, strides: Array, rows: Array, writing: Any,
    keys: Array, polynomials: Any, stds: Array, low: float, high: float, short: Array,
) -> bool:  # fmt: skip
    """The last run of a row overlaps the one before it. A row of less than a run goes through `short`."""
    frames, height, length = writing[1]
    for at in range(len(rows)):
        if not fits(values, starts[at], strides[at], height, length, writing, rows[at]):
            return False
        for number in range(frames * height):
            frame, y = divmod(number, height)
            start, line = starts[at, frame] + y * strides[at], row_of(writing, rows[at], frame, y)
            for step in range(0, length, _RUN):
                x = max(min(step, length - _RUN), 0)
                noise = _normal(_picks(number * length + x, keys[at, 0], keys[at, 1]), polynomials) * stds[at]
                if length >= _RUN:
                    noisy = cast(load(values, start + x, _RUN), float32) + noise
                    put(minimum(maximum(noisy, low), high), writing, line, x)
                else:
                    store(short, 0, noise)
                    for i in range(length):
                        short[i] = min(max(values[start + i] + short[i], low), high)
                    put_row(short, 0, writing, line)
    finish_streaming()
    return True


def paint_noisy(windows: Windows, target: Target, keys: Array, stds: Array, bounds: tuple[float, float]) -> None:
    """As `paint`, with Gaussian noise from uint32 `keys` [n, 2] and `stds` [n], clipped to `bounds`.

    There are 65,536 quantiles, out to 4.3 sigma. That is several times as fast as NumPy's generators.
    """
    drawn = keys, _polynomials(), stds.astype(np.float32), *map(np.float32, bounds), np.empty(_RUN, np.float32)
    shaped = (keys.shape, stds.shape) == ((len(target.rows), 2), target.rows.shape)
    if not (shaped and _add_noise(*placing(windows, target), *drawn)):
        raise ValueError(MISFIT)


def with_noise(values: Array, keys: Array, stds: Array, bounds: tuple[float, float]) -> Array:
    """Returns float32 [n, ...] with such noise."""
    out = aligned_empty(values.shape, np.float32)
    shape = values.shape if values.ndim == 5 else (len(values), 1, -1, *(1, *values.shape[1:])[-2:])
    paint_noisy(Windows.of(values.reshape(shape)), Target(out.reshape(shape), np.arange(len(out))), keys, stds, bounds)
    return out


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
def _look_up_noise(levels: Array, table: Array, key: int, salt: int, picks: Array, out: Array) -> None:
    for start in range(0, len(levels), _RUN):
        store(picks, 0, _picks(start, key, salt) >> 4)
        for i in range(uint64(start), uint64(min(start + _RUN, len(levels)))):
            out[i] = table[levels[i], uint64(picks[i - uint64(start)])]


def poisson_noise(levels: Array, keys: Array) -> Array:
    """Returns float32 shot noise for uint8 `levels`, from two 32-bit `keys`, as `paint_noisy` picks quantiles."""
    if levels.dtype != np.uint8 or not levels.size:
        raise ValueError(MISFIT)
    seen, out = np.zeros(256, bool), np.empty(levels.shape, np.float32)
    _mark_levels(levels.ravel(), seen)
    _look_up_noise(
        levels.ravel(),
        _shot_noise(1 << int(seen.sum() - 1).bit_length()),
        *keys.astype(np.uint32),
        np.empty(_RUN, np.int32),
        out.ravel(),
    )
    return out
