"""Independent tasks on several cores, with the same answers on any number of them."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeAlias, TypeVar

from histlike.errors import HistlikeError
from histlike.model.lapack import serial_blas
from histlike.progress import track

_Task = TypeVar("_Task")
_Answer = TypeVar("_Answer")

# How many threads to use; None means one per core.
Workers: TypeAlias = int | None


def run_tasks(
    function: Callable[[_Task], _Answer], tasks: Sequence[_Task], workers: Workers, description: str
) -> Iterator[_Answer]:
    """Yield `function(task)` for each task, in order, and show progress.

    The kernels release the GIL, so threads suffice. A task must not depend on which ran before
    it, and needs a `Problem` of its own.
    """
    threads = min(_thread_count(workers), len(tasks))
    with serial_blas:
        if threads <= 1:
            yield from track(map(function, tasks), len(tasks), description)
            return
        with ThreadPoolExecutor(threads) as pool:
            yield from track(_in_order(pool, function, tasks, 4 * threads), len(tasks), description)


def _thread_count(workers: Workers) -> int:
    if workers is None:
        usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        return len(usable) if usable else os.cpu_count() or 1
    if workers < 1:
        raise HistlikeError(f"workers is {workers}. Give 1 or more, or leave it out for all cores.")
    return workers


def _in_order(
    pool: Executor, function: Callable[[_Task], _Answer], tasks: Sequence[_Task], ahead: int
) -> Iterator[_Answer]:
    """Submit only a few tasks ahead, so that memory stays flat and an interrupt acts at once."""
    pending: deque[Future[_Answer]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
