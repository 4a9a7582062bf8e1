"""What Python cannot say to a processor: to write past its caches, and to fetch ahead.

A batch is larger than the caches. An ordinary store first fetches the line that it overwrites, which doubles the
traffic, and then pushes out the code and data that the next example needs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from datamods.jit import helper, intrinsic

LINE = 64  # Bytes in a cache line.

_BYTE, _WORD = ir.IntType(8), ir.IntType(32)


def address(context: Any, builder: Any, kind: Any, place: Sequence[Any], count: Any, pointee: Any = _BYTE) -> Any:
    """Points to `count` elements at a `place`, which is an array and an index. NUMBA_BOUNDSCHECK checks them too."""
    parts, index = context.make_array(kind)(context, builder, place[0]), place[1]
    if context.enable_boundscheck:
        for edge in (index, builder.add(index, count)):
            cgutils.do_boundscheck(context, builder, edge, builder.add(parts.nitems, index.type(1)))
    return builder.bitcast(builder.gep(parts.data, [index]), pointee.as_pointer())


@intrinsic
def copy(_: Any, source: Any, start: Any, out: Any, place: Any, count: Any) -> Any:
    """Copies `count` >= 0 elements between flat arrays of one type. A loop would take far longer to compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        origin = address(context, builder, source, arguments[:2], arguments[4])
        target = address(context, builder, out, arguments[2:4], arguments[4])
        cgutils.raw_memmove(builder, target, origin, arguments[4], out.dtype.bitwidth // 8)

    return types.none(source, types.intp, out, types.intp, types.intp), generate


@intrinsic
def _stream_line(_: Any, source: Any, start: Any, out: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = arguments[1].type(8 * LINE // out.dtype.bitwidth), ir.VectorType(_WORD, LINE // 4)
        values = builder.load(address(context, builder, source, arguments[:2], *line), align=1)
        store = builder.store(values, address(context, builder, out, arguments[2:], *line), align=LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([_WORD(1)]))

    return types.none(source, types.intp, out, types.intp), generate


@intrinsic
def _prefetch(_: Any, values: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = address(context, builder, values, arguments, arguments[1].type(1))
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
        start += LINE // values.itemsize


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
    if base < first < whole:
        copy(staged, first - base, out, first, start - first)
    while start < whole:
        _stream_line(staged, start - base, out, start)
        start += lanes
    rest = whole if whole > first else first
    if stop == end:
        copy(staged, rest - base, out, rest, stop - rest)
    elif stop > rest:
        copy(staged, rest - base, staged, rest - whole, stop - rest)
