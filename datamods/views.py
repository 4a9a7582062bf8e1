"""Arrays that still lie in the cache, so that the kernel which writes a batch can be the first to read them."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from datamods.buffers import aligned_empty


@dataclasses.dataclass(frozen=True, eq=False)
class Views(NDArrayOperatorsMixin):
    """One field of several examples. It can be read as a list, or, if they are alike, as the array of them all.

    Attributes:
        values: A flat array, usually a whole field of the cache.
        starts: int64 [B], where each example begins in it; or [B, T], where each of its frames does.
        shapes: int64 [B, rank], the shape of each example, or of each of its frames.
        request: Is told the starts and lengths of what will be read soon, if that may be on the disk.
    """

    values: np.ndarray
    starts: np.ndarray
    shapes: np.ndarray
    request: Callable[[np.ndarray, Any], None] | None = None

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        """Describes the rows of an array."""
        shape = array.shape[1:]
        return cls(array.ravel(), np.arange(len(array)) * math.prod(shape), np.tile(shape, (len(array), 1)))

    def frames(self, numbers: np.ndarray) -> Self:
        """Chooses the frames `numbers` [B, T] of videos."""
        starts = self.starts[:, None] + numbers * self.shapes[:, 1:].prod(axis=1, keepdims=True)
        return dataclasses.replace(self, starts=starts, shapes=self.shapes[:, 1:])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, Views) for out in options.get("out", ())):
            return NotImplemented
        return getattr(ufunc, method)(
            *(np.asarray(one) if isinstance(one, Views) else one for one in inputs), **options
        )

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Views(self.values, self.starts[key], self.shapes[key], self.request)
        if not isinstance(key, int | np.integer):
            return np.asarray(self)[key]
        shape = self.shapes[key].tolist()
        parts = [self.values[start : start + math.prod(shape)].reshape(shape) for start in self.starts[key].flat]
        return parts[0] if self.starts.ndim == 1 else np.stack(parts)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        shape = self.shapes[0].tolist()
        size = math.prod(shape)
        rows, rests = np.divmod(self.starts, max(size, 1))
        if not size or rests.any() or (self.shapes != shape).any():
            return np.asarray(np.stack(list(self)), dtype)
        out = aligned_empty((*rows.shape, *shape), self.values.dtype)
        whole = self.values[: len(self.values) // size * size].reshape(-1, *shape)
        return np.asarray(whole.take(rows, axis=0, out=out, mode="clip"), dtype)  # The default mode would copy twice.


def shapes_of(arrays: Views | Sequence[np.ndarray]) -> np.ndarray:
    """Returns [B, rank] for a field as a table reads it."""
    return arrays.shapes if isinstance(arrays, Views) else np.array([array.shape for array in arrays])


def copied_bytes(fields: Iterable[Any]) -> int:
    """Returns the memory that fields take outside the cache, whose pages cannot be written."""
    arrays = (one for field in fields for one in (field if isinstance(field, list) else [field]))
    return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray) and array.flags.writeable)
