"""How the kernels are compiled and cached."""

import hashlib
import inspect
import logging
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial, wraps
from itertools import pairwise
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core import event
from numba.extending import overload

from histlike._util.cores import usable_cores
from histlike.engine.structs import numba_type

_Function = TypeVar("_Function", bound=Callable[..., Any])

# There is no fastmath. It gains little here, and lets the last digits of a result depend on
# which kernels the process happens to have compiled or loaded before.
_OPTIONS = {"error_model": "numpy"}
# The cache raises these if no folder is writable, if the disk is full, or if a file is damaged.
_CACHE_ERRORS = RuntimeError, OSError, EOFError, ValueError, pickle.UnpicklingError
_COMPILING = threading.RLock()


def kernel(function: _Function) -> _Function:
    """Compile a function into the kernels that call it, and for Python when that first does.

    A call from Python is compiled for the annotated types, and for no others.
    """

    @cache
    def compiled() -> Any:
        return _compile(function, partial(numba.njit, _argument_types(function), nogil=True))

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled()(*arguments)

    return cast(_Function, _with_implementation(call, function))


def driver(function: _Function) -> _Function:
    """Compile a function that calls kernels into its callers, and leave it as it is for Python.

    Python runs such functions for a large model, so that `over_blocks` can use threads.
    """
    return _with_implementation(function, function)


def routine(function: _Function) -> _Function:
    """Do as `driver`, but compile the function once and for all, and let callers link to it.

    numba otherwise optimises a function again for each of its callers, and for each of theirs.
    A routine is a C function, so it takes no array, and returns an int, a float or nothing.
    """
    returned = inspect.signature(function).return_annotation
    signature = (numba_type(returned) if returned else types.void)(*_argument_types(function))
    external = types.ExternalFunction(f"{function.__module__}.{function.__name__}", signature)

    @cache
    def link() -> Any:
        compiled = _compile(function, partial(numba.cfunc, signature))
        binding.add_symbol(external.symbol, compiled.address)
        return compiled  # The cache keeps the machine code alive.

    vars(function)["link"] = link
    return _with_implementation(function, lambda *arguments: external(*arguments))


def inline(function: _Function) -> _Function:
    """Compile a short function into the kernels that call it, and leave it as it is for Python."""
    return _with_implementation(function, function, forceinline=True)


def over_blocks(function: Callable[[Any, int, int], None]) -> Callable[[Any], None]:
    """Turn a kernel for the blocks from `first` up to `stop` into one for all of them.

    A kernel that calls the result works through the blocks in turn. Python gives them to threads.
    """
    some_blocks = kernel(function)

    @wraps(function)
    def in_threads(state: Any) -> None:
        threads = min(usable_cores(), len(state.blocks))
        edges = np.linspace(0, len(state.blocks), threads + 1).astype(int).tolist()
        some_blocks(state, 0, 0)  # This compiles it, if need be, before the threads start.
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda share: some_blocks(state, *share), pairwise(edges)))

    def in_turn(state: Any) -> None:
        some_blocks(state, 0, len(state.blocks))

    return _with_implementation(in_threads, in_turn)


def _with_implementation(name: _Function, function: Any, forceinline: bool = False) -> _Function:
    # The source is read on import, as it may be edited before the first call.
    _digest(Path(inspect.unwrap(name).__code__.co_filename).parent)
    options = _OPTIONS | {"forceinline": forceinline}
    overload(name, jit_options=options, strict=False)(lambda *_: function)
    return name


def _argument_types(function: Any) -> tuple[Any, ...]:
    parameters = inspect.signature(function).parameters.values()
    return tuple(numba_type(parameter.annotation) for parameter in parameters)


def _compile(function: Any, decorator: Callable[..., Any]) -> Any:
    # numba's cache notices changes only to the file that defines a kernel, and its index has no
    # lock. With a name of its own for each source and processor, no stale code runs, and
    # processes that compile at once all write the same entry.
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent)}"
    with _COMPILING:
        _link_routines(function, set())
        with suppress(*_CACHE_ERRORS):
            return decorator(cache=True, **_OPTIONS)(copy)
        with suppress(*_CACHE_ERRORS):  # A damaged file is replaced.
            folder = Path(numba.njit(cache=True)(copy).stats.cache_path)
            for file in folder.glob(f"*.{copy.__qualname__}-*"):
                file.unlink(missing_ok=True)
            return decorator(cache=True, **_OPTIONS)(copy)
        _say_once("The compiled kernels cannot be kept. Set NUMBA_CACHE_DIR to a writable folder.")
        return decorator(**_OPTIONS)(copy)


def _link_routines(function: Any, seen: set[Any]) -> None:
    """Compile or load each routine that a function calls, directly or not."""
    for name in function.__code__.co_names:
        callee = function.__globals__.get(name)
        if inspect.isfunction(callee) and callee not in seen:
            seen.add(callee)
            if "link" in vars(callee):
                vars(callee)["link"]()
            elif callee.__module__.startswith(function.__module__.partition(".")[0]):
                _link_routines(inspect.unwrap(callee), seen)


@cache
def _digest(folder: Path) -> str:
    """Return a digest of a folder's kernels, of those that they may call, and of their target."""
    files = sorted({*Path(__file__).parent.glob("*.py"), *folder.glob("*.py")})
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    digest = hashlib.sha256(repr((numba.__version__, processor)).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


@inline
def flag(value: bool) -> bool:
    """Turn the literal True or False into a plain bool, for which a callee is compiled once."""
    return bool(value)


@cache
def _say_once(sentence: str) -> None:
    logging.getLogger("histlike").warning(sentence)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause of a first run, once."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("histlike."):
            _say_once("histlike is compiling its kernels, which takes about half a minute, once.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
