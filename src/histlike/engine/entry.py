"""The kernels that Python calls. Each is compiled with all that it uses, so there are few."""

import math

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
from histlike.engine.linalg import copy, fill
from histlike.engine.newton import newton
from histlike.engine.outcomes import INFEASIBLE, RETURNED, RUNNING
from histlike.engine.quasi_newton import quasi_newton
from histlike.engine.solvers import STEP, factorise, solve
from histlike.engine.state import FACTORISED, N_SUMMARY, State
from histlike.engine.structs import Matrix
from histlike.engine.wells import mirror_costs

# What `compute` can be asked for. Each of the first four includes those before it.
VALUE, GRADIENT, JACOBIAN, HESSIAN, FORMULAS, NEW_WEIGHTS, FACTOR, SOLVE = range(8)
# The places of the summary in `State.result`.
OUTCOME, DELTA_NLL, LEAST_MIRROR_COST, CHANGE_IF_CLIPPED = range(4)
ON_KINK, ON_PLATEAU, AT_BARRIER = range(4, N_SUMMARY)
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
def fit(state: State, skip_hessian: bool) -> None:
    """Run `newton` on the question in the state, and fill its `result`."""
    clip_theta(state)
    summarise(state, newton(state, skip_hessian))
    state.switches[FACTORISED] *= state.model.costly_hessian


@kernel
def fit_rows(
    state: State,
    counts: Matrix,
    auxdata: Matrix,
    lower: Matrix,
    upper: Matrix,
    known: Matrix,
    starts: Matrix,
    results: Matrix,
) -> None:
    """Fit from each row of `starts`. The matrices before it have a row for each, or one for all.

    One compiled loop spares small models the cost of Python. Fits that quasi-Newton steps can
    finish go first, because any other overwrites the factorised Hessian that those need.
    """
    for i in range(len(starts)):
        results[i, OUTCOME] = RUNNING
    first_pass = _QUASI_NEWTON_PASS if state.switches[FACTORISED] else _NEWTON_PASS
    for this_pass in range(first_pass, _NEWTON_PASS + 1):
        for i in range(len(starts)):
            if results[i, OUTCOME] != RUNNING:
                continue
            copy(state.counts, counts[i % len(counts)])
            copy(state.auxdata, auxdata[i % len(auxdata)])
            copy(state.lower, lower[i % len(lower)])
            copy(state.upper, upper[i % len(upper)])
            copy(state.known, known[i % len(known)])
            copy(state.theta, starts[i])
            if this_pass == _NEWTON_PASS:
                fit(state, True)
            else:
                clip_theta(state)
                forget_kinks(state)
                is_finite = evaluate(state, AT_THETA) < math.inf
                summarise(state, quasi_newton(state) if is_finite else RUNNING)
            copy(results[i], state.result)


@kernel
def clip_theta(state: State) -> None:
    for p in range(len(state.theta)):
        state.theta[p] = min(max(state.theta[p], state.lower[p]), state.upper[p])


@kernel
def summarise(state: State, outcome: int) -> None:
    """Fill `result` for the fit that has ended. Its θ has the formulas' values in their places."""
    formulas, n, result = state.model.formulas, len(state.theta), state.result
    fill(result, 0.0)
    theta, value = result[N_SUMMARY + n :], state.delta_nll[0]
    copy(theta, state.theta)
    result[OUTCOME], result[DELTA_NLL] = outcome, value
    if outcome == INFEASIBLE or outcome == RUNNING or outcome == RETURNED:  # noqa: SIM109
        return
    result[LEAST_MIRROR_COST] = mirror_costs(state, result[N_SUMMARY : N_SUMMARY + n])
    result[CHANGE_IF_CLIPPED] = change_if_clipped(state)
    result[ON_KINK], result[ON_PLATEAU] = is_on_kink(state), is_on_plateau(state)
    result[AT_BARRIER] = any_barrier(state, value)
    evaluate_formulas(formulas, len(formulas.position), state.tape, state.values)
    for e in range(len(formulas.position)):
        if formulas.position[e] < n:
            theta[formulas.position[e]] = state.values[n + e]
