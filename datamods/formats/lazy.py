"""Clips that are too large to hold, and so decode only what is asked for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np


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
        frames = dict(zip(distinct := sorted(set(wanted)), self.frames(distinct), strict=True))
        return np.stack([frames[number] for number in wanted])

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
