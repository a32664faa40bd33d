"""The corners that min, max and abs give to a formula. A minimum can lie on one.

A fit treats a corner at a known value of one parameter as a bound that it may cross. It reaches any
other, such as that of max(a, b), by rounding the corners off less and less.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike.workspace.formula import FUNCTIONS, OPERATORS, Formula, Instruction, inputs_of, parse
from histlike.workspace.parameters import Parameters
from histlike.workspace.validate.measurements import active_formulas

# Each function with its corner rounded off within the width w. The operands are a and b.
_ROUNDED = {
    "abs": "sqrt(b**2 + w**2)",
    "max": "(a + b + sqrt((a - b)**2 + w**2)) / 2",
    "min": "(a + b - sqrt((a - b)**2 + w**2)) / 2",
}
_MAX_GROWTH = 10_000  # nodes. Rounding doubles the operands, and so a nest of corners many times.

_Nodes = tuple[Instruction, ...]


class _Line(NamedTuple):
    """slope × one parameter + offset. A number has no name."""

    name: str
    slope: float
    offset: float


def corners(
    parameters: Parameters, arguments: Mapping[str, Formula] | None = None
) -> list[tuple[int, float]]:
    """Return the position and the value of a parameter for each corner that is linear in one.

    `arguments` are the formulas that shapes have as arguments.
    """
    arguments = arguments or {}
    acting = active_formulas(parameters.formulas, parameters.by_name) | arguments.keys()
    lines: dict[str, _Line | None] = {}
    found = {
        (parameters.index(line.name), -line.offset / line.slope + 0.0)
        for name, formula in {**parameters.formulas, **arguments}.items()
        if name in acting
        for line in _arguments_at_corners(name, formula, lines)
    }
    return sorted(found)


def has_corners(parameters: Parameters) -> bool:
    return any(n.operation in _ROUNDED for f in parameters.formulas.values() for n in f.nodes)


def with_rounded_corners(parameters: Parameters, width: float) -> Parameters:
    """Return the parameters with formulas whose corners are rounded off within `width`."""
    formulas = {}
    for name, formula in parameters.formulas.items():
        stack: list[_Nodes] = []
        for node in formula.nodes:
            a, b = _operands(node, stack)
            if node.operation in _ROUNDED and len(a + b) < _MAX_GROWTH:
                parts = {"a": a, "b": b, "w": (Instruction("number", width),)}
                outline = parse(_ROUNDED[node.operation]).nodes
                stack.append(tuple(n for each in outline for n in parts.get(each.name, [each])))
            else:
                stack.append((*a, *b, node))
        formulas[name] = replace(formula, nodes=stack[0])
    return replace(parameters, formulas=formulas)


def on_corners(parameters: Parameters, values: Floats, steps: Floats) -> Mask:
    """Return the parameters that pass a corner within their `steps` on either side of `values`."""
    found = np.zeros(len(values), dtype=bool)
    if not has_corners(parameters):
        return found
    acting = active_formulas(parameters.formulas, parameters.by_name)
    inputs = np.flatnonzero(parameters.mask(inputs_of(parameters.formulas, acting)) & (steps > 0))
    points = np.tile(values, (2, len(inputs), 1))
    points[:, range(len(inputs)), inputs] += np.outer([1, -1], steps[inputs])
    points = parameters.with_derived(points)
    for formula in (each for name, each in parameters.formulas.items() if name in acting):
        named = {name: points[..., parameters.index(name)] for name in formula.names}
        for argument in _zero_at_corners(formula):
            above, below = np.broadcast_to(argument.evaluate(named), points.shape[:2])
            found[inputs] |= above * below < 0
    return found


def _zero_at_corners(formula: Formula) -> Iterator[Formula]:
    """Yield for each corner the formula that changes its sign there."""
    stack: list[_Nodes] = []
    for n, node in enumerate(formula.nodes):
        a, b = _operands(node, stack)
        is_zero_there = not a or (Instruction("number"),) in (a, b)
        if node.operation in _ROUNDED and not (is_zero_there and _is_raised(formula, n)):
            yield replace(formula, nodes=(*a, *b, Instruction("-")) if a else b)
        stack.append((*a, *b, node))


def _operands(node: Instruction, stack: list[_Nodes]) -> tuple[_Nodes, _Nodes]:
    """Take the operands of a node from the stack. A function has only the second."""
    second = stack.pop() if node.operation in OPERATORS or node.operation in FUNCTIONS else ()
    return stack.pop() if node.operation in OPERATORS else (), second


def _arguments_at_corners(
    name: str, formula: Formula, lines: dict[str, _Line | None]
) -> Iterator[_Line]:
    """Yield each line that is 0 at a corner. Record in `lines` whether the whole is a line."""
    stack: list[_Line | None] = []
    for n, node in enumerate(formula.nodes):
        if node.operation in ("number", "name"):
            stack.append(_leaf(node, lines))
            continue
        right = stack.pop()
        left = stack.pop() if node.operation in OPERATORS else _Line("", 0, 0)
        argument = _combined("-", left, right) if node.operation in _ROUNDED else None
        is_zero_there = _Line("", 0, 0) in (left, right)
        if argument and argument.slope and not (is_zero_there and _is_raised(formula, n)):
            yield argument
        stack.append(_combined(node.operation, left, right))
    lines[name] = stack[0]


def _leaf(node: Instruction, lines: Mapping[str, _Line | None]) -> _Line | None:
    if node.operation == "number":
        return _Line("", 0, node.number)
    return lines.get(node.name, _Line(node.name, 1, 0))


def _is_raised(formula: Formula, n: int) -> bool:
    """Tell whether a node is raised to a power above 1, which rounds a corner at 0 off."""
    match formula.nodes[n + 1 : n + 3]:
        case (exponent, power):
            return power.operation == "**" and exponent.number > 1
    return False


def _combined(operation: str, a: _Line | None, b: _Line | None) -> _Line | None:
    """Return the result of an operation, if that is a line."""
    if a is None or b is None or (a.name and b.name and a.name != b.name):
        return None
    name = a.name or b.name
    if operation in ("+", "-"):
        sign = 1 if operation == "+" else -1
        return _Line(name, a.slope + sign * b.slope, a.offset + sign * b.offset)
    if operation == "*" and not (a.name and b.name):
        return _Line(name, a.slope * b.offset + b.slope * a.offset, a.offset * b.offset)
    if operation == "/" and not b.name and b.offset:
        return _Line(name, a.slope / b.offset, a.offset / b.offset)
    return None
