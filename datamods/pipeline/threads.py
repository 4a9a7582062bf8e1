"""Work on all cores, with its results in order."""

import collections
import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_WORKERS = 16  # More would mostly wait for Python's lock.


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers() -> int:
    return min(cores(), _MOST_WORKERS)


def in_order(
    work: Callable[[Task], Result],
    tasks: Iterable[Task],
    threads: int,
    depth: int = 1,
    stop: threading.Event | None = None,
) -> Generator[Result, None, None]:
    """Yields the result of each task, holding only two more than `depth` for each thread.

    `stop` is set when no more results are wanted, so that long tasks can give up.
    """
    waiting: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for task in tasks:
            waiting.append(pool.submit(work, task))
            if len(waiting) > depth * threads + 1:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        if stop:
            stop.set()
        for future in waiting:  # `cancel_futures` fails where an iterator is closed only as Python exits.
            future.cancel()
        pool.shutdown()
