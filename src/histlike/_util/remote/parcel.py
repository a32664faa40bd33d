"""A function on its way to a worker, and what the worker does with it."""

import hashlib
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from histlike import __version__
from histlike._util.blas import serial_blas
from histlike._util.errors import HistlikeError

_Task = TypeVar("_Task")
_Answer = TypeVar("_Answer")

# A worker's only memory between tasks: the functions that it used last, by their digests.
_KEPT = 8
_functions: OrderedDict[str, Callable[[Any], Any]] = OrderedDict()
_lock = threading.Lock()


def pack(value: object) -> bytes:
    """Pickle so that arrays arrive as writable as they left: numba compiles each kind anew."""
    return pickle.dumps(value, protocol=5)


class Parcel(Generic[_Task, _Answer]):
    """A function that is pickled at most once, so that workers know it when it comes again."""

    def __init__(self, function: Callable[[_Task], _Answer]) -> None:
        self._function = function

    def __call__(self, task: _Task) -> _Answer:
        return self._function(task)

    @cached_property
    def content(self) -> bytes:
        return pack(self._function)

    @cached_property
    def digest(self) -> str:
        return _digest(self.content)


def work(version: str, digest: str, task: bytes, source: bytes | Path | None) -> bytes | None:
    """Return a task's packed answer, or None if the function is neither here nor in `source`."""
    if version != __version__:
        raise HistlikeError(
            f"A worker has histlike {__version__}, but this is {version}. "
            "Install the same version everywhere."
        )
    if (function := _function(digest, source)) is None:
        return None
    with serial_blas:
        return pack(function(pickle.loads(task)))


def _function(digest: str, source: bytes | Path | None) -> Callable[[Any], Any] | None:
    with _lock:
        if digest not in _functions:
            content = _read(source) if isinstance(source, Path) else source
            if content is None or _digest(content) != digest:
                return None
            _functions[digest] = pickle.loads(content)
            if len(_functions) > _KEPT:
                _functions.popitem(last=False)
        _functions.move_to_end(digest)
        return _functions[digest]


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:  # the worker is on another machine
        return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
