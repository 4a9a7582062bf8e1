"""Reads one field of an entry: the files of all its segments, mapped side by side as one array."""

import ctypes
import math
import mmap
import os
import resource
from collections.abc import Sequence
from typing import Any

import numpy as np

from datamods.buffers import aligned_empty, spare_memory
from datamods.pipeline.cache.segments import Contents, Segment
from datamods.views import Views

_READ_AROUND = 2**17  # The least that Linux reads for one page fault.
_MOST_A_REQUEST = 2**19  # Linux ignores what is asked for beyond a device's largest read.

# Python's own `mmap` cannot choose an address, and holds its lock while it asks for pages.
_LIBC, _MAP_FIXED = ctypes.CDLL(None, use_errno=True), 0x10
_LIBC.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_LIBC.mmap.restype = ctypes.c_void_p
_LIBC.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def _mapped(segments: Sequence[Segment], name: str, unit: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns a file of each segment in one array of bytes, and where each starts: at a multiple of `unit`."""
    step = math.lcm(mmap.PAGESIZE, unit)
    sizes = [segment.sizes[name] for segment in segments]
    starts = np.cumsum([0, *(-(-size // step) * step for size in sizes)])
    length = max((int(start) + size for start, size in zip(starts, sizes) if size), default=0)
    whole = np.frombuffer(mmap.mmap(-1, max(length, 1), mmap.MAP_PRIVATE, mmap.PROT_READ), np.uint8, length)
    for segment, start, size in zip(segments, starts.tolist(), sizes):
        if size:
            with open(segment.folder / name, "rb") as file:
                address, flags = whole.ctypes.data + start, mmap.MAP_SHARED | _MAP_FIXED
                if _LIBC.mmap(address, size, mmap.PROT_READ, flags, file.fileno(), 0) != address:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return whole, starts[:-1]


def _disk_faults() -> int:
    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_majflt


class Column:
    """One field, by position in the source. `rows` gives each position's row in `contents`, or -1."""

    def __init__(self, contents: Contents, number: int, kind: Sequence[Any], rows: np.ndarray) -> None:
        dtype, shape = kind
        self.shape, self.ragged, item = shape, -1 in shape, np.dtype(dtype).itemsize
        segments, counts = contents.segments, np.diff(contents.starts)
        self._size = 1 if self.ragged else math.prod(shape)
        pages, firsts = _mapped(segments, f"field-{number}.bin", max(self._size, 1) * item)
        self._flat = pages.view(dtype)
        # While the cache fits in memory, the neighbours that each page fault brings along warm it up fastest. It does
        # not fit if it is larger than memory, or once it has taken more faults than reading all of it would.
        self._faults = len(pages) // _READ_AROUND + 1000 if contents.size < 0.8 * spare_memory() else -1
        if self.ragged:
            shapes = np.concatenate([one.numbers(f"field-{number}.shapes") for one in segments]).reshape(-1, len(shape))
            ends = np.append(0, np.cumsum(shapes.prod(axis=1)))
            starts = ends[:-1] + np.repeat(firsts // item - ends[contents.starts[:-1]], counts)
            self.shapes, self._places = shapes[rows], starts[rows]
        else:
            shifts = firsts // (max(self._size, 1) * item) - contents.starts[:-1]
            self._places = (np.arange(counts.sum()) + np.repeat(shifts, counts))[rows]

    def read(self, index: np.ndarray, in_place: bool) -> Any:
        places = self._places[index]
        if self.ragged:
            views = Views(self._flat, places, self.shapes[index], self.request)
            return views if in_place else list(views)
        if in_place and self._size and self.shape:
            shapes = np.broadcast_to(self.shape, (len(index), len(self.shape)))
            return Views(self._flat, places * self._size, shapes, self.request)
        out = aligned_empty((len(index), *self.shape), self._flat.dtype)
        if self._size:
            if self._faults < 0:
                self.request(places * self._size, self._size)
            faults = _disk_faults()
            self._flat.reshape(-1, *self.shape).take(places, axis=0, out=out, mode="clip")  # Other modes copy twice.
            self._faults -= _disk_faults() - faults
        return out

    def request(self, starts: np.ndarray, lengths: Any) -> None:
        """Says which runs of elements will be read soon, so that the disk can fetch them together."""
        if self._faults >= 0:
            faults = _disk_faults()
            self._flat.take(starts, mode="clip")  # Touching each first page starts its read early.
            self._faults -= _disk_faults() - faults
            return
        bounds = np.stack([starts.ravel(), (starts + lengths).ravel()]).clip(0, len(self._flat))
        for start, stop in sorted((bounds.T * self._flat.itemsize + self._flat.ctypes.data).tolist()):
            for at in range(start - start % mmap.PAGESIZE, stop, _MOST_A_REQUEST):
                _LIBC.madvise(at, min(stop - at, _MOST_A_REQUEST), mmap.MADV_WILLNEED)
