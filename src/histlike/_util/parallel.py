"""One ordered map over threads, any `concurrent.futures` executor, or a Dask cluster."""

import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from contextvars import Context, ContextVar
from numbers import Integral
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from histlike._util.backend import TASKS_PER_THREAD, Answer, Backend, Task, on_processes
from histlike._util.blas import serial_blas
from histlike._util.cores import usable_cores
from histlike._util.errors import HistlikeError
from histlike._util.progress import track

if TYPE_CHECKING:
    from distributed import Client

# A number of threads, None for one per core, or an executor or Dask client, which is left open.
Workers: TypeAlias = Union[int, Executor, "Client", None]

_BACKLOG = 16  # The answers that wait for an earlier, slower task may fill this many windows.
_ABANDONED: ContextVar[threading.Event] = ContextVar("abandoned")


def run_tasks(
    function: Callable[[Task], Answer], tasks: Sequence[Task], workers: Workers, description: str
) -> Iterator[Answer]:
    """Yield `function(task)` for each task, in order, with a progress bar.

    The tasks must be independent of each other. Another process receives `function` only once, so
    it should hold whatever is large. If it serves several calls, wrap it in a `SharedFunction`.
    """
    with serial_blas, ExitStack() as stack:
        answers: Iterator[Answer] = map(function, tasks)
        if backend := _backend(function, len(tasks), workers, stack):
            answers = stack.enter_context(closing(_ordered_map(backend, tasks)))
        yield from track(answers, len(tasks), description)


def stop_if_abandoned() -> None:
    """Raise in a long task on a thread, if an interrupt or an error has ended its `run_tasks`."""
    if (abandoned := _ABANDONED.get(None)) and abandoned.is_set():
        raise CancelledError


def _ordered_map(backend: Backend, tasks: Sequence[Any]) -> Generator[Any]:
    """Submit only a window of tasks at a time, so that memory stays flat."""
    pending: dict[Any, int] = {}  # the position of each future's task
    finished: dict[int, Any] = {}
    done: SimpleQueue[Any] = SimpleQueue()
    submitted = yielded = 0

    def watch(future: Any, index: int) -> None:
        pending[future] = index
        future.add_done_callback(done.put)

    try:
        while yielded < len(tasks):
            window = backend.window()
            end = min(len(tasks), yielded + _BACKLOG * window, submitted + window - len(pending))
            while submitted < end:
                watch(backend.submit(tasks[submitted]), submitted)
                submitted += 1
            with suppress(Empty):  # The wait is short, because a cluster may grow meanwhile.
                for future in [done.get(timeout=1), *(done.get() for _ in range(done.qsize()))]:
                    index = pending.pop(future)
                    if again := backend.resubmit(future, tasks[index]):
                        watch(again, index)
                    else:
                        finished[index] = future
            ready = []
            while yielded in finished:
                ready.append(finished.pop(yielded))
                yielded += 1
            yield from backend.results(ready)
    finally:
        backend.cancel(list(pending))


def _backend(
    function: Callable[[Any], Any], n_tasks: int, workers: Workers, stack: ExitStack
) -> Backend | None:
    """Return the backend for `workers`, which `stack` will close, or None to use this thread."""
    dask = sys.modules.get("distributed")  # It is slow to import, and may be absent.
    if dask and isinstance(workers, dask.Client | dask.cfexecutor.ClientExecutor):
        from histlike._util.cluster import on_dask

        return stack.enter_context(on_dask(workers, function)) if n_tasks else None
    if isinstance(workers, ThreadPoolExecutor):
        return _on_threads(workers, function, stack)
    if isinstance(workers, Executor):
        return stack.enter_context(on_processes(workers.submit, function)) if n_tasks else None
    if (threads := min(_thread_count(workers), n_tasks)) < 2:
        return None
    backend = _on_threads(stack.enter_context(ThreadPoolExecutor(threads)), function, stack)
    return backend._replace(window=lambda: TASKS_PER_THREAD * threads)


def _on_threads(pool: Executor, function: Callable[[Any], Any], stack: ExitStack) -> Backend:
    """Threads run in parallel because the kernels release the GIL."""
    abandoned, context = threading.Event(), Context()
    context.run(_ABANDONED.set, abandoned)
    stack.callback(abandoned.set)
    return Backend(lambda task: pool.submit(context.copy().run, function, task))


def _thread_count(workers: object) -> int:
    if workers is None:
        return usable_cores()
    if not isinstance(workers, Integral):
        raise HistlikeError(
            f"workers is {workers!r:.60}. Give a number of threads, an executor of "
            "concurrent.futures, or a Dask Client."
        )
    if int(workers) < 1:
        raise HistlikeError(f"workers is {workers}. Give 1 or more, or leave it out for all cores.")
    return int(workers)
