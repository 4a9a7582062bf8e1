"""Buffers that TensorFlow takes over without a copy, and that are used again once nothing refers to them.

The allocator would hand large freed buffers back to the system, and faulting in their successors' pages took a
third of the time of reading.
"""

import collections
import contextlib
import functools
import math
import mmap
import os
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike


def _memory() -> int:
    """Returns the machine's memory, or what a container or a scheduler's control group allows of it."""
    limits = [os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE]
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, kind, group = line.split(":", 2)
            for place in (Path(group), *Path(group).parents):
                file = f"/sys/fs/cgroup/{kind}{place}/{'memory.limit_in_bytes' if kind else 'memory.max'}"
                with contextlib.suppress(OSError, ValueError):
                    limits.append(int(Path(file).read_text()))
    return min(limits)


MEMORY = _memory()


def spare_memory() -> int:
    """Returns how much of that can hold files' pages now, which other programs' memory cannot."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        return min(MEMORY, 1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]))
    return MEMORY


_ALIGNMENT = 64  # TensorFlow copies a buffer that does not start on such a boundary.
_MOST_SPARE = 2**29  # Bytes of one size class, unless that is fewer than two buffers.

_lent: dict[int, tuple[weakref.ref[np.ndarray], memoryview]] = {}


@functools.lru_cache(32)
def _spare(size: int) -> collections.deque[memoryview]:
    return collections.deque(maxlen=min(max(_MOST_SPARE // size, 2), 32))


def _return(reference: weakref.ref[np.ndarray]) -> None:
    _, memory = _lent.pop(id(reference))
    _spare(len(memory)).append(memory)


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    count = math.prod(shape)
    size = 1 << max(np.dtype(dtype).itemsize * count - 1, 4095).bit_length()  # Pages that are not touched cost nothing.
    try:
        memory = _spare(size).pop()
    except IndexError:
        block = np.empty(size + _ALIGNMENT, np.uint8)
        memory = block[-block.ctypes.data % _ALIGNMENT :][:size].data
    # Every view keeps `owner` alive, because NumPy's chain of bases ends at an array that wraps foreign memory.
    owner = np.frombuffer(memory, dtype, count)
    reference = weakref.ref(owner, _return)
    _lent[id(reference)] = reference, memory
    return owner.reshape(shape)


def is_lent(array: np.ndarray) -> bool:
    """Returns whether an array came from `aligned_empty`, and so is not one that a user's code keeps."""
    return any(id(reference) in _lent for reference in weakref.getweakrefs(array.base))
