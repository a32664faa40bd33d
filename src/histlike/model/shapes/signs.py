"""Which densities can turn negative within the bounds of their parameters."""

import math
from collections.abc import Callable

from histlike.workspace.formula import OPERATORS, Formula
from histlike.workspace.parameters import Parameters
from histlike.workspace.shapes import Argument, Observable, Shape


def may_be_negative(shape: Shape, observable: Observable, parameters: Parameters) -> bool:
    """Tell whether a shape that is no sum may be negative. Where in doubt, it may."""

    def is_signed(name: str) -> bool:
        if name == observable.name:
            return observable.low < 0
        return name in parameters.formulas or bool(parameters.lower[parameters.index(name)] < 0)

    if shape.type == "chebyshev":  # Each of its polynomials lies between −1 and 1.
        varies = any(isinstance(each, Formula) for each in shape.coefficients)
        return varies and sum(_largest(each, parameters) for each in shape.coefficients) > 1
    given = shape.coefficients if shape.density is None else (shape.density,)
    return any(_is_signed(each, is_signed) for each in given)


def _largest(argument: Argument, parameters: Parameters) -> float:
    """Return a bound on the absolute value of a number or a parameter. A formula has none."""
    if not isinstance(argument, Formula):
        return abs(argument)
    if len(argument.nodes) > 1 or not argument.names or argument.names[0] in parameters.formulas:
        return math.inf
    j = parameters.index(argument.names[0])
    return float(max(-parameters.lower[j], parameters.upper[j]))


def _is_signed(argument: Argument, of_name: Callable[[str], bool]) -> bool:
    if not isinstance(argument, Formula):
        return argument < 0
    stack: list[tuple[bool, bool]] = []  # whether each may be negative, and whether it has a name
    for n, (operation, number, name, _) in enumerate(argument.nodes):
        if operation in ("number", "name"):
            stack.append((of_name(name), True) if operation == "name" else (number < 0, False))
            continue
        last, varies = stack.pop()
        first, has_name = stack.pop() if operation in OPERATORS else (last, varies)
        if operation == "**":  # A negative base has only whole powers, and those are numbers.
            power = argument.nodes[n - 1]
            signed = first and not varies and (power.operation != "number" or power.number % 2 == 1)
        elif operation in ("+", "*", "/", "min", "atan", "tanh", "erf"):
            signed = first or last
        else:
            signed = (
                first and last if operation == "max" else operation not in ("abs", "sqrt", "exp")
            )
        stack.append((signed, varies or has_name))
    return stack[0][0]
