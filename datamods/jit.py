"""How kernels are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numba.extending

MISFIT = "A kernel was given sizes that do not fit its arrays."

# Without its runtime, Numba cannot allocate, and counts no references, which took a quarter of a small picture's time.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True, "_nrt": False}
_SHARED = [Path(__file__).with_name("lanes.py"), *sorted(Path(__file__).parent.glob("augment/kernels/*.py"))]
_SOURCES = zlib.crc32(b"".join(file.read_bytes() for file in _SHARED))


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles on first use, for each type of element. Numba caches beside the source, or else under `~/.cache`."""
    function.__qualname__ += f"_{_SOURCES:08x}"  # The cache would miss a change to a helper in another file.
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS | options)
    except RuntimeError:  # Neither place can be written.
        return numba.njit(function, nogil=True, **_OPTIONS | options)


def exact_kernel(function: Callable[..., Any]) -> Any:
    """As `kernel`, without fused multiplication and addition, so that every processor gives the same bits."""
    return kernel(function, fastmath=False)


def helper(function: Callable[..., Any]) -> Any:
    """Compiles a function that only kernels call."""
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def intrinsic(function: Callable[..., Any]) -> Any:
    """Makes a helper of a function that returns a signature, and a generator of LLVM's instructions for it."""
    return numba.extending.intrinsic(prefer_literal=True)(function)
