"""The parallel map's backend for Dask distributed."""

import logging
import pickle
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from histlike import __version__
from histlike._util.backend import (
    RESUME_ADVICE,
    TASKS_PER_THREAD,
    Backend,
    SharedFunction,
    on_processes,
)
from histlike._util.errors import HistlikeError, from_extra

with from_extra("dask"):
    import distributed
    from distributed.client import ClosedClientError

CONNECT_SECONDS = 10
_MIN_WINDOW = 32  # An adaptive cluster grows only if tasks are waiting.
_RECOUNT_SECONDS = 2


@contextmanager
def connect(address: str) -> Iterator[distributed.Client]:
    """Yield a client of a running scheduler, and close it afterwards."""
    advice = "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
    if not address.strip():  # Dask would choose a scheduler itself.
        raise HistlikeError(f"The scheduler's address is empty. {advice}")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError:
        raise HistlikeError(
            f"No Dask scheduler answered at {address} within {CONNECT_SECONDS} s. {advice}"
        ) from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise HistlikeError(f"Cannot connect to {address!r}: {error}. {advice}") from None
    # Dask logs a traceback for a lost connection, which the error that follows explains better.
    handlers = logging.getLogger("distributed").handlers
    for handler in handlers:
        handler.addFilter(_has_no_traceback)
    try:
        with client:
            yield client
    finally:
        for handler in handlers:
            handler.removeFilter(_has_no_traceback)


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


@contextmanager
def on_dask(workers: Any, function: Callable[[Any], Any]) -> Iterator[Backend]:
    """Yield the backend for a `Client` or for its executor, and explain Dask's errors."""
    shared = function if isinstance(function, SharedFunction) else SharedFunction(function)

    # A worker dies of a task that it cannot unpickle. A local function is pickled by value, so a
    # failed import is an ordinary error. Dask's dashboard shows the tasks under this name.
    def histlike(*arguments: Any) -> bytes | str:
        from histlike._util.backend import run_task

        return run_task(*arguments)

    submit = partial(workers.submit, pure=False)
    try:
        if isinstance(workers, distributed.Client):
            yield _on_client(workers, partial(submit, histlike), shared)
        else:
            with on_processes(submit, shared, histlike) as backend:
                yield backend
    except distributed.KilledWorker as error:
        raise HistlikeError(
            "Several Dask workers died on the same task. Check their logs, and that they "
            f"have enough memory and time; {RESUME_ADVICE}"
        ) from error
    except (CancelledError, ClosedClientError, OSError) as error:
        raise HistlikeError(
            "The connection to the Dask scheduler is closed. Connect and run again; "
            + RESUME_ADVICE
        ) from error
    except ModuleNotFoundError as error:
        raise HistlikeError(
            f"A Dask worker cannot run the task: {error}. "
            f"Install histlike {__version__} for every worker."
        ) from error


def _on_client(client: Any, run: Callable[..., Any], shared: SharedFunction[Any, Any]) -> Backend:
    """Pass the function as a future, which Dask copies once to each worker that needs it."""

    @lru_cache(maxsize=1)
    def threads(_period: float) -> int:
        if client.status != "running":
            raise ClosedClientError
        return sum(client.nthreads().values())

    def window() -> int:
        return max(TASKS_PER_THREAD * threads(time.monotonic() // _RECOUNT_SECONDS), _MIN_WINDOW)

    def cancel(pending: Sequence[Any]) -> None:
        if pending and client.status == "running":
            client.cancel(pending)

    if not threads(time.monotonic() // _RECOUNT_SECONDS):
        logging.getLogger("histlike").warning("Waiting for the Dask cluster's workers.")
    if client not in shared.on_cluster:
        # Unlike scattered data, the result of a task is computed again if its workers all die.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared.on_cluster[client] = client.submit(bytes, shared.content, pure=False)
    return Backend(
        submit=lambda task: run(*shared.arguments(task), shared.on_cluster[client]),
        results=lambda done: map(pickle.loads, client.gather(done) if done else ()),
        cancel=cancel,
        window=window,
    )
