"""The value of each formula φ, and its first two derivatives by the parameters beneath it.

Formulas are intermediates: a vector of *values* holds the parameters θ and then each φ. A formula
may read earlier ones, and its *sources* are the parameters that it depends on through them all.
"""

import math

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, kernel
from histlike.engine.linalg import add_scaled, fill
from histlike.engine.structs import Index, Matrix, Struct

BINARY = ("+", "-", "*", "/", "min", "max", "**")
UNARY = ("abs", "sqrt", "exp", "log", "sin", "cos", "tan", "atan", "tanh", "erf")
OPERATIONS = ("number", "name", *BINARY, *UNARY)
NUMBER, NAME, ADD, SUBTRACT, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM, POWER = range(2 + len(BINARY))
ABS, SQRT, EXP, LOG, SIN, COS, TAN, ATAN, TANH, ERF = range(POWER + 1, len(OPERATIONS))

# A root is infinitely steep at 0, which is often a bound. Its slope is taken this far inside.
_BESIDE_ZERO = 1e-24


class Formulas(Struct):
    """The formulas that the likelihood needs come first. Nodes are in postfix order."""

    n_active: int  # how many the likelihood needs; the others are only reported
    position: Index  # by formula: its place in the parameter vector; none if it is profiled
    node_start: Index  # by formula
    operation: Index  # by node
    operand: Index  # by node: a value, or the first of two operands; the last is the node before
    first: Index  # by node: the earliest node beneath it
    varies: Index  # by node: whether any of those is a name
    number: Floats  # by node
    input_start: Index  # by formula
    input: Index  # the values that a formula names
    typical_curvature: Floats  # by input: |∂²φ/∂x²| near the start of a fit
    source_start: Index  # by formula
    source: Index  # a parameter
    hessian_start: Index  # by active formula
    ambiguous: Index  # the parameters that can have a second solution
    coefficients: Index  # those of them that act on yields, and have no constraint


class Tape(Struct):
    """The formulas at one point."""

    node: Floats
    partial: Matrix  # by node: its derivatives by its operands, a, b, aa, ab and bb
    adjoint: Matrix  # [0 or 1, node]: the derivative of a later node by this one
    slope: Floats  # by source: ∂φ/∂θ
    hessian: Floats  # ∂²φ/∂θ∂θ of each active formula, as a flattened square over its sources
    place: Index  # by parameter: its place among the sources of the formula at hand
    operand_slopes: Matrix  # [0 or 1, source]: the gradients of two nodes


@inline
def _power(a: float, b: float) -> tuple[float, float, float, float, float, float]:
    if b == 2:
        log = math.log(a) if a > 0 else 0.0
        return a * a, 2 * a, a * a * log, 2.0, a * (1 + 2 * log), a * a * log * log
    x = a if a != 0 else _BESIDE_ZERO
    value, lower, log = a**b, x ** (b - 1), math.log(abs(x))
    mixed = lower * (1 + b * log)
    return value, b * lower, value * log, b * (b - 1) * lower / x, mixed, value * log * log


@inline
def _binary(operation: int, a: float, b: float) -> tuple[float, float, float, float, float, float]:
    """Return the value, and then the derivatives as in `Tape.partial`."""
    if operation == ADD:
        return a + b, 1.0, 1.0, 0.0, 0.0, 0.0
    if operation == SUBTRACT:
        return a - b, 1.0, -1.0, 0.0, 0.0, 0.0
    if operation == MULTIPLY:
        return a * b, b, a, 0.0, 1.0, 0.0
    if operation == DIVIDE:
        return a / b, 1 / b, -a / (b * b), 0.0, -1 / (b * b), 2 * a / (b * b * b)
    if operation == POWER:
        return _power(a, b)
    if math.isnan(a) or (a <= b if operation == MINIMUM else a >= b):
        return a, 1.0, 0.0, 0.0, 0.0, 0.0
    return b, 0.0, 1.0, 0.0, 0.0, 0.0


@inline
def _unary(operation: int, x: float) -> tuple[float, float, float]:
    """Return the value and the first two derivatives."""
    if operation == ABS:
        return abs(x), 1.0 if x >= 0 else -1.0, 0.0
    if operation == SQRT:
        inside = max(x, _BESIDE_ZERO)
        return math.sqrt(x), 0.5 / math.sqrt(inside), -0.25 / inside / math.sqrt(inside)
    if operation == EXP:
        return math.exp(x), math.exp(x), math.exp(x)
    if operation == LOG:
        return math.log(x), 1 / x, -1 / (x * x)
    if operation == SIN:
        return math.sin(x), math.cos(x), -math.sin(x)
    if operation == COS:
        return math.cos(x), -math.sin(x), -math.cos(x)
    if operation == ATAN:
        slope = 1 / (1 + x * x)
        return math.atan(x), slope, -2 * x * slope * slope
    if operation == ERF:
        slope = 2 / math.sqrt(math.pi) * math.exp(-x * x)
        return math.erf(x), slope, -2 * x * slope
    y, sign = (math.tan(x), 1.0) if operation == TAN else (math.tanh(x), -1.0)
    return y, 1 + sign * y * y, 2 * sign * y * (1 + sign * y * y)


@kernel
def evaluate_formulas(formulas: Formulas, count: int, tape: Tape, values: Floats) -> bool:
    """Complete `values` with the first `count` formulas, and return whether all are finite."""
    node, d, finite = tape.node, tape.partial, True
    for e in range(count):
        for n in range(formulas.node_start[e], formulas.node_start[e + 1]):
            operation, operand = formulas.operation[n], formulas.operand[n]
            if operation == NUMBER:
                node[n] = formulas.number[n]
            elif operation == NAME:
                node[n] = values[operand]
            elif operation <= POWER:
                node[n], d[n, 0], d[n, 1], d[n, 2], d[n, 3], d[n, 4] = _binary(
                    operation, node[operand], node[n - 1]
                )
            else:
                node[n], d[n, 1], d[n, 4] = _unary(operation, node[n - 1])
        phi = node[formulas.node_start[e + 1] - 1]
        finite &= math.isfinite(phi)
        values[len(tape.place) + e] = phi if math.isfinite(phi) else 0.0
    return finite


@inline
def _number_sources(formulas: Formulas, e: int, tape: Tape) -> int:
    """Fill `tape.place` for formula e, and return the number of its sources."""
    start, stop = int(formulas.source_start[e]), int(formulas.source_start[e + 1])
    for i in range(start, stop):
        tape.place[formulas.source[i]] = i - start
    return stop - start


@kernel
def _node_gradient(formulas: Formulas, top: int, tape: Tape, adjoint: Floats, out: Floats) -> None:
    """Write the derivatives of node `top` by the nodes beneath it, and by the sources."""
    fill(out, 0.0)
    adjoint[top] = 1.0
    for n in range(top, int(formulas.first[top]) - 1, -1):
        operand = formulas.operand[n]
        if formulas.operation[n] > NAME:
            adjoint[operand] = adjoint[n] * tape.partial[n, 0]
            adjoint[n - 1] = adjoint[n] * tape.partial[n, 1]
        elif formulas.operation[n] == NAME and operand < len(tape.place):
            out[tape.place[operand]] += adjoint[n]
        elif formulas.operation[n] == NAME:
            inner = operand - len(tape.place)
            for i in range(formulas.source_start[inner], formulas.source_start[inner + 1]):
                out[tape.place[formulas.source[i]]] += adjoint[n] * tape.slope[i]


@kernel
def differentiate_formulas(formulas: Formulas, count: int, tape: Tape) -> None:
    """Fill `tape.slope` for the first `count` formulas, which must have been evaluated."""
    for e in range(count):
        _number_sources(formulas, e, tape)
        slopes = tape.slope[formulas.source_start[e] : formulas.source_start[e + 1]]
        _node_gradient(formulas, formulas.node_start[e + 1] - 1, tape, tape.adjoint[0], slopes)


@inline
def _add_inner_hessian(
    formulas: Formulas, inner: int, tape: Tape, scale: float, size: int, out: Floats
) -> None:
    """Add scale times the Hessian of a formula that the one at hand reads."""
    entry = int(formulas.hessian_start[inner])
    for i in range(formulas.source_start[inner], formulas.source_start[inner + 1]):
        row = out[size * tape.place[formulas.source[i]] :]
        for j in range(formulas.source_start[inner], formulas.source_start[inner + 1]):
            row[tape.place[formulas.source[j]]] += scale * tape.hessian[entry]
            entry += 1


@kernel
def _add_outer_product(
    formulas: Formulas, a: int, b: int, tape: Tape, scale: float, size: int, out: Floats
) -> None:
    """Add scale·(∇a∇bᵀ + ∇b∇aᵀ) for two nodes."""
    if scale == 0 or not (formulas.varies[a] and formulas.varies[b]):
        return
    of_a, of_b = tape.operand_slopes[0][:size], tape.operand_slopes[1][:size]
    _node_gradient(formulas, a, tape, tape.adjoint[1], of_a)
    _node_gradient(formulas, b, tape, tape.adjoint[1], of_b)
    for i in range(size):
        if of_a[i] != 0:
            add_scaled(out[size * i :], scale * of_a[i], of_b)
        if of_b[i] != 0:
            add_scaled(out[size * i :], scale * of_b[i], of_a)


@kernel
def formula_hessians(formulas: Formulas, tape: Tape) -> None:
    """Fill `tape.hessian`, given what `differentiate_formulas` left."""
    fill(tape.hessian, 0.0)
    for e in range(formulas.n_active):
        size, out = _number_sources(formulas, e, tape), tape.hessian[formulas.hessian_start[e] :]
        for n in range(formulas.node_start[e], formulas.node_start[e + 1]):
            a, b, d, weight = int(formulas.operand[n]), n - 1, tape.partial[n], tape.adjoint[0, n]
            if formulas.operation[n] >= MULTIPLY:
                _add_outer_product(formulas, a, a, tape, weight * d[2] / 2, size, out)
                _add_outer_product(formulas, a, b, tape, weight * d[3], size, out)
                _add_outer_product(formulas, b, b, tape, weight * d[4] / 2, size, out)
            elif formulas.operation[n] == NAME and a >= len(tape.place):
                _add_inner_hessian(formulas, a - len(tape.place), tape, weight, size, out)
