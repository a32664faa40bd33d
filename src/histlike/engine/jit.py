"""The decorators that mark functions for compiling. `native` does the rest.

A kernel is a function at the top level of a module, in the part of Python that numba compiles.
It must not allocate or raise, and indices are not checked. Its arrays have `len`, `shape`, indices
and slices without a step, and no more.
"""

from collections.abc import Callable
from functools import cache, wraps
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np

from histlike._util.cores import usable_cores
from histlike.engine.native import loader
from histlike.engine.native.calls import caller
from histlike.engine.native.definitions import Definition, define, symbol_of

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile a function once, for its annotated types. Kernels and Python call that code.

    It takes numbers, arrays and structs, and returns a number or nothing.
    """
    run = None

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal run
        if run is None:
            run = caller(function)
        return run(arguments)

    define(Definition("linked", call, function))
    return cast(_Function, call)


def routine(function: _Function) -> _Function:
    """Do as `kernel`, but leave the function as it is for Python.

    Python runs such functions for a large model, so that `over_blocks` can use threads.
    """
    define(Definition("linked", function, function))
    return function


def driver(function: _Function) -> _Function:
    """Do as `routine` for a function with other types, by compiling it into each caller."""
    define(Definition("copied", function, function))
    return function


def inline(function: _Function) -> _Function:
    """Compile a short function into the kernels that call it, and leave it as it is for Python."""
    define(Definition("inlined", function, function))
    return function


def over_blocks(function: Callable[[Any, int, int], None]) -> Callable[[Any], None]:
    """Turn a kernel for the blocks from `first` up to `stop` into one for all of them.

    A kernel that calls the result works through the blocks in turn. Python gives them to threads.
    """
    some_blocks = kernel(function)

    @wraps(function)
    def in_threads(state: Any) -> None:
        from concurrent.futures import ThreadPoolExecutor

        threads = min(usable_cores(), len(state.blocks))
        edges = np.linspace(0, len(state.blocks), threads + 1).astype(int).tolist()
        some_blocks(state, 0, 0)  # This loads it, if need be, before the threads start.
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda share: some_blocks(state, *share), pairwise(edges)))

    def in_turn(state: Any) -> None:
        some_blocks(state, 0, len(state.blocks))

    define(Definition("inlined", in_threads, in_turn))
    return in_threads


@cache
def address_of(function: Callable[..., Any]) -> int:
    """Return the address of a `routine`, for a `pointers.by_address` function."""
    return loader.address_of(symbol_of(function))


@inline
def flag(value: bool) -> bool:
    """Turn the literal True or False into a plain bool, for which a callee is compiled once."""
    return bool(value)
