"""LLVM's instructions for the primitives of `shapes.lanes`."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from histlike.engine.native.lowering import WORD, first_entry, teach
from histlike.engine.shapes import lanes
from histlike.engine.shapes.lanes import LANES, MANTISSA_BITS

_DOUBLES, _WORDS, _INTEGERS = (
    ir.VectorType(each, LANES) for each in (ir.DoubleType(), WORD, ir.IntType(32))
)
_EXPONENT_BIAS = 1023
_TO_EXPONENT = _WORDS([MANTISSA_BITS] * LANES)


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


def _define(name: Any, generate: Callable[..., Any], returns: Any = _LANES) -> None:
    """Let kernels call `name` on lanes and floats."""
    is_operator = getattr(operator, name.__name__, None) is name

    def result(*kinds: Any) -> Any:
        known = all(kind in (_LANES, types.float64) for kind in kinds)
        return returns if known and (_LANES in kinds or not is_operator) else None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return generate(builder, *(_spread(builder, each) for each in arguments))

    pairs = (_LANES, _LANES), (_LANES, types.float64), (types.float64, _LANES)
    teach(name, result, lower, *pairs if is_operator else ())


def _llvm(builder: Any, name: str, *arguments: Any) -> Any:
    kind = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, arguments)


def _if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _product(builder: Any, a: Any, b: Any) -> Any:
    zero = _DOUBLES(None)
    neither = builder.and_(*(builder.fcmp_unordered("!=", each, zero) for each in (a, b)))
    return builder.select(neither, builder.fmul(a, b), zero)


def _power_of_two(builder: Any, rounded: Any) -> Any:
    biased = builder.add(builder.bitcast(rounded, _WORDS), _WORDS([_EXPONENT_BIAS] * LANES))
    return builder.bitcast(builder.shl(biased, _TO_EXPONENT), _DOUBLES)


def _exponent_bits(builder: Any, a: Any) -> Any:
    root_half = _WORDS([int(np.float64(math.sqrt(0.5)).view(np.int64))] * LANES)
    return builder.ashr(builder.sub(builder.bitcast(a, _WORDS), root_half), _TO_EXPONENT)


def _exponent(builder: Any, a: Any) -> Any:
    return builder.sitofp(builder.trunc(_exponent_bits(builder, a), _INTEGERS), _DOUBLES)


def _mantissa(builder: Any, a: Any) -> Any:
    shifted = builder.shl(_exponent_bits(builder, a), _TO_EXPONENT)
    return builder.bitcast(builder.sub(builder.bitcast(a, _WORDS), shifted), _DOUBLES)


def _sum_of_lanes(builder: Any, a: Any) -> Any:
    for half in (4, 2, 1):
        partners = _INTEGERS([lane ^ half for lane in range(LANES)])
        a = builder.fadd(a, builder.shuffle_vector(a, a, partners))
    return builder.extract_element(a, ir.IntType(32)(0))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = first_entry(context, builder, signature.args[0], arguments[0])
    return builder.bitcast(builder.gep(data, [arguments[1]]), _DOUBLES.as_pointer())


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_pointer(context, builder, signature, arguments), align=8)


def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=8)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(lanes.spread, _spread)
_define(lanes.sum_of_lanes, _sum_of_lanes, types.float64)
_define(lanes.fma, lambda builder, *terms: _llvm(builder, "fmuladd", *terms))
_define(lanes.sqrt, lambda builder, a: _llvm(builder, "sqrt", a))
_define(lanes.if_less, _if_less)
_define(lanes.product, _product)
_define(lanes.power_of_two, _power_of_two)
_define(lanes.exponent, _exponent)
_define(lanes.mantissa, _mantissa)
teach(lanes.load, lambda array, first: _LANES(array, types.int64), _load)
teach(lanes.store, lambda array, first, value: types.void(array, types.int64, _LANES), _store)
