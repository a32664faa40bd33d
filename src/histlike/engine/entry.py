"""The kernels that Python calls. Each is compiled with all that it uses, so there are few."""

import math

from histlike._util.arrays import Floats
from histlike.engine.formulas import differentiate_formulas, evaluate_formulas
from histlike.engine.hessian import fill_hessian
from histlike.engine.jacobian import linearise
from histlike.engine.jit import kernel
from histlike.engine.kinks import any_barrier, forget_kinks, is_on_kink, is_on_plateau
from histlike.engine.likelihood import (
    AT_THETA,
    change_if_clipped,
    differentiate,
    evaluate,
)
from histlike.engine.linalg import copy
from histlike.engine.newton import newton
from histlike.engine.outcomes import INFEASIBLE, RETURNED, RUNNING
from histlike.engine.quasi_newton import quasi_newton
from histlike.engine.solvers import STEP, factorise, solve
from histlike.engine.state import FACTORISED, State
from histlike.engine.structs import Matrix
from histlike.engine.wells import mirror_costs

# What `compute` can be asked for. Each of the first four includes those before it.
VALUE, GRADIENT, JACOBIAN, HESSIAN, FORMULAS, NEW_WEIGHTS, FACTOR, SOLVE = range(8)
# The columns of the summary of a fit. The mirror cost of each parameter follows them.
OUTCOME, DELTA_NLL, LEAST_MIRROR_COST, CHANGE_IF_CLIPPED = range(4)
ON_KINK, ON_PLATEAU, AT_BARRIER, N_SUMMARY = range(4, 8)
_QUASI_NEWTON_PASS, _NEWTON_PASS = range(2)


@kernel
def compute(state: State, task: int) -> float:
    """Do a task at θ. Return ΔNLL, or for `FACTOR` whether the matrix is positive definite."""
    if task == FACTOR:
        return factorise(state, True)
    if task == SOLVE:
        solve(state, True, STEP)
        return math.nan
    value = math.nan
    if task != NEW_WEIGHTS:
        forget_kinks(state)
        value = evaluate(state, AT_THETA)
    if task == FORMULAS:
        formulas = state.model.formulas
        evaluate_formulas(formulas, len(formulas.position), state.tape, state.values)
        differentiate_formulas(formulas, len(formulas.position), state.tape)
    if GRADIENT <= task <= HESSIAN:
        differentiate(state)
    if JACOBIAN <= task <= HESSIAN:
        linearise(state)
    if task == HESSIAN or task == NEW_WEIGHTS:  # noqa: SIM109
        fill_hessian(state, True)
    return value


@kernel
def rates_of_rows(state: State, thetas: Matrix, out: Matrix) -> None:
    for i in range(len(thetas)):
        copy(state.theta, thetas[i])
        evaluate(state, AT_THETA)
        copy(out[i], state.rates[: out.shape[1]])


@kernel
def fit_rows(
    state: State,
    counts: Matrix,
    auxdata: Matrix,
    lower: Matrix,
    upper: Matrix,
    known: Matrix,
    thetas: Matrix,
    summaries: Matrix,
    skip_hessian: bool,
) -> None:
    """Fit each row of `thetas`. The other matrices have a row for each fit, or one for all.

    One compiled loop spares small models the cost of Python. Fits that quasi-Newton steps can
    finish go first, because any other overwrites the factorised Hessian that those need.
    """
    for i in range(len(thetas)):
        summaries[i, OUTCOME] = RUNNING
    is_prepared = skip_hessian and state.switches[FACTORISED]
    for this_pass in range(_QUASI_NEWTON_PASS if is_prepared else _NEWTON_PASS, _NEWTON_PASS + 1):
        for i in range(len(thetas)):
            if summaries[i, OUTCOME] != RUNNING:
                continue
            copy(state.counts, counts[i % len(counts)])
            copy(state.auxdata, auxdata[i % len(auxdata)])
            copy(state.lower, lower[i % len(lower)])
            copy(state.upper, upper[i % len(upper)])
            copy(state.known, known[i % len(known)])
            for p in range(len(state.theta)):
                state.theta[p] = min(max(thetas[i, p], state.lower[p]), state.upper[p])
            if this_pass == _NEWTON_PASS:
                outcome = newton(state, skip_hessian)
            else:
                forget_kinks(state)
                outcome = quasi_newton(state) if evaluate(state, AT_THETA) < math.inf else RUNNING
            summarise(state, outcome, thetas[i], summaries[i])
    state.switches[FACTORISED] *= state.model.costly_hessian


@kernel
def summarise(state: State, outcome: int, theta: Floats, summary: Floats) -> None:
    """Write θ with the formulas' values in their places, and the summary of the fit that ended."""
    formulas, n, value = state.model.formulas, len(theta), state.delta_nll[0]
    copy(theta, state.theta)
    summary[OUTCOME], summary[DELTA_NLL] = outcome, value
    if outcome == INFEASIBLE or outcome == RUNNING or outcome == RETURNED:  # noqa: SIM109
        return
    summary[LEAST_MIRROR_COST] = mirror_costs(state, summary[N_SUMMARY:])
    summary[CHANGE_IF_CLIPPED] = change_if_clipped(state)
    summary[ON_KINK], summary[ON_PLATEAU] = is_on_kink(state), is_on_plateau(state)
    summary[AT_BARRIER] = any_barrier(state, value)
    evaluate_formulas(formulas, len(formulas.position), state.tape, state.values)
    for e in range(len(formulas.position)):
        if formulas.position[e] < n:
            theta[formulas.position[e]] = state.values[n + e]
