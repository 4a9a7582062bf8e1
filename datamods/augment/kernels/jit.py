"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

MISFIT = "A kernel was given sizes that do not fit its arrays."

# Without its runtime, Numba cannot allocate, and counts no references, which took a quarter of a small picture's time.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles on first use, for each type of element. Numba caches beside the source, or else under `~/.cache`.

    It notices a change to the kernel's own file only, so a kernel calls no helper from another file.
    """
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # Neither place can be written.
        return numba.njit(function, nogil=True, **_OPTIONS)


def helper(function: Callable[..., Any]) -> Any:
    """Compiles a function that only kernels call."""
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
