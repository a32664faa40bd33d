"""SciPy's BLAS and LAPACK, without the tenth of a second that importing `scipy.linalg` takes."""

import ctypes
import sys
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

import scipy


@cache
def _exports(name: str) -> Any:
    if (module := sys.modules.get(name := f"scipy.linalg.{name}")) is None:
        spec: Any = PathFinder.find_spec(name, [str(Path(scipy.__file__).with_name("linalg"))])
        spec.loader.exec_module(module := module_from_spec(spec))
        sys.modules.pop(name, None)  # A later import then makes it an attribute of its package.
    return module.__pyx_capi__


def address_of(routine: str) -> int:
    """Return the address of a routine, which takes its arguments as in Fortran."""
    capsule = _exports("cython_blas").get(routine) or _exports("cython_lapack")[routine]
    api, thing, text = ctypes.pythonapi, ctypes.py_object, ctypes.c_char_p
    name = ctypes.PYFUNCTYPE(text, thing)(("PyCapsule_GetName", api))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, thing, text)(("PyCapsule_GetPointer", api))
    return int(pointer(capsule, name))
