"""Addresses and C functions, for the few kernels that need them. Python cannot run these."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from histlike.engine.native.definitions import Definition, define

_Function = TypeVar("_Function", bound=Callable[..., Any])

Words = NDArray[np.int64]
N_STACK_WORDS = 64


def stack_words() -> Words:
    """Return `N_STACK_WORDS` uninitialised integers, which last until the caller returns."""
    raise NotImplementedError


def call_at(address: int, *arguments: Any) -> float:
    """Call the C function at an address. An array is passed as the address of its first entry."""
    raise NotImplementedError


def c_function(find: Callable[[str], int], name: str, returns: Any = None) -> Callable[..., Any]:
    """Return a stand-in for a C function, which kernels call as by `call_at`.

    Cached code can link to a name, but not to an address, so each process has to `find` that.
    """

    def address() -> int:
        return find(name)

    address.__name__, address.__annotations__ = name, {"return": returns}
    define(Definition("c_function", address, address))
    return address


def reinterpret(function: _Function) -> _Function:
    """Make a function without a body read the bits of its arguments as the type that it returns.

    A struct is one address, and an array is an address and then its shape.
    """
    define(Definition("reinterpret", function, function))
    return function
