"""Independent tasks on several cores or machines, with the same answers on any number of them."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextvars import Context, ContextVar
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias, TypeVar, Union

from histlike._util.blas import serial_blas
from histlike._util.errors import HistlikeError
from histlike._util.progress import track
from histlike._util.remote.dispatch import Pool, dispatch
from histlike._util.remote.parcel import Parcel

if TYPE_CHECKING:
    from distributed import Client

_Task = TypeVar("_Task")
_Answer = TypeVar("_Answer")

# How many threads to use, None for one per core, or what to run on, which is left open.
Workers: TypeAlias = Union[int, Executor, "Client", None]

_ABANDONED: ContextVar[threading.Event] = ContextVar("abandoned")


def run_tasks(
    function: Callable[[_Task], _Answer], tasks: Sequence[_Task], workers: Workers, description: str
) -> Iterator[_Answer]:
    """Yield `function(task)` for each task, in order, and show progress.

    A task must not depend on which ran before it, and needs a `Problem` of its own. Other
    processes receive `function` once each, so it should hold whatever is large. Make it a `Parcel`
    if it serves several calls.
    """
    with serial_blas:
        yield from track(_answers(function, tasks, workers), len(tasks), description)


def stop_if_abandoned() -> None:
    """End a long task on a thread, if an interrupt or an error has ended the work it is part of."""
    if (abandoned := _ABANDONED.get(None)) and abandoned.is_set():
        raise CancelledError


def _answers(
    function: Callable[[_Task], _Answer], tasks: Sequence[_Task], workers: Workers
) -> Iterator[_Answer]:
    parcel = function if isinstance(function, Parcel) else Parcel(function)
    if _is_dask(workers):
        from histlike._util.remote.cluster import Cluster

        yield from dispatch(Cluster(workers, parcel), tasks)
    elif isinstance(workers, ThreadPoolExecutor):
        yield from _in_order(workers, function, tasks, 4 * workers._max_workers)
    elif isinstance(workers, Executor):
        yield from dispatch(Pool(workers, parcel), tasks)
    elif (threads := min(_thread_count(workers), len(tasks))) > 1:
        with ThreadPoolExecutor(threads) as pool:  # the kernels release the GIL
            yield from _in_order(pool, function, tasks, 4 * threads)
    else:
        yield from map(function, tasks)


def _is_dask(workers: Workers) -> bool:
    dask = sys.modules.get("distributed")  # which is slow to import, and may be absent
    return dask is not None and isinstance(workers, dask.Client | dask.cfexecutor.ClientExecutor)


def _thread_count(workers: object) -> int:
    if workers is None:
        usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        return len(usable) if usable else os.cpu_count() or 1
    if not isinstance(workers, Integral):
        raise HistlikeError(
            f"workers is {workers!r:.60}. Give a number of threads, an executor of "
            "concurrent.futures, or a Dask Client."
        )
    if int(workers) < 1:
        raise HistlikeError(f"workers is {workers}. Give 1 or more, or leave it out for all cores.")
    return int(workers)


def _in_order(
    pool: Executor, function: Callable[[_Task], _Answer], tasks: Sequence[_Task], ahead: int
) -> Iterator[_Answer]:
    """Submit only a few tasks ahead, so that memory stays flat and an interrupt acts at once."""
    pending: deque[Future[_Answer]] = deque()
    abandoned, context = threading.Event(), Context()
    context.run(_ABANDONED.set, abandoned)
    try:
        for task in tasks:
            pending.append(pool.submit(context.copy().run, function, task))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        abandoned.set()
        for future in pending:
            future.cancel()
