"""Keeps other processes busy with tasks that only name their function."""

import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from histlike import __version__
from histlike._util.errors import HistlikeError
from histlike._util.remote.parcel import Parcel, pack, work

_UNKNOWN_SIZE = 256  # workers to allow for, if an executor does not say
_BACKLOG = 16  # windows of answers that may wait for a slow task before them


class Engine(Protocol):
    """What runs tasks. A reply is a packed answer, or else says that the function was missing."""

    def session(self) -> AbstractContextManager[None]: ...
    def window(self) -> int: ...
    def submit(self, task: bytes) -> Any: ...
    def resubmit(self, task: bytes, reply: Any) -> Any: ...
    def replies(self, futures: Sequence[Any]) -> list[Any]: ...
    def cancel(self, futures: Sequence[Any]) -> None: ...


def dispatch(engine: Engine, tasks: Sequence[Any]) -> Iterator[Any]:
    """Yield the answers in order, with a window of tasks in flight."""
    if not tasks:
        return
    flying: dict[Any, int] = {}
    landed: SimpleQueue[Any] = SimpleQueue()
    answers: dict[int, bytes] = {}
    sent = given = 0

    def follow(future: Any, index: int) -> None:
        flying[future] = index
        future.add_done_callback(landed.put)

    with engine.session():
        try:
            while given < len(tasks):
                window = engine.window()
                while sent < min(len(tasks), given + _BACKLOG * window) and len(flying) < window:
                    follow(engine.submit(pack(tasks[sent])), sent)
                    sent += 1
                futures = _arrivals(landed)
                for future, reply in zip(futures, engine.replies(futures), strict=True):
                    index = flying.pop(future)
                    if isinstance(reply, bytes):
                        answers[index] = reply
                    else:
                        follow(engine.resubmit(pack(tasks[index]), reply), index)
                while given in answers:
                    yield pickle.loads(answers.pop(given))
                    given += 1
        finally:
            engine.cancel(list(flying))


def _arrivals(landed: SimpleQueue[Any]) -> list[Any]:
    """Wait only a little, as the cluster may grow meanwhile."""
    try:
        return [landed.get(timeout=1), *(landed.get() for _ in range(landed.qsize()))]
    except Empty:
        return []


class Pool:
    """Any executor. It cannot address one worker, so each reads the function from a file."""

    def __init__(self, executor: Executor, parcel: Parcel[Any, Any]) -> None:
        self._executor, self._parcel = executor, parcel

    @contextmanager
    def session(self) -> Iterator[None]:
        with TemporaryDirectory(prefix="histlike-", ignore_cleanup_errors=True) as folder:
            self._file = Path(folder, "function")
            self._file.write_bytes(self._parcel.content)
            try:
                yield
            except BrokenExecutor as error:
                raise HistlikeError(
                    "A process of the executor died, perhaps for want of memory. Run again with "
                    "a new executor; `resume` keeps finished toys and grid points."
                ) from error

    def window(self) -> int:
        return 4 * getattr(self._executor, "_max_workers", _UNKNOWN_SIZE)

    def submit(self, task: bytes) -> Any:
        return self._executor.submit(work, __version__, self._parcel.digest, task, self._file)

    def resubmit(self, task: bytes, reply: None) -> Any:
        parcel = self._parcel
        return self._executor.submit(work, __version__, parcel.digest, task, parcel.content)

    def replies(self, futures: Sequence[Any]) -> list[Any]:
        return [future.result() for future in futures]

    def cancel(self, futures: Sequence[Any]) -> None:
        for future in futures:
            future.cancel()
