"""The value of a formula and its first two derivatives, from its nodes in postfix order."""

import math
from typing import NamedTuple

from histlike.arrays import Floats
from histlike.model.jit import subroutine
from histlike.model.terms import Formulas
from histlike.workspace.formula import FUNCTIONS, OPERATORS

OPERATIONS = ("number", "name", *OPERATORS, *FUNCTIONS)
NUMBER, NAME, ADD, SUBTRACT, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM, POWER = range(9)
ABS, SQRT, EXP, LOG, SIN, COS, TAN, ATAN, TANH, ERF = range(POWER + 1, len(OPERATIONS))

# A root is infinitely steep at 0, which is often a bound. Its slope is taken this far inside.
_BESIDE_ZERO = 1e-24


class Tape(NamedTuple):
    """The formulas at one point."""

    node: Floats
    partial: Floats  # [node] is its derivative by its operands: a, b, aa, ab and bb
    adjoint: Floats  # [0 or 1, node]: scratch for the derivative of a later node by this one
    slope: Floats  # by input: ∂φ/∂θ
    multiplier: Floats  # by formula: ∂f/∂φ
    strain: Floats  # [0, tie] is (φ − z)/ε; [1, tie] is that where `tie_rows` were found
    tie_rows: Floats  # [tie, shared parameter] is the derivative of the strain


@subroutine
def _power(a: float, b: float) -> tuple[float, float, float, float, float, float]:
    if b == 2:
        log = math.log(a) if a > 0 else 0.0
        return a * a, 2 * a, a * a * log, 2.0, a * (1 + 2 * log), a * a * log**2
    x = a if a != 0 else _BESIDE_ZERO
    value, lower, log = a**b, x ** (b - 1), math.log(abs(x))
    mixed = lower * (1 + b * log)
    return value, b * lower, value * log, b * (b - 1) * lower / x, mixed, value * log**2


@subroutine
def _operator(
    operation: int, a: float, b: float
) -> tuple[float, float, float, float, float, float]:
    """Return the value, and then the derivatives as in `Tape.partial`."""
    if operation == ADD:
        return a + b, 1.0, 1.0, 0.0, 0.0, 0.0
    if operation == SUBTRACT:
        return a - b, 1.0, -1.0, 0.0, 0.0, 0.0
    if operation == MULTIPLY:
        return a * b, b, a, 0.0, 1.0, 0.0
    if operation == DIVIDE:
        return a / b, 1 / b, -a / b**2, 0.0, -1 / b**2, 2 * a / b**3
    if operation == POWER:
        return _power(a, b)
    if math.isnan(a) or (a <= b if operation == MINIMUM else a >= b):
        return a, 1.0, 0.0, 0.0, 0.0, 0.0
    return b, 0.0, 1.0, 0.0, 0.0, 0.0


@subroutine
def _function(operation: int, x: float) -> tuple[float, float, float]:
    """Return the value and the first two derivatives."""
    if operation == ABS:
        return abs(x), 1.0 if x >= 0 else -1.0, 0.0
    if operation == SQRT:
        inside = max(x, _BESIDE_ZERO)
        return math.sqrt(x), 0.5 / math.sqrt(inside), -0.25 / inside / math.sqrt(inside)
    if operation == EXP:
        return math.exp(x), math.exp(x), math.exp(x)
    if operation == LOG:
        return math.log(x), 1 / x, -1 / x**2
    if operation == SIN:
        return math.sin(x), math.cos(x), -math.sin(x)
    if operation == COS:
        return math.cos(x), -math.sin(x), -math.cos(x)
    if operation == ATAN:
        return math.atan(x), 1 / (1 + x * x), -2 * x / (1 + x * x) ** 2
    if operation == ERF:
        slope = 2 / math.sqrt(math.pi) * math.exp(-x * x)
        return math.erf(x), slope, -2 * x * slope
    y, sign = (math.tan(x), 1.0) if operation == TAN else (math.tanh(x), -1.0)
    return y, 1 + sign * y * y, 2 * sign * y * (1 + sign * y * y)


@subroutine
def run(formulas: Formulas, e: int, values: Floats, tape: Tape) -> float:
    """Fill `node` and `partial` for formula e, and return its value."""
    node, d = tape.node, tape.partial
    for n in range(formulas.start[e], formulas.start[e + 1]):
        operation, operand = formulas.operation[n], formulas.operand[n]
        if operation == NUMBER:
            node[n] = formulas.number[n]
        elif operation == NAME:
            node[n] = values[formulas.input[operand]]
        elif operation <= POWER:
            node[n], d[n, 0], d[n, 1], d[n, 2], d[n, 3], d[n, 4] = _operator(
                operation, node[operand], node[n - 1]
            )
        else:
            node[n], d[n, 1], d[n, 4] = _function(operation, node[n - 1])
    return float(node[formulas.start[e + 1] - 1])


@subroutine
def _sweep(formulas: Formulas, partial: Floats, top: int, out: Floats) -> None:
    """Write the derivative of node `top` by each node beneath it."""
    out[top] = 1.0
    for n in range(top, formulas.first[top], -1):
        if formulas.operation[n] > NAME:
            out[formulas.operand[n]] = out[n] * partial[n, 0]
            out[n - 1] = out[n] * partial[n, 1]


@subroutine
def find_slopes(formulas: Formulas, e: int, tape: Tape) -> None:
    """Fill `slope` for formula e, given what `run` left."""
    _sweep(formulas, tape.partial, formulas.start[e + 1] - 1, tape.adjoint[0])
    for i in range(formulas.input_start[e], formulas.input_start[e + 1]):
        tape.slope[i] = 0.0
    for n in range(formulas.start[e], formulas.start[e + 1]):
        if formulas.operation[n] == NAME:
            tape.slope[formulas.operand[n]] += tape.adjoint[0, n]


@subroutine
def _add_outer_product(
    formulas: Formulas, tape: Tape, scale: float, a: int, b: int, out: Floats
) -> None:
    """Add scale·∇a∇bᵀ for two nodes."""
    below = tape.adjoint[1]
    _sweep(formulas, tape.partial, a, below)
    _sweep(formulas, tape.partial, b, below)
    for m in range(formulas.first[a], a + 1):
        if formulas.operation[m] == NAME:
            row = out[formulas.input[formulas.operand[m]]]
            for n in range(formulas.first[b], b + 1):
                if formulas.operation[n] == NAME:
                    row[formulas.input[formulas.operand[n]]] += scale * below[m] * below[n]


@subroutine
def add_curvature(formulas: Formulas, e: int, tape: Tape, out: Floats) -> None:
    """Add a matrix M with M + Mᵀ = (∂f/∂φ) ∇²φ, given what `find_slopes` left."""
    for n in range(formulas.start[e], formulas.start[e + 1]):
        if formulas.operation[n] >= MULTIPLY:
            a, b, d = formulas.operand[n], n - 1, tape.partial[n]
            weight = tape.multiplier[e] * tape.adjoint[0, n]
            for second, x, y in ((d[2] / 2, a, a), (d[3], a, b), (d[4] / 2, b, b)):
                if second != 0 and formulas.varies[x] and formulas.varies[y]:
                    _add_outer_product(formulas, tape, weight * second, x, y, out)
