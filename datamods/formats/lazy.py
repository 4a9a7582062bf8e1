"""Clips that are too large to hold, and so decode only what is asked for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from datamods.buffers import aligned_empty


class LazyClip(ABC):
    """Stands in for uint8 [T, H, W, C]: `clip[numbers]` decodes those frames."""

    dtype, ndim = np.dtype(np.uint8), 4
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, numbers: np.ndarray | slice) -> np.ndarray:
        wanted = list(range(len(self))[numbers]) if isinstance(numbers, slice) else np.asarray(numbers).tolist()
        firsts = {number: place for place, number in reversed(list(enumerate(wanted)))}
        out = aligned_empty((len(wanted), *self.shape[1:]), np.uint8)
        self._decode_into({number: out[firsts[number]] for number in sorted(firsts)})
        for place, number in enumerate(wanted):
            if firsts[number] != place:
                out[place] = out[firsts[number]]
        return out

    def _decode_into(self, outs: dict[int, np.ndarray]) -> None:
        for out, frame in zip(outs.values(), self.frames(list(outs)), strict=True):
            out[...] = frame

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yields every frame, and raises `DataError` for any damage on the way."""
        return self.frames(list(range(len(self))))

    @abstractmethod
    def frames(self, numbers: list[int]) -> Iterator[np.ndarray]:
        """Yields the frames that have these ascending numbers, holding few at a time."""


class Excerpt(LazyClip):
    """Frames `start` up to `stop` of another clip."""

    def __init__(self, clip: LazyClip, start: int, stop: int) -> None:
        self.clip, self.start, self.shape = clip, start, (stop - start, *clip.shape[1:])

    def frames(self, numbers: list[int]) -> Iterator[np.ndarray]:
        return self.clip.frames([self.start + number for number in numbers])
