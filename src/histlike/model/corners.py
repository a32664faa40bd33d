"""The values of a parameter at which a formula has a corner: from min, max or abs.

A fit treats each as a bound that it may cross, because a minimum can lie on it.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from histlike.workspace.formula import OPERATORS, Formula, Instruction
from histlike.workspace.parameters import Parameters
from histlike.workspace.validate.measurements import active_formulas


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
        argument = _combined("-", left, right) if node.operation in ("min", "max", "abs") else None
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
