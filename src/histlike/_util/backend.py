"""What the parallel map needs of an executor, and how a function reaches other processes.

The function holds the model, so it is large. A task names it by its digest, and each worker process
unpickles it once and keeps it.
"""

import hashlib
import os
import pickle
import platform
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakSet

from histlike import __version__
from histlike._util.blas import serial_blas
from histlike._util.errors import HistlikeError

Task = TypeVar("Task")
Answer = TypeVar("Answer")

TASKS_PER_THREAD = 4
RESUME_ADVICE = "`resume` keeps finished toys and grid points."
_EXECUTOR_WINDOW = 1024  # An executor does not say how many workers it has.
_RESEND_EVERY = 32  # One in this many tasks that a worker returns again takes the function along.
_FUNCTIONS_KEPT = 8

# This is a worker's only memory between tasks: the functions that it used last, by digest.
_functions: OrderedDict[str, Callable[[Any], Any]] = OrderedDict()
_lock = threading.Lock()


class Backend(NamedTuple):
    """How to run tasks. The defaults suit the futures of `concurrent.futures`."""

    submit: Callable[[Any], Any]  # takes a task, and returns a future
    results: Callable[[Sequence[Any]], Iterator[Any]] = lambda done: map(Future.result, done)
    cancel: Callable[[Sequence[Any]], object] = lambda pending: list(map(Future.cancel, pending))
    window: Callable[[], int] = lambda: _EXECUTOR_WINDOW  # how many tasks may be pending
    # This takes a finished future and its task, and returns a new future if the task did not run.
    resubmit: Callable[[Any, Any], Any] = lambda _future, _task: None


class SharedFunction(Generic[Task, Answer]):
    """A function that is pickled only once, so that workers recognise it in later calls."""

    def __init__(self, function: Callable[[Task], Answer]) -> None:
        self._function = function
        self.on_cluster: dict[Any, Any] = {}  # Dask's future of `content`, by client

    def __call__(self, task: Task) -> Answer:
        return self._function(task)

    @cached_property
    def content(self) -> bytes:
        return _dumps(self._function)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def arguments(self, task: Task) -> tuple[str, str, bytes]:
        """Return the first arguments of `run_task`."""
        return __version__, self.digest, _dumps(task)


def run_task(version: str, digest: str, task: bytes, source: bytes | Path) -> bytes | str:
    """Run a task on a worker, and return the pickled answer.

    `source` is the pickled function, or a file that holds it. A worker that lacks the function and
    cannot read that file returns its own name instead.
    """
    if version != __version__:
        raise HistlikeError(
            f"A worker has histlike {__version__}, but this is {version}. "
            "Install the same version everywhere."
        )
    with _lock:
        if digest not in _functions:
            content = source if isinstance(source, bytes) else b""
            if isinstance(source, Path):
                with suppress(OSError):  # The worker may be on another machine.
                    content = source.read_bytes()
            if hashlib.sha256(content).hexdigest() != digest:
                return f"{platform.node()}:{os.getpid()}"
            _functions[digest] = pickle.loads(content)
            if len(_functions) > _FUNCTIONS_KEPT:
                _functions.popitem(last=False)
        _functions.move_to_end(digest)
        function = _functions[digest]
    with serial_blas:
        return _dumps(function(pickle.loads(task)))


@contextmanager
def on_processes(
    submit: Callable[..., Any], function: Callable[[Any], Any], entry: Callable[..., Any] = run_task
) -> Iterator[Backend]:
    """Yield the backend for an executor's `submit`. Its workers read the function from a file."""
    shared = function if isinstance(function, SharedFunction) else SharedFunction(function)
    misses: Counter[str] = Counter()  # by worker
    repeats: WeakSet[Any] = WeakSet()

    def send(task: Any, *, with_function: bool = False) -> Any:
        return submit(entry, *shared.arguments(task), shared.content if with_function else file)

    def resubmit(future: Future[bytes | str], task: Any) -> Any:
        if future.exception() or not isinstance(worker := future.result(), str):
            return None
        # The first task that a worker returns goes out again with the function. It may reach
        # another worker, so some of the tasks that come back repeatedly take the function too.
        counts = worker not in misses or future in repeats
        misses[worker] += counts
        again = send(task, with_function=counts and misses[worker] % _RESEND_EVERY == 1)
        repeats.add(again)
        return again

    with TemporaryDirectory(prefix="histlike-", ignore_cleanup_errors=True) as folder:
        (file := Path(folder, "function")).write_bytes(shared.content)
        try:
            yield Backend(
                send, lambda done: (pickle.loads(f.result()) for f in done), resubmit=resubmit
            )
        except BrokenExecutor as error:
            raise HistlikeError(
                "A process of the executor died, perhaps for want of memory. Run again with "
                f"a new executor; {RESUME_ADVICE}"
            ) from error


def _dumps(value: object) -> bytes:
    """Protocol 5 keeps an array's read-only flag, which is part of its type for numba."""
    return pickle.dumps(value, protocol=5)
