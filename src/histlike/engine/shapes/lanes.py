"""Eight doubles as one value, which LLVM maps to the processor's vector registers.

LLVM vectorises neither a call of exp or log, nor a sum without fastmath. With explicit lanes both
are vectorised, and every sum has a fixed order. `native.vectors` implements the functions that have
no body here, and + − × ÷. In all of them a float stands for itself in every lane.
"""

import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.jit import inline

LANES = 8
STRIDE = 4 * LANES  # `long_dot` takes a multiple of this.

if TYPE_CHECKING:
    Lanes: TypeAlias = Any
else:
    Lanes = "Lanes"

MANTISSA_BITS = 52
_ROUNDER = 1.5 * 2.0**MANTISSA_BITS  # Adding this rounds to an integer, held in the last bits.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(12, -1, -1)])
_ATANH_SERIES = np.array([2 / (2 * k + 1) for k in range(9, -1, -1)])
_MAX_EXPONENT, _SMALLEST = 708.0, float(np.finfo(float).tiny)


def load(array: Floats, first: int) -> Lanes:
    raise NotImplementedError


def store(array: Floats, first: int, value: Lanes) -> None:
    raise NotImplementedError


def spread(a: float) -> Lanes:
    raise NotImplementedError


def sum_of_lanes(a: Lanes) -> float:
    raise NotImplementedError


def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Return a·b + c."""
    raise NotImplementedError


def sqrt(a: Lanes) -> Lanes:
    raise NotImplementedError


def if_less(a: Lanes, b: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    raise NotImplementedError


def product(a: Lanes, b: Lanes) -> Lanes:
    """Return a·b, which is 0 if either is, even if the other is infinite or undefined."""
    raise NotImplementedError


def power_of_two(rounded: Lanes) -> Lanes:
    """Return 2^k, given k + `_ROUNDER`."""
    raise NotImplementedError


def exponent(a: Lanes) -> Lanes:
    """Return the k for which a/2^k is between √½ and √2."""
    raise NotImplementedError


def mantissa(a: Lanes) -> Lanes:
    """Return a/2^k, with the k of `exponent`."""
    raise NotImplementedError


@inline
def _series(coefficients: Floats, x: Lanes) -> Lanes:
    total = spread(coefficients[0])
    for k in range(1, len(coefficients)):
        total = fma(total, x, coefficients[k])
    return total


@inline
def exp(x: Lanes) -> Lanes:
    """Return e^x to about the last digit, and 0 where that would be subnormal."""
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    k = rounded - _ROUNDER
    y = _series(_EXP_SERIES, fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, x))) * power_of_two(rounded)
    return if_less(x, -_MAX_EXPONENT, 0.0, if_less(_MAX_EXPONENT, x, math.inf, y))


@inline
def log(x: Lanes) -> Lanes:
    """Return ln x to about the last digit. A subnormal x counts as 0."""
    k, m = exponent(x), mantissa(x)
    s = (m - 1.0) / (m + 1.0)
    y = fma(k, _LN2_HIGH, fma(s, _series(_ATANH_SERIES, s * s), k * _LN2_LOW))
    y = if_less(x, _SMALLEST, if_less(x, 0.0, math.nan, -math.inf), y)
    return if_less(x, math.inf, y, x)


@inline
def long_dot(a: Floats, b: Floats, size: int) -> float:
    """Return the product of two leading parts, whose size is a multiple of `STRIDE`."""
    p = q = r = s = spread(0.0)
    for i in range(0, size, STRIDE):
        p = fma(load(a, i), load(b, i), p)
        q = fma(load(a, i + LANES), load(b, i + LANES), q)
        r = fma(load(a, i + 2 * LANES), load(b, i + 2 * LANES), r)
        s = fma(load(a, i + 3 * LANES), load(b, i + 3 * LANES), s)
    return float(sum_of_lanes((p + q) + (r + s)))


def aligned(*shape: int) -> Floats:
    """Return zeros that begin on a cache line, so that no load of lanes straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + LANES)
    first = -memory.ctypes.data // 8 % LANES
    return memory[first : first + size].reshape(shape)
