"""Random numbers that are a pure function of a key, so that threads, batches and restarts cannot change them.

They come from an integer hash, not from NumPy's generators, whose streams may change between releases.
"""

import functools
import hashlib
import math
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

Spread = Literal["uniform", "clipped", "truncated"]

_STEP = 0x9E3779B97F4A7C15


def mix(keys: np.ndarray, value: ArrayLike) -> np.ndarray:
    """Folds whole numbers into uint64 `keys`, with broadcasting, by SplitMix64's finaliser."""
    bits = keys + (np.atleast_1d(value).astype(np.uint64) + np.uint64(1)) * np.uint64(_STEP)
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def name_hash(name: str) -> int:
    """Returns a 63-bit hash that is the same in every process."""
    digest = hashlib.blake2b(name.encode(errors="surrogateescape"), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


@functools.lru_cache(256)
def root_key(seed: int, purpose: str) -> np.ndarray:
    """Returns the [1] uint64 key from which everything drawn for `purpose` follows."""
    return mix(np.array([name_hash(purpose)], np.uint64), seed)


class Draws:
    """One stream of numbers for each example. Every call gives new numbers, shaped [B, *shape]."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys
        self._used = 0

    def __len__(self) -> int:
        return len(self.keys)

    def named(self, name: str) -> "Draws":
        """Returns streams that depend on `name` and not on what has been drawn so far."""
        return Draws(mix(self.keys, name_hash(name)))

    def repeated(self, times: int) -> "Draws":
        """Returns `times` independent streams in a row for each example."""
        return Draws(mix(self.keys[:, None], np.arange(times)).ravel())

    def bits(self, shape: tuple[int, ...] = ()) -> np.ndarray:
        """Returns uniform uint64."""
        count = math.prod(shape)
        self._used += count
        return mix(self.keys[:, None], np.arange(self._used - count, self._used)).reshape(len(self), *shape)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, shape: tuple[int, ...] = ()) -> np.ndarray:
        """Returns float64 in [low, high)."""
        return low + np.subtract(high, low) * ((self.bits(shape) >> np.uint64(11)) * 2.0**-53)

    def log_uniform(self, low: float, high: float) -> np.ndarray:
        """Returns factors in [low, high) of which halving is as likely as doubling."""
        return np.exp(self.uniform(math.log(low), math.log(high)))

    def integers(self, low: ArrayLike, high: ArrayLike, shape: tuple[int, ...] = ()) -> np.ndarray:
        """Returns int64 from `low` to `high`, both included."""
        return np.add(low, self.uniform(0, np.subtract(high, low) + 1, shape).astype(np.int64))

    def chance(self, p: float) -> np.ndarray:
        """Returns True with probability `p`."""
        return self.uniform() < p

    def symmetric(self, most: float, spread: Spread, sigmas: float) -> np.ndarray:
        """Returns values within ±`most`: uniform, or normal and clipped or redrawn there, at `sigmas` deviations."""
        if spread == "uniform":
            return self.uniform(-most, most)
        tail = NormalDist().cdf(-sigmas)
        shares = self.uniform(tail, 1 - tail) if spread == "truncated" else self.uniform().clip(tail, 1 - tail)
        return np.fromiter(map(NormalDist(0, 1 / sigmas).inv_cdf, shares.tolist()), float).clip(-1, 1) * most

    def beta(self, alpha: float) -> np.ndarray:
        """Returns Beta(alpha, alpha), by way of a Student's t draw, which needs no rejection loop."""
        radius = np.sqrt(np.expm1(np.minimum(-np.log1p(-self.uniform()) / alpha, 600)))
        t = radius * np.cos(self.uniform(0, 2 * math.pi))
        return 0.5 + 0.5 * t / np.hypot(1, t)
