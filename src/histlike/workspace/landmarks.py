"""Where a density that is a formula may have a narrow peak, an edge or a kink.

Quadrature cannot find a feature that falls between its nodes. But a formula puts its features where
one of its parts vanishes, as `x - mean`, `x**2 - mass**2` or `log(x / median)` do. Solving those
for x gives formulas of the parameters, at whose values the panels of a quadrature can end.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from histlike.workspace.formula import OPERATORS, Formula, Instruction

_Code: TypeAlias = tuple[Instruction, ...]  # a formula in postfix order

_MAX_LANDMARKS = 32
_ZERO, _ONE = (Instruction("number", 0.0),), (Instruction("number", 1.0),)
_INVERSE_OPERATORS = {"+": "-", "-": "+", "*": "/", "/": "*"}
_INVERSE_FUNCTIONS = {"exp": "log", "log": "exp"}


class _Part(NamedTuple):
    """A part of a formula. It has `code` if it is free of x, and `solve` if it can be inverted."""

    code: _Code | None = None
    solve: Callable[[_Code], _Code] | None = None  # gives the x at which the part has some value


@lru_cache(maxsize=256)
def landmarks(density: Formula, observable: str) -> tuple[Formula, ...]:
    """Return 0, and the values of x at which a part vanishes or min and max change sides.

    A landmark is NaN for parameters at which there is no such x.

    >>> from histlike.workspace.formula import parse
    >>> found = landmarks(parse("1 + 1/((x**2 - a)**2 + 1) + max(x/b, 2)"), "x")
    >>> [float(each.evaluate({"a": 9.0, "b": 4.0})) for each in found][:2]
    [0.0, 3.0]
    """
    stack, found = list[_Part](), list[_Code]([_ZERO])
    for node in density.nodes:
        step = (node._replace(span=(0, 0)),)
        if node.operation == "name" and node.name == observable:
            stack.append(_Part(solve=lambda value: value))
        elif node.operation in ("number", "name"):
            stack.append(_Part(code=step))
        elif node.operation in OPERATORS:
            first, last = stack[-2:]
            solve, other = first.solve or last.solve, first.code or last.code
            stack[-2:] = [_joined(node.operation, first, last)]
            if solve and other and node.operation in ("-", "min", "max"):
                found.append(solve(other))
            elif solve and other and node.operation == "+":
                found.append(solve(_apply("-", _ZERO, other)))
        else:
            inner = stack.pop()
            stack.append(_Part(code=inner.code + step) if inner.code else _wrapped(step, inner))
            if inner.solve and node.operation == "log":
                found.append(inner.solve(_ONE))
    return tuple(map(_formula, list(dict.fromkeys(found))[:_MAX_LANDMARKS]))


def _apply(operation: str, *operands: _Code) -> _Code:
    return (*(node for each in operands for node in each), Instruction(operation))


def _joined(operation: str, first: _Part, last: _Part) -> _Part:
    """Return the result of an operator. Of the two roots of a square it takes the positive one."""
    if first.code and last.code:
        return _Part(code=_apply(operation, first.code, last.code))
    solve, other = first.solve or last.solve, first.code or last.code
    if not (solve and other):
        return _Part()
    if operation == "**" and first.solve:
        return _Part(solve=lambda value: solve(_apply("**", value, _apply("/", _ONE, other))))
    if operation in ("-", "/") and last.solve:
        return _Part(solve=lambda value: solve(_apply(operation, other, value)))
    if inverse := _INVERSE_OPERATORS.get(operation):
        return _Part(solve=lambda value: solve(_apply(inverse, value, other)))
    return _Part()


def _wrapped(function: _Code, inner: _Part) -> _Part:
    solve, name = inner.solve, function[0].operation
    if solve and name == "sqrt":
        return _Part(solve=lambda value: solve(_apply("*", value, value)))
    if solve and name in _INVERSE_FUNCTIONS:
        return _Part(solve=lambda value: solve(_apply(_INVERSE_FUNCTIONS[name], value)))
    return _Part()


def _formula(code: _Code) -> Formula:
    names = dict.fromkeys(node.name for node in code if node.operation == "name")
    return Formula("", code, tuple(names))
