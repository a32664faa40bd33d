"""Calls from Python to a kernel, through ctypes, which releases the GIL.

The arguments are checked and packed into one table like that of a `Struct`. That is quicker than
having ctypes convert each.
"""

import ctypes
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from histlike.engine.native.definitions import symbol_of
from histlike.engine.native.loader import address_of
from histlike.engine.structs import ARRAYS

_NUMBER_FORMATS = {float: "d", int: "q", bool: "?7x"}
_FROM_TABLE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_char_p)


def caller(function: Any) -> Callable[[tuple[Any, ...]], Any]:
    """Return a function that runs the machine code of a linked one on a tuple of arguments."""
    kinds = dict(function.__annotations__)
    returns = kinds.pop("return") or (lambda _: None)
    run = _FROM_TABLE(address_of(f"{symbol_of(function)}.from_table"))
    pack = struct.Struct("".join(map(_format, kinds.values()))).pack
    # Going backwards, an array's several words do not move the arguments that are still to come.
    others = [(i, kind, ARRAYS.get(kind)) for i, kind in enumerate(kinds.values())][::-1]
    others = [each for each in others if each[1] not in _NUMBER_FORMATS]

    def call(arguments: tuple[Any, ...]) -> Any:
        words = [*arguments]
        try:
            for i, kind, array in others:
                value = words[i]
                if array is None and isinstance(value, kind):
                    words[i] = value._address
                elif array and _is_array(value, *array):
                    words[i : i + 1] = value.ctypes.data, *value.shape
                else:
                    raise TypeError(f"Argument {i} is {value!r}.")
            table = pack(*words)
        except (TypeError, IndexError, struct.error) as error:
            raise TypeError(
                f"The kernel {function.__name__} takes ({', '.join(kinds)}) with the annotated"
                " types. Arrays must be contiguous and writable."
            ) from error
        return returns(run(table))

    return call


def _is_array(value: Any, dtype: Any, ndim: int) -> bool:
    is_alike = isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == ndim
    return is_alike and value.flags.carray


def _format(kind: Any) -> str:
    return "q" * (1 + ARRAYS[kind][1]) if kind in ARRAYS else _NUMBER_FORMATS.get(kind, "q")
