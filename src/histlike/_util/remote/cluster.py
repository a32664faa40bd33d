"""Tasks on Dask distributed.

A task goes out without its function. A worker that lacks the function says so, and gets the task
again with it. That serves workers that join late too, and leaves Dask nothing to hold afterwards.
"""

import logging
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from histlike import __version__
from histlike._util.errors import HistlikeError
from histlike._util.extras import from_extra
from histlike._util.remote.parcel import Parcel

with from_extra("dask"):
    import distributed
    from distributed.client import ClosedClientError

CONNECT_SECONDS = 10
_MIN_WINDOW = 32  # a backlog is what makes an adaptive cluster grow
_RECOUNT_SECONDS = 2
_GO_ON = "`resume` keeps finished toys and grid points."


@contextmanager
def connect(address: str) -> Iterator[distributed.Client]:
    """Yield a client of a running scheduler, and close it afterwards."""
    advice = "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
    if not address.strip():  # for which Dask would choose a scheduler itself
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


class Cluster:
    """A `Client`, or its executor with the restrictions that it was given."""

    def __init__(self, workers: Any, parcel: Parcel[Any, Any]) -> None:
        self._client = getattr(workers, "_client", workers)
        self._settings = getattr(workers, "_kwargs", {}) | {"pure": False}
        self._parcel = parcel
        self._content: distributed.Future | None = None
        self._threads: int | None = None
        self._counted = -math.inf

    @contextmanager
    def session(self) -> Iterator[None]:
        try:
            if self._client.status != "running":
                raise ClosedClientError
            yield
        except distributed.KilledWorker as error:
            raise HistlikeError(
                "Several Dask workers died on the same task. Check their logs, and that they "
                f"have enough memory and time; {_GO_ON}"
            ) from error
        except (CancelledError, ClosedClientError, OSError) as error:
            raise HistlikeError(
                f"The connection to the Dask scheduler is closed. Connect and run again; {_GO_ON}"
            ) from error
        except ModuleNotFoundError as error:
            raise HistlikeError(
                f"A Dask worker cannot run the task: {error}. "
                f"Install histlike {__version__} for every worker."
            ) from error
        finally:
            self._content = None

    def window(self) -> int:
        if time.monotonic() > self._counted + _RECOUNT_SECONDS:
            if self._client.status != "running":
                raise ClosedClientError
            threads = sum(self._client.nthreads().values())
            if threads == 0 and self._threads != 0:
                logging.getLogger("histlike").warning("Waiting for the Dask cluster's workers.")
            self._threads, self._counted = threads, time.monotonic()
        return max(4 * (self._threads or 0), _MIN_WINDOW)

    def submit(self, task: bytes, content: Any = None, **settings: Any) -> Any:
        arguments = (__version__, self._parcel.digest, task, content)
        return self._client.submit(_portable_task(), *arguments, **self._settings | settings)

    def resubmit(self, task: bytes, reply: str) -> Any:
        # The task may move to another worker if that one dies, unless the user named the workers.
        there = {"workers": [reply], "allow_other_workers": True}
        there = {} if self._settings.get("workers") else there
        if self._content is None:
            # Unlike scattered data, a task's result can be made again if its holders all die.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                settings = self._settings | there
                self._content = self._client.submit(bytes, self._parcel.content, **settings)
        return self.submit(task, self._content, **there)

    def replies(self, futures: Sequence[Any]) -> list[Any]:
        return list(self._client.gather(futures)) if futures else []

    def cancel(self, futures: Sequence[Any]) -> None:
        if futures and self._client.status == "running":
            self._client.cancel(futures)


def _portable_task() -> Callable[..., bytes | str]:
    """Return a function that is pickled by value: a worker dies of a task that it cannot import."""

    def histlike(*arguments: Any) -> bytes | str:
        """Return the packed answer, or the address of this worker if it lacks the function."""
        from distributed import get_worker

        from histlike._util.remote.parcel import work

        return work(*arguments) or str(get_worker().address)

    return histlike
