"""NumPy buffers that TensorFlow can take over without a copy."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64  # TensorFlow copies a buffer that does not start on such a boundary.


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    buffer = np.empty(np.dtype(dtype).itemsize * math.prod(shape) + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.__array_interface__["data"][0] % _ALIGNMENT)
