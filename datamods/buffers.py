"""Batch buffers that TensorFlow takes over without a copy, and that are used again once it lets go of them.

The allocator would hand large freed buffers back to the system, and faulting in their successors' pages took a
third of the time of reading.
"""

import collections
import functools
import math
import weakref
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64  # TensorFlow copies a buffer that does not start on such a boundary.
_LARGEST_KEPT = 2**28


@functools.lru_cache(16)
def _spare(size: int) -> collections.deque[memoryview]:
    return collections.deque(maxlen=min(_LARGEST_KEPT // max(size, 1), 32))


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    size = np.dtype(dtype).itemsize * math.prod(shape)
    spare = _spare(size)
    try:
        memory = spare.pop()
    except IndexError:
        block = np.empty(size + _ALIGNMENT, np.uint8)
        memory = block[-block.ctypes.data % _ALIGNMENT :][:size].data
    # Every view keeps `owner` alive, because NumPy's chain of bases ends at an array that wraps foreign memory.
    owner = np.frombuffer(memory, dtype)
    weakref.finalize(owner, spare.append, memory).atexit = False
    return owner.reshape(shape)
