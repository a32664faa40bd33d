"""Vector operations, and SciPy's BLAS and LAPACK, for kernels.

NumPy's own would allocate, raise on an indefinite matrix, and take long to compile.
Matrices here are C-ordered, so their lower triangle is Fortran's upper one.
"""

import math
from typing import Any

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, kernel
from histlike.engine.native.pointers import lapack, stack_words
from histlike.engine.structs import Matrix

# Up to this size a plain loop is done before LAPACK has taken the lock on its buffers.
_TINY = 8
_UPPER, _PLAIN, _TRANSPOSED = (np.array([ord(flag)], dtype=np.uint8) for flag in "UNT")
_ONE, _MINUS_ONE = np.array([1.0]), np.array([-1.0])


# Fortran takes an integer by its address. The low half of a word, which comes first, serves as one.
@lapack
def dsyrk(
    uplo: Any, trans: Any, n: Any, k: Any, alpha: Any, a: Any, lda: Any, beta: Any, c: Any, ldc: Any
) -> None: ...


@lapack
def dpotrf(uplo: Any, n: Any, a: Any, lda: Any, info: Any) -> None: ...


@lapack
def dpotri(uplo: Any, n: Any, a: Any, lda: Any, info: Any) -> None: ...


@inline
def fill(out: Floats, value: float) -> None:
    for i in range(len(out)):
        out[i] = value


@inline
def copy(out: Floats, x: Floats) -> None:
    """Write x to the leading part of `out`."""
    for i in range(len(x)):
        out[i] = x[i]


@inline
def add_scaled(out: Floats, scale: float, x: Floats) -> None:
    """Add scale·x to the leading part of `out`."""
    for i in range(len(x)):
        out[i] += scale * x[i]


@inline
def dot(x: Floats, y: Floats) -> float:
    """Return the product of x with the leading part of y. Four sums keep the processor busy."""
    a = b = c = d = 0.0
    for k in range(len(x) >> 2):
        a += x[4 * k] * y[4 * k]
        b += x[4 * k + 1] * y[4 * k + 1]
        c += x[4 * k + 2] * y[4 * k + 2]
        d += x[4 * k + 3] * y[4 * k + 3]
    for i in range(len(x) & ~3, len(x)):
        a += x[i] * y[i]
    return (a + b) + (c + d)


@kernel
def _syrk(out: Matrix, subtract: bool, a: Matrix, by_rows: bool, n: int, k: int) -> None:
    sizes = stack_words()
    sizes[0], sizes[1], sizes[2], sizes[3] = n, k, a.shape[1], out.shape[1]
    form, sign = _TRANSPOSED if by_rows else _PLAIN, _MINUS_ONE if subtract else _ONE
    dsyrk(_UPPER, form, sizes, sizes[1:], sign, a, sizes[2:], _ONE, out, sizes[3:])


@kernel
def add_column_products(out: Matrix, subtract: bool, a: Matrix) -> None:
    """Add AᵀA to the lower triangle of the leading square of `out`, or subtract it."""
    k, n = a.shape
    if n > _TINY:
        _syrk(out, subtract, a, False, n, k)
        return
    for row in range(k):
        for i in range(n):
            for j in range(i + 1):
                out[i, j] += (-a[row, i] if subtract else a[row, i]) * a[row, j]


@kernel
def add_row_products(out: Matrix, a: Matrix) -> None:
    """Add AAᵀ to the lower triangle of `out`, for as many rows of A as `out` has."""
    n, k = len(out), a.shape[1]
    if n > _TINY:
        _syrk(out, False, a, True, n, k)
        return
    for i in range(n):
        for j in range(i + 1):
            out[i, j] += dot(a[i], a[j])


@kernel
def cholesky(a: Matrix) -> bool:
    """Replace the lower triangle of A = LLᵀ by L, and return whether A is positive definite."""
    n = len(a)
    if n > _TINY:
        numbers = stack_words()
        numbers[0], numbers[1] = n, 0
        dpotrf(_UPPER, numbers, a, numbers, numbers[1:])
        return bool(numbers[1] == 0)
    for i in range(n):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= a[i, k] * a[j, k]
            if i == j and not rest > 0:
                return False
            a[i, j] = math.sqrt(rest) if i == j else rest / a[j, j]
    return True


@kernel
def cholesky_invert(factor: Matrix) -> None:
    """Replace the lower triangle L by that of (LLᵀ)⁻¹."""
    numbers = stack_words()
    numbers[0] = len(factor)
    if len(factor):
        dpotri(_UPPER, numbers, factor, numbers, numbers[1:])


@kernel
def cholesky_solve(factor: Matrix, x: Floats) -> None:
    """Replace the leading part of x by (LLᵀ)⁻¹x."""
    n = len(factor)
    for i in range(n):
        x[i] = (x[i] - dot(x[:i], factor[i])) / factor[i, i]
    for i in range(n - 1, -1, -1):
        x[i] /= factor[i, i]
        add_scaled(x, -x[i], factor[i][:i])
