"""The chain rule that carries the likelihood's derivatives through the formulas.

Each formula φ has a slot in the parameter vector, which the solvers hold still. The modifiers
read φ there, and derivatives by the slot are then folded into those by the formula's inputs,
last formula first.

To profile φ, its slot becomes an ordinary parameter z that is *tied* to the formula by the term
((φ − z)/ε)²/2. Where `formulas` is None, numba compiles each of these functions to nothing.
"""

import math

from histlike.arrays import Floats
from histlike.model.jit import subroutine
from histlike.model.lapack import add_column_products
from histlike.model.tape import Tape, add_curvature, find_slopes, run
from histlike.model.terms import IDLE, SUBSTITUTED, TIED, Formulas
from histlike.model.vectors import add_scaled, dot, fill


@subroutine
def evaluate_formulas(
    formulas: Formulas | None, theta: Floats, tape: Tape, values: Floats
) -> float:
    """Fill `values`. Return the ties' part of f, or infinity if a formula is undefined."""
    if formulas is None:
        return 0.0
    for p in range(len(theta)):
        values[p] = theta[p]
    f = 0.0
    for e in range(len(formulas.slot)):
        phi = run(formulas, e, values, tape)
        if not math.isfinite(phi):
            phi, f = 0.0, f if formulas.role[e] == IDLE else math.inf
        if formulas.role[e] != TIED:
            values[formulas.slot[e]] = phi
    for t, e in enumerate(formulas.tied):
        phi = tape.node[formulas.start[e + 1] - 1]
        tape.strain[0, t] = (phi - theta[formulas.slot[e]]) / formulas.slack[t]
        f += 0.5 * tape.strain[0, t] ** 2
    return f if f < math.inf else math.inf


@subroutine
def substituted(formulas: Formulas | None, theta: Floats, values: Floats) -> Floats:
    """Return θ as the modifiers read it."""
    if formulas is None:
        return theta
    return values


@subroutine
def _fold_columns(formulas: Formulas, e: int, slope: Floats, matrix: Floats) -> None:
    slot = formulas.slot[e]
    for i in range(formulas.input_start[e], formulas.input_start[e + 1]):
        j, by_input = formulas.input[i], slope[i]
        for row in range(len(matrix)):
            matrix[row, j] += matrix[row, slot] * by_input


@subroutine
def fold_slopes(formulas: Formulas | None, tape: Tape, gradient: Floats, jacobian: Floats) -> None:
    """Complete the gradient and the Jacobian, and fill the rest of the tape."""
    if formulas is None:
        return
    for e in range(len(formulas.slot)):
        find_slopes(formulas, e, tape)
    for t, e in enumerate(formulas.tied):
        row, tape.strain[1, t] = tape.tie_rows[t], tape.strain[0, t]
        fill(row, 0.0)
        row[formulas.slot[e]] = -1 / formulas.slack[t]
        for i in range(formulas.input_start[e], formulas.input_start[e + 1]):
            row[formulas.input[i]] = tape.slope[i] / formulas.slack[t]
        add_scaled(gradient, tape.strain[0, t], row)
        tape.multiplier[e] = tape.strain[0, t] / formulas.slack[t]
    for e in range(len(formulas.slot) - 1, -1, -1):
        if formulas.role[e] == SUBSTITUTED:
            tape.multiplier[e] = gradient[formulas.slot[e]]
            for i in range(formulas.input_start[e], formulas.input_start[e + 1]):
                gradient[formulas.input[i]] += tape.multiplier[e] * tape.slope[i]
            _fold_columns(formulas, e, tape.slope, jacobian)
            _fold_columns(formulas, e, tape.slope, tape.tie_rows)


@subroutine
def fold_products(formulas: Formulas | None, tape: Tape, rows: Floats) -> None:
    """Complete the second derivatives of the yields, held once at either [j, k] or [k, j]."""
    if formulas is None:
        return
    for e in range(len(formulas.slot) - 1, -1, -1):
        if formulas.role[e] == SUBSTITUTED:
            for i in range(formulas.input_start[e], formulas.input_start[e + 1]):
                add_scaled(rows[formulas.input[i]], tape.slope[i], rows[formulas.slot[e]])
            _fold_columns(formulas, e, tape.slope, rows)
        if formulas.role[e] != IDLE:
            add_curvature(formulas, e, tape, rows)


@subroutine
def add_tie_products(formulas: Formulas | None, tape: Tape, rows: Floats) -> None:
    """Add the ties' counterpart of JᵀWJ."""
    if formulas is None:
        return
    if len(formulas.tied):
        add_column_products(rows, 1.0, tape.tie_rows)


@subroutine
def pull_back_ties(formulas: Formulas | None, tape: Tape, step: Floats, out: Floats) -> None:
    """Add the force that would undo what the step did to the strains beyond first order."""
    if formulas is None:
        return
    for t in range(len(formulas.tied)):
        foreseen = tape.strain[1, t] + dot(tape.tie_rows[t], step)
        add_scaled(out, foreseen - tape.strain[0, t], tape.tie_rows[t])
