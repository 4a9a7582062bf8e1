"""What Python cannot say to a processor: to write past its caches, and to fetch ahead.

A batch is larger than the caches. An ordinary store first fetches the line that it overwrites, which doubles the
traffic, and then pushes out the code and data that the next example needs.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from datamods.jit import helper, intrinsic
from datamods.lanes import address, load, store_past_caches

_LINE = 64  # Bytes in a cache line.
_BYTE, _WORD = ir.IntType(8), ir.IntType(32)


@intrinsic
def copy(_: Any, source: Any, start: Any, out: Any, place: Any, count: Any) -> Any:
    """Copies `count` >= 0 elements between flat arrays of one type. A loop would take far longer to compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        origin = address(context, builder, source, arguments[:2], arguments[4], _BYTE)
        target = address(context, builder, out, arguments[2:4], arguments[4], _BYTE)
        cgutils.raw_memmove(builder, target, origin, arguments[4], out.dtype.bitwidth // 8)

    return types.none(source, types.intp, out, types.intp, types.intp), generate


@intrinsic
def _prefetch(_: Any, values: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = address(context, builder, values, arguments, arguments[1].type(1), _BYTE)
        kind = ir.FunctionType(ir.VoidType(), [place.type, _WORD, _WORD, _WORD])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(hint, [place, _WORD(0), _WORD(3), _WORD(1)])  # To be read, kept close, and data.

    return types.none(values, types.intp), generate


@intrinsic
def finish_streaming(_: Any) -> Any:
    """Other threads are not sure to see streamed lines before this."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.none(), generate


@helper
def fetch_ahead(values: np.ndarray, start: int, length: int) -> None:
    """Starts on a run that is needed soon. The processor cannot guess where the next row of a window lies."""
    stop = start + length
    while 0 <= start < stop <= len(values):
        _prefetch(values, start)
        start += _LINE // values.itemsize


@helper
def can_stream(out: np.ndarray, length: int) -> bool:
    """Returns whether `store_past_caches` can fill an array in runs of this many elements."""
    return out.ctypes.data % 16 == 0 and length * out.itemsize % 16 == 0


@helper
def stream(row: np.ndarray, out: np.ndarray, place: int) -> None:
    """Copies one of the float32 rows of `out` to its place."""
    if can_stream(out, len(row)):
        for x in range(0, len(row), 4):
            store_past_caches(out, place + x, load(row, x, 4))
    else:
        copy(row, 0, out, place, len(row))
