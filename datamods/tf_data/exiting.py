"""Lets a program end while TensorFlow's threads are reading ahead.

As Python shuts down it kills any thread that asks for its lock. TensorFlow then waits for that read for ever when the
iterator is freed. So no read starts once the program is ending, and those under way are waited for.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

Argument = TypeVar("Argument")
Result = TypeVar("Result")

_QUIET = 0.02  # Seconds without a call, after which none is taken to be on its way.

_ending = threading.Event()
_under_way: set[int] = set()
_called = threading.Event()


def until_exit(read: Callable[[Argument], Result]) -> Callable[[Argument], Result]:
    """Wraps a function that TensorFlow's own threads call."""

    def guarded(argument: Argument) -> Result:
        _under_way.add(threading.get_ident())
        try:
            if _ending.is_set():
                raise StopIteration  # TensorFlow would log any other error.
            return read(argument)
        finally:
            _called.set()
            _under_way.discard(threading.get_ident())

    return guarded


@atexit.register
def _wait_for_reads() -> None:
    _ending.set()
    while _under_way or _called.is_set():
        _called.clear()
        time.sleep(_QUIET)


os.register_at_fork(after_in_child=_under_way.clear)
