"""How the kernels are compiled and cached."""

import hashlib
import inspect
import logging
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, wraps
from itertools import pairwise
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding
from numba.core import event
from numba.extending import overload

from histlike._util.cores import usable_cores
from histlike.engine.structs import numba_type

_Function = TypeVar("_Function", bound=Callable[..., Any])

# There is no fastmath. It gains little here, and lets the last digits of a result depend on
# which kernels the process happens to have compiled or loaded before.
_OPTIONS = {"error_model": "numpy"}


def kernel(function: _Function) -> _Function:
    """Compile a function for other kernels, and for Python when that first calls it.

    A call from Python is compiled for the annotated types, and for no others.
    """
    compiled, lock = None, threading.Lock()

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            with lock:
                compiled = compiled or _compile(function)
        return compiled(*arguments)

    return _with_implementation(call, function, forceinline=False)


def driver(function: _Function) -> _Function:
    """Let kernels call a function that calls kernels, and leave it as it is for Python.

    Python runs such functions for a large model, so that `over_blocks` can use threads.
    """
    return _with_implementation(function, function, forceinline=False)


def inline(function: _Function) -> _Function:
    """Compile a short function into the kernels that call it, and leave it as it is for Python."""
    return _with_implementation(function, function, forceinline=True)


def over_blocks(function: Callable[[Any, int, int], None]) -> Callable[[Any], None]:
    """Turn a kernel for the blocks from `first` up to `stop` into one for all of them.

    A kernel that calls the result works through the blocks in turn. Python gives them to threads.
    """
    some_blocks = kernel(function)

    def in_turn(state: Any) -> None:
        some_blocks(state, 0, len(state.blocks))

    def in_threads(state: Any) -> None:
        threads = min(usable_cores(), len(state.blocks))
        edges = np.linspace(0, len(state.blocks), threads + 1).astype(int).tolist()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda share: some_blocks(state, *share), pairwise(edges)))

    return _with_implementation(in_threads, in_turn, forceinline=True)


def _with_implementation(name: Any, function: _Function, *, forceinline: bool) -> _Function:
    options = _OPTIONS | {"forceinline": forceinline}
    overload(name, jit_options=options, strict=False)(lambda *_: function)
    return cast(_Function, name)


def _compile(function: Any) -> Any:
    parameters = inspect.signature(function).parameters.values()
    signature = tuple(numba_type(parameter.annotation) for parameter in parameters)
    # numba's cache notices changes only to the file that defines a kernel, and its index has no
    # lock. With a name of its own for each source and processor, no stale code runs, and
    # processes that compile at once all write the same entry.
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent)}"
    # The cache raises these if no folder is writable, if the disk is full, or if a file is damaged.
    with suppress(RuntimeError, OSError, EOFError, ValueError, pickle.UnpicklingError):
        return numba.njit(signature, cache=True, nogil=True, **_OPTIONS)(copy)
    logging.getLogger("histlike").warning(
        "The compiled kernels cannot be kept. Set NUMBA_CACHE_DIR to an empty, writable folder."
    )
    return numba.njit(signature, nogil=True, **_OPTIONS)(copy)


@cache
def _digest(folder: Path) -> str:
    """Return a digest of a folder's kernels, of those that they may call, and of their target."""
    files = sorted({*Path(__file__).parent.glob("*.py"), *folder.glob("*.py")})
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    digest = hashlib.sha256(repr((numba.__version__, processor)).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause of a first run, once."""

    def __init__(self) -> None:
        self._unsaid = threading.Lock()

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__
        if module.startswith("histlike.") and self._unsaid.acquire(blocking=False):
            logging.getLogger("histlike").warning(
                "histlike is compiling its kernels, which takes a few seconds. "
                "Later runs reuse them."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
