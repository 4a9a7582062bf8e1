"""Two things that Python cannot say to a processor: to write past its caches, and to fetch ahead.

A batch is larger than the caches. An ordinary store first fetches the line that it overwrites, which doubles the
traffic, and then pushes out the code and data that the next example needs.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.extending import intrinsic

from datamods.augment.kernels.jit import helper

LINE = 64  # Bytes in a cache line.

_BYTE, _WORD = ir.IntType(8), ir.IntType(32)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, pointee: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


@intrinsic
def _stream_line(_: Any, source: Any, start: Any, out: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = ir.VectorType(_WORD, LINE // 4)
        values = builder.load(_address(context, builder, source, *arguments[:2], line), align=1)
        store = builder.store(values, _address(context, builder, out, *arguments[2:], line), align=LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([_WORD(1)]))

    return types.none(source, start, out, place), generate


@intrinsic
def _prefetch(_: Any, values: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, values, *arguments, _BYTE)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _WORD, _WORD, _WORD])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(hint, [address, _WORD(0), _WORD(3), _WORD(1)])  # To be read, kept close, and data.

    return types.none(values, index), generate


@intrinsic
def finish_streaming(_: Any) -> Any:
    """Other threads are not sure to see streamed lines before this."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.none(), generate


@helper
def fetch_ahead(values: np.ndarray, start: int, length: int) -> None:
    """Starts on a run that is needed soon. The processor cannot guess where the next row of a window lies."""
    for index in range(max(start, 0), min(start + length, len(values)), LINE // values.itemsize):
        _prefetch(values, index)


@helper
def staged_at(out: np.ndarray, place: int) -> int:
    """Returns where in its staging array a run for `out[place:]` is to be made: after the rest of the last run."""
    return place & (LINE // out.itemsize - 1)


@helper
def stream(staged: np.ndarray, out: np.ndarray, place: int, length: int, first: int, end: int) -> None:
    """Writes one of the runs that fill `out[first:end]` in order, and keeps what does not fill a line for the next.

    `out` is flat and starts on a line. `staged` is of its type, and a line longer than the run.
    """
    lanes, stop = LINE // out.itemsize, place + length
    base, whole = place & -lanes, stop & -lanes
    start = base + lanes if base < first else base
    for index in range(max(base, first), min(start, whole)):
        out[uint64(index)] = staged[uint64(index - base)]
    for index in range(start, whole, lanes):
        _stream_line(staged, index - base, out, index)
    for index in range(max(whole, first), stop):
        if stop == end:
            out[uint64(index)] = staged[uint64(index - base)]
        else:
            staged[uint64(index - whole)] = staged[uint64(index - base)]
