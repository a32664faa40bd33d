"""Calls from Python to a kernel.

ctypes would take longer over the arguments than a small model takes over its likelihood. So one
kernel, `_call`, serves as a built-in function of Python. It writes the arguments to a table like
that of a `Struct`, releases the GIL, and runs the kernel that its `_Plan` names.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histlike._util.arrays import Floats
from histlike.engine.native.definitions import Definition, define, symbol_of
from histlike.engine.native.loader import address_of
from histlike.engine.native.pointers import Words, c_function, call_at, reinterpret, stack_words
from histlike.engine.structs import ARRAYS, Struct

# The kinds of arguments and of results. That of an array is its number of dimensions.
_NONE, _BOOL, _INT, _FLOAT, _STRUCT = range(-5, 0)
_KINDS = {None: _NONE, bool: _BOOL, int: _INT, float: _FLOAT}
# From Python's stable ABI: two flags, and the words of a Py_buffer.
_METH_FASTCALL, _WRITABLE_CONTIGUOUS_WITH_FORMAT = 0x80, 0x3D
_DATA, _READONLY_AND_NDIM, _FORMAT, _SHAPE = 0, 4, 5, 6


def _find(name: str) -> int:
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


_as_int = c_function(_find, "PyLong_AsLongLong", int)
_as_float = c_function(_find, "PyFloat_AsDouble", float)
_is_true = c_function(_find, "PyObject_IsTrue", np.int32)
_from_bool = c_function(_find, "PyBool_FromLong", int)
_from_int = c_function(_find, "PyLong_FromLongLong", int)
_from_float = c_function(_find, "PyFloat_FromDouble", int)
_is_instance = c_function(_find, "PyObject_IsInstance", np.int32)
_get_attribute = c_function(_find, "PyObject_GetAttr", int)
_get_buffer = c_function(_find, "PyObject_GetBuffer", np.int32)
_release_buffer = c_function(_find, "PyBuffer_Release")
_increase_references = c_function(_find, "Py_IncRef")
_decrease_references = c_function(_find, "Py_DecRef")
_has_failed = c_function(_find, "PyErr_Occurred", int)
_fail = c_function(_find, "PyErr_SetObject")
_release_gil = c_function(_find, "PyEval_SaveThread", int)
_take_gil = c_function(_find, "PyEval_RestoreThread")


class _Plan(Struct):
    """A kernel and its signature. A Python object is given by its address."""

    function: int
    kinds: Words  # by argument
    wanted: Words  # by argument: the class of a struct, or the format character of an array
    returns: int
    none: int
    address_name: int  # the name of the attribute of a struct
    error_type: int
    error_message: int


@reinterpret
def _plan_at(address: int) -> _Plan:
    raise NotImplementedError


@reinterpret
def _words_at(address: int, length: int) -> Words:
    raise NotImplementedError


@reinterpret
def _bytes_at(address: int, length: int) -> NDArray[np.uint8]:
    raise NotImplementedError


@reinterpret
def _as_floats(words: Words) -> Floats:
    raise NotImplementedError


def _call(plan_address: int, first_argument: int, n_arguments: int) -> int:
    plan, arguments = _plan_at(_as_int(plan_address)), _words_at(first_argument, n_arguments)
    table, view, filled, fits = stack_words(), stack_words(), 0, n_arguments == len(plan.kinds)
    for i in range(n_arguments if fits else 0):
        argument, kind = arguments[i], plan.kinds[i]
        if kind == _FLOAT:
            _as_floats(table)[filled] = _as_float(argument)
        elif kind == _INT:
            table[filled] = _as_int(argument)
        elif kind == _BOOL:
            table[filled] = _is_true(argument)
        elif kind == _STRUCT:
            fits = _is_instance(argument, plan.wanted[i]) == 1
            address = _get_attribute(argument, plan.address_name) if fits else 0
            if address:
                table[filled] = _as_int(address)
                _decrease_references(address)
        elif _get_buffer(argument, view, _WRITABLE_CONTIGUOUS_WITH_FORMAT) == 0:
            fits = view[_READONLY_AND_NDIM] >> 32 == kind
            fits &= _bytes_at(view[_FORMAT], 1)[0] == plan.wanted[i]
            table[filled] = view[_DATA]
            for axis in range(kind if fits else 0):
                table[filled + 1 + axis] = _words_at(view[_SHAPE], kind)[axis]
            _release_buffer(view)
        filled += 1 + max(kind, 0)
        if _has_failed() or not fits:
            fits = False
            break
    if not fits:
        _fail(plan.error_type, plan.error_message)
        return 0
    thread = _release_gil()
    result = call_at(plan.function, table)
    _take_gil(thread)
    if plan.returns == _NONE:
        _increase_references(plan.none)
        return plan.none
    if plan.returns == _FLOAT:
        return _from_float(result)  # type: ignore[no-any-return]
    return _from_int(int(result)) if plan.returns == _INT else _from_bool(int(result))  # type: ignore[no-any-return]


define(Definition("linked", _call, _call))


def built_in(function: Any) -> tuple[Callable[..., Any], object]:
    """Return a linked function as one of Python's, and what must be kept as long as that is."""
    annotations = dict(function.__annotations__)
    returns, name = _KINDS[annotations.pop("return")], function.__name__.encode()
    kinds, wanted = np.array([*map(_kind, annotations.values())], np.int64).reshape(-1, 2).T
    message = (
        f"The kernel {function.__name__} takes ({', '.join(annotations)}) with the annotated types."
        " Arrays must be contiguous and writable."
    )
    objects = None, "_address", TypeError, message
    address = address_of(f"{symbol_of(function)}.from_table")
    plan = _Plan(address, kinds, wanted, returns, *map(id, objects))
    # This is a PyMethodDef.
    name_address = ctypes.cast(name, ctypes.c_void_p)
    method = (ctypes.c_void_p * 4)(name_address, address_of(symbol_of(_call)), _METH_FASTCALL, 0)
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    made = create(_find("PyCFunction_NewEx"))(method, plan._address, None)
    return made, (plan, method, name, objects)


def _kind(annotation: Any) -> tuple[int, int]:
    if annotation in ARRAYS:
        dtype, ndim = ARRAYS[annotation]
        return ndim, ord(np.dtype(dtype).char)
    return _KINDS.get(annotation, _STRUCT), id(annotation)
