"""Eight doubles as one value, which LLVM maps to the processor's vector registers.

LLVM vectorises neither a call of exp or log, nor a sum without fastmath. With explicit lanes both
are vectorised, and every sum has a fixed order.
"""

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from histlike._util.arrays import Floats
from histlike.engine.jit import inline

LANES = 8
STRIDE = 4 * LANES  # `long_dot` takes a multiple of this.

if TYPE_CHECKING:
    Lanes: TypeAlias = Any
else:
    Lanes = "Lanes"

_DOUBLES, _WORDS, _INTEGERS = (
    ir.VectorType(each, LANES) for each in (ir.DoubleType(), ir.IntType(64), ir.IntType(32))
)
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**_MANTISSA_BITS  # Adding this rounds to an integer, held in the last bits.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(12, -1, -1)])
_ATANH_SERIES = np.array([2 / (2 * k + 1) for k in range(9, -1, -1)])
_MAX_EXPONENT, _SMALLEST = 708.0, float(np.finfo(float).tiny)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("Lanes")


@extending.register_model(_LanesType)
class _LanesModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES)


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _DOUBLES:
        return value
    first = builder.insert_element(_DOUBLES(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _define(name: Any, arity: int, generate: Callable[..., Any], returns: Any = _LANES) -> None:
    """Let kernels call `name` on lanes. A float stands for itself in every lane."""
    is_operator = getattr(operator, name.__name__, None) is name

    def result(*kinds: Any) -> Any:
        known = all(kind in (_LANES, types.float64) for kind in kinds)
        return returns if known and (_LANES in kinds or not is_operator) else None

    typers = (
        lambda a: result(a),
        lambda a, b: result(a, b),
        lambda a, b, c: result(a, b, c),
        lambda a, b, c, d: result(a, b, c, d),
    )
    extending.type_callable(name)(lambda _: typers[arity - 1])

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return generate(builder, *(_spread(builder, each) for each in arguments))

    pairs = (_LANES, _LANES), (_LANES, types.float64), (types.float64, _LANES)
    for kinds in pairs if is_operator else [[types.Any] * arity]:
        extending.lower_builtin(name, *kinds)(lower)


def _primitive(generate: Callable[..., Any]) -> Any:
    """Turn a function that emits LLVM's instructions into one that kernels call."""
    _define(generate, generate.__code__.co_argcount - 1, generate)
    return generate


def _llvm(builder: Any, name: str, *arguments: Any) -> Any:
    kind = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, arguments)


_define(operator.add, 2, lambda builder, a, b: builder.fadd(a, b))
_define(operator.sub, 2, lambda builder, a, b: builder.fsub(a, b))
_define(operator.mul, 2, lambda builder, a, b: builder.fmul(a, b))
_define(operator.truediv, 2, lambda builder, a, b: builder.fdiv(a, b))


@_primitive
def spread(builder: Any, a: Any) -> Any:
    return a


@_primitive
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c."""
    return _llvm(builder, "fmuladd", a, b, c)


@_primitive
def sqrt(builder: Any, a: Any) -> Any:
    return _llvm(builder, "sqrt", a)


@_primitive
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_primitive
def product(builder: Any, a: Any, b: Any) -> Any:
    """Return a·b, which is 0 if either is, even if the other is infinite or undefined."""
    zero = _DOUBLES(None)
    neither = builder.and_(*(builder.fcmp_unordered("!=", each, zero) for each in (a, b)))
    return builder.select(neither, builder.fmul(a, b), zero)


@_primitive
def _power_of_two(builder: Any, rounded: Any) -> Any:
    """Return 2^k, given k + `_ROUNDER`."""
    biased = builder.add(builder.bitcast(rounded, _WORDS), _WORDS([_EXPONENT_BIAS] * LANES))
    return builder.bitcast(builder.shl(biased, _WORDS([_MANTISSA_BITS] * LANES)), _DOUBLES)


def _exponent_bits(builder: Any, a: Any) -> Any:
    root_half = _WORDS([int(np.float64(math.sqrt(0.5)).view(np.int64))] * LANES)
    above = builder.sub(builder.bitcast(a, _WORDS), root_half)
    return builder.ashr(above, _WORDS([_MANTISSA_BITS] * LANES))


@_primitive
def _exponent(builder: Any, a: Any) -> Any:
    """Return the k for which a/2^k is between √½ and √2."""
    return builder.sitofp(builder.trunc(_exponent_bits(builder, a), _INTEGERS), _DOUBLES)


@_primitive
def _mantissa(builder: Any, a: Any) -> Any:
    """Return a/2^k, with the k of `_exponent`."""
    shifted = builder.shl(_exponent_bits(builder, a), _WORDS([_MANTISSA_BITS] * LANES))
    return builder.bitcast(builder.sub(builder.bitcast(a, _WORDS), shifted), _DOUBLES)


def _sum_of_lanes(builder: Any, a: Any) -> Any:
    for half in (4, 2, 1):
        partners = _INTEGERS([lane ^ half for lane in range(LANES)])
        a = builder.fadd(a, builder.shuffle_vector(a, a, partners))
    return builder.extract_element(a, ir.IntType(32)(0))


sum_of_lanes: Any = _sum_of_lanes
_define(sum_of_lanes, 1, sum_of_lanes, types.float64)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _DOUBLES.as_pointer())


@extending.intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, first: Any) -> Any:
    return _LANES(array, types.int64), lambda *at: at[1].load(_pointer(*at), align=8)


@extending.intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, first: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=8)

    return types.void(array, types.int64, _LANES), generate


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
    y = _series(_EXP_SERIES, fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, x))) * _power_of_two(rounded)
    return if_less(x, -_MAX_EXPONENT, 0.0, if_less(_MAX_EXPONENT, x, math.inf, y))


@inline
def log(x: Lanes) -> Lanes:
    """Return ln x to about the last digit. A subnormal x counts as 0."""
    k, m = _exponent(x), _mantissa(x)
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
