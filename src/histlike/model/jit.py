"""How the numerical kernels are compiled and cached."""

import hashlib
import logging
import threading
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

from histlike import __version__
from histlike.arrays import Floats
from histlike.model.cache import KernelFiles

_Function = TypeVar("_Function", bound=Callable[..., Any])

# There is no fastmath. It gains little here, and lets the last digits of a result depend on
# which kernels the process happens to have compiled or loaded before.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # Kernels write to buffers that they are handed. Without reference counts on those,
    # they compile and run markedly faster.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


@cache
def _source_digest(folder: Path) -> str:
    """Return a digest of a folder's kernels, and of those that they may call."""
    files = sorted({*Path(__file__).parent.glob("*.py"), *folder.glob("*.py")})
    sources = b"".join(file.read_bytes() for file in files)
    return hashlib.sha256(__version__.encode() + sources).hexdigest()[:12]


def _compile(function: _Function, **options: bool) -> _Function:
    # numba checks only the file that defines a kernel, not those of the kernels that it calls.
    # The cache is keyed by name, so a digest in the name keeps stale code from running.
    function.__qualname__ += f"_{_source_digest(Path(function.__code__.co_filename).parent)}"
    try:
        compiled = numba.njit(function, cache=True, **_OPTIONS, **options)
    except RuntimeError:  # no folder is writable
        compiled = numba.njit(function, **_OPTIONS, **options)
    else:
        if hasattr(compiled, "_cache"):  # unless NUMBA_DISABLE_JIT is set
            name = compiled._cache._impl.filename_base
            compiled._cache._cache_file = KernelFiles(compiled.stats.cache_path, name)
    return cast(_Function, compiled)


def kernel(function: _Function) -> _Function:
    """Compile a function that Python and other kernels call."""
    return _compile(function)


def subroutine(function: _Function) -> _Function:
    """Compile a function that only kernels may call, which is quicker to build."""
    return _compile(function, no_cpython_wrapper=True)


def formula(function: _Function) -> _Function:
    """Leave a function as it is for Python, and let kernels call it too."""
    return cast(_Function, register_jitable(function))


def direct(compiled: _Function, variant: Hashable) -> _Function:
    """Return a kernel that looks at the types of its arguments on the first call only.

    Looking takes longer than a small fit. So the types must be the same in every call for one
    `variant`, and arrays from elsewhere must pass through `packed`.
    """
    kernel: _Function = _entry(compiled, variant).call
    return kernel


class _Entry:
    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self.call: Any = self._first_call

    def _first_call(self, *arguments: Any) -> Any:
        result = self._dispatcher(*arguments)
        self.call = self._dispatcher.get_overload(tuple(map(numba.typeof, arguments)))
        return result


@cache
def _entry(dispatcher: Hashable, variant: Hashable) -> _Entry:
    return _Entry(dispatcher)


def packed(numbers: Floats) -> Floats:
    return np.ascontiguousarray(numbers, np.float64)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause of a first run, once."""

    def __init__(self) -> None:
        self._unsaid = threading.Lock()

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        if dispatcher.py_func.__module__.startswith("histlike.") and self._unsaid.acquire(False):
            logging.getLogger("histlike").warning(
                "histlike is compiling its kernels, which takes a few seconds. %s",
                "Later runs reuse them."
                if dispatcher.stats.cache_path
                else "No cache folder is writable: set NUMBA_CACHE_DIR to compile only once.",
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
