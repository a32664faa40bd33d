"""SciPy's BLAS and LAPACK, callable from kernels.

numba's own `np.linalg` allocates, raises on an indefinite matrix, and is slow to compile.
Matrices here are C-ordered, so their lower triangle is Fortran's upper one.
"""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic
from threadpoolctl import ThreadpoolController

from histlike.arrays import Floats
from histlike.model.jit import subroutine
from histlike.model.vectors import add_scaled, dot

_UPPER, _PLAIN, _TRANSPOSED = (np.uint8(ord(flag)) for flag in "UNT")


def _routine(module: str, name: str) -> Callable[..., int]:
    """Bind a Fortran routine. The call returns its last argument, which is LAPACK's `info`."""
    symbol = f"histlike_{name}"  # cached code can link to a symbol, but not to an address
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.{module}", name))

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        def by_reference(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Integer) and kind.bitwidth > 32:
                value = builder.trunc(value, ir.IntType(32))
            return cgutils.alloca_once_value(builder, value)

        values = cgutils.unpack_tuple(builder, packed[0])
        pointers = list(map(by_reference, signature.args[0], values))
        prototype = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), pointers)
        return builder.load(pointers[-1])

    def call(_context: Any, *arguments: Any) -> Any:
        return types.int32(types.StarArgTuple.from_types(arguments)), generate

    bound: Callable[..., int] = intrinsic(call)
    return bound


_dsyrk = _routine("cython_blas", "dsyrk")
_dpotrf = _routine("cython_lapack", "dpotrf")
# Up to this size a plain loop is done before LAPACK has taken the lock on its buffers.
_TINY = 8


@subroutine
def add_column_products(out: Floats, sign: float, a: Floats) -> None:
    """Add ±AᵀA to the lower triangle of the leading square of `out`."""
    k, n = a.shape
    if n > _TINY:
        _dsyrk(_UPPER, _PLAIN, n, k, sign, a, n, 1.0, out, n)
        return
    for row in range(k):
        for i in range(n):
            add_scaled(out[i], sign * a[row, i], a[row, : i + 1])


@subroutine
def add_row_products(out: Floats, a: Floats) -> None:
    """Add AAᵀ to the lower triangle of `out`."""
    n, k = a.shape
    if n > _TINY:
        _dsyrk(_UPPER, _TRANSPOSED, n, k, 1.0, a, k, 1.0, out, n)
        return
    for i in range(n):
        for j in range(i + 1):
            out[i, j] += dot(a[i], a[j])


@subroutine
def cholesky(a: Floats) -> bool:
    """Replace the leading square of A = LLᵀ by L, and return whether A is positive definite."""
    n = a.shape[1]
    if n > _TINY:
        return _dpotrf(_UPPER, n, a, n, 0) == 0
    for i in range(n):
        for j in range(i):
            a[i, j] = (a[i, j] - dot(a[j, :j], a[i])) / a[j, j]
        pivot = a[i, i] - dot(a[i, :i], a[i])
        if not pivot > 0:
            return False
        a[i, i] = math.sqrt(pivot)
    return True


@subroutine
def cholesky_solve(factor: Floats, x: Floats) -> None:
    """Replace the leading part of x by (LLᵀ)⁻¹x."""
    n = factor.shape[1]
    for i in range(n):
        x[i] = (x[i] - dot(factor[i, :i], x)) / factor[i, i]
    for i in range(n - 1, -1, -1):
        x[i] /= factor[i, i]
        add_scaled(x, -x[i], factor[i, :i])


class _SerialBlas:
    """Holds BLAS to one thread while any thread is inside, and then gives the setting back.

    On matrices of this size its threads only get in each other's way, and in that of ours.
    """

    def __init__(self) -> None:
        self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._lock = threading.Lock()
        self._inside = 0
        self._lowered: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside == 1:
                threads = ((library, library.get_num_threads()) for library in self._libraries)
                self._lowered = [(library, count) for library, count in threads if count > 1]
                for library, _ in self._lowered:
                    library.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._inside == 0:
                for library, threads in self._lowered:
                    library.set_num_threads(threads)


serial_blas = _SerialBlas()
