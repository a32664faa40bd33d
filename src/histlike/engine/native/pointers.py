"""Addresses and C functions, for the few kernels that need them.

The functions that these decorators mark have no body, and Python cannot run them.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from histlike.engine.native.definitions import Definition, define
from histlike.engine.structs import Words

_Function = TypeVar("_Function", bound=Callable[..., Any])

N_STACK_WORDS = 8


def stack_words() -> Words:
    """Return `N_STACK_WORDS` uninitialised integers, which last until the caller returns."""
    raise NotImplementedError


def lapack(function: _Function) -> _Function:
    """Mark the routine of BLAS or LAPACK with this name. Each argument is an array."""
    define(Definition("lapack", function, function))
    return function


def by_address(function: _Function) -> _Function:
    """Mark a call of the `routine` at the address in the first argument, with the others."""
    define(Definition("by_address", function, function))
    return function


def reinterpret(function: _Function) -> _Function:
    """Mark a function that returns the struct whose table is at an address."""
    define(Definition("reinterpret", function, function))
    return function
