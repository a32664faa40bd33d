"""Cheap steps from a matrix that was factorised nearby: L-BFGS, with that as its first matrix.

Nocedal, Math. Comp. 35 (1980) 773. A step costs one gradient and one back substitution. The steps
give up at any difficulty, such as a new bound or a kink, and leave that to Newton's method.
"""

import math

from histlike.engine import tolerances as tol
from histlike.engine.jit import kernel, routine
from histlike.engine.likelihood import AT_THETA, AT_TRIAL, differentiate, evaluate
from histlike.engine.linalg import add_scaled, copy, dot, fill
from histlike.engine.outcomes import CERTIFIED, RUNNING, early_outcome
from histlike.engine.solvers import RIGID, STEP, solve
from histlike.engine.state import DENSE, FACTORISED, N_KINKS, QUASI_NEWTON_MEMORY, State
from histlike.engine.steps import (
    accept_trial,
    longest_safe_share,
    place_trial,
    presses_on_bound,
    slope_of_step,
)

_MAX_STEPS = 30
_LAST_EDM = 10 * tol.EDM_GOAL_WITHOUT_HESSIAN  # The step that follows cuts it at least tenfold.


@routine
def quasi_newton(state: State) -> int:
    """Move θ, which was last evaluated, downhill. Return how the fit ends, or `RUNNING`."""
    if not state.switches[FACTORISED] or state.switches[N_KINKS]:
        return RUNNING
    for number in range(_MAX_STEPS):
        differentiate(state)
        if not _find_step(state, number):
            break
        value, slope = state.delta_nll[0], slope_of_step(state)
        t = longest_safe_share(state, tol.STEP_SIGMAS)
        place_trial(state, t)
        found, is_last = evaluate(state, AT_TRIAL), -slope / 2 < _LAST_EDM
        if not (value - found >= -tol.SUFFICIENT_DECREASE * t * slope or is_last):
            evaluate(state, AT_THETA)
            break
        _remember_step(state, number)
        accept_trial(state)
        outcome = early_outcome(state, -slope / 2)
        if number > 0 and outcome != RUNNING:
            return outcome
        if is_last:
            return CERTIFIED if math.isfinite(found) else RUNNING
    return RUNNING


@kernel
def _remember_step(state: State, number: int) -> None:
    """Begin the pair of a step and of the change of the gradient, which the next step completes."""
    k = 2 * (number % QUASI_NEWTON_MEMORY)
    for p in range(len(state.theta)):
        state.history[k, p] = state.trial[p] - state.theta[p]
        state.history[k + 1, p] = -state.gradient[p]


@kernel
def _find_step(state: State, number: int) -> bool:
    """Fill `step` and `target` by the two-loop recursion, and return whether they can be used.

    The two spare entries of a step's row in `history` hold the recursion's ρ and α.
    """
    n, step, history = len(state.theta), state.step, state.history
    oldest = max(number - QUASI_NEWTON_MEMORY, 0)
    if number:
        k = 2 * ((number - 1) % QUASI_NEWTON_MEMORY)
        add_scaled(history[k + 1], 1.0, state.gradient[:n])
        history[k, n] = 1 / dot(history[k][:n], history[k + 1])
        if not 0 < history[k, n] < math.inf:
            return False
    fill(step, 0.0)
    add_scaled(step, -1.0, state.gradient[:n])
    for earlier in range(number - 1, oldest - 1, -1):
        k = 2 * (earlier % QUASI_NEWTON_MEMORY)
        history[k, n + 1] = history[k, n] * dot(step, history[k])
        add_scaled(step, -history[k, n + 1], history[k + 1][:n])
    _drop_held(state)
    solve(state, state.switches[FACTORISED] == DENSE, STEP)
    _drop_held(state)
    for earlier in range(oldest, number):
        k = 2 * (earlier % QUASI_NEWTON_MEMORY)
        beta = history[k, n] * dot(step, history[k + 1])
        add_scaled(step, history[k, n + 1] - beta, history[k][:n])

    fill(state.correction, 0.0)
    copy(state.target, state.theta)
    add_scaled(state.target, 1.0, step)
    for p in range(n):
        stuck = state.diagonal[p] == RIGID and not presses_on_bound(state, p)
        if stuck or not state.lower[p] <= state.target[p] <= state.upper[p]:
            return False
    return slope_of_step(state) <= 0


@kernel
def _drop_held(state: State) -> None:
    for p in range(len(state.step)):
        if presses_on_bound(state, p):
            state.step[p] = 0.0
