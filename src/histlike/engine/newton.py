"""Newton's method within bounds.

The trust region is imposed by Levenberg-Marquardt damping, in units of each parameter's
natural range, so that rescaling a parameter changes nothing. Steps begin on the Gauss-Newton
matrix, which is cheap and never indefinite. They end on the exact Hessian, whose Cholesky
factor certifies the minimum.
"""

import math
from typing import NamedTuple

from histlike.engine import tolerances as tol
from histlike.engine.hessian import fill_hessian
from histlike.engine.jacobian import linearise
from histlike.engine.jit import driver, flag, inline, kernel, routine
from histlike.engine.kinks import forget_kinks
from histlike.engine.likelihood import AT_THETA, AT_TRIAL, differentiate, evaluate
from histlike.engine.outcomes import (
    CERTIFIED,
    INFEASIBLE,
    RUNNING,
    SADDLE,
    STALLED,
    early_outcome,
)
from histlike.engine.quasi_newton import quasi_newton
from histlike.engine.state import FACTORISED, N_KINKS, State
from histlike.engine.steps import (
    accept_trial,
    bounded_step,
    line_search,
    slope_of_step,
    update_kinks,
)

# Gauss-Newton gives way to the Hessian after so many steps that do not contract. A low-rank step
# costs far less than one with the Hessian.
_SLOW_DENSE_STEPS, _SLOW_LOW_RANK_STEPS = 3, 20
_SHARES_OF_THE_WAY = 0.5, 0.25, 0.125, 0.0  # from the known point to a start where L is 0


class Iteration(NamedTuple):
    """What one step found."""

    exact: bool  # whether it used the exact Hessian
    damping: float
    indefinite: bool  # whether the damping had to be raised
    edm: float
    last_edm: float


@routine
def newton(state: State, skip_hessian: bool) -> int:
    """Move θ to a local minimum. Return how that ended.

    Gauss-Newton steps are repelled by a saddle, unless they start exactly on its ridge. So where
    the start is random, or near a certified minimum, `skip_hessian` lets their contraction
    certify the minimum.
    """
    forget_kinks(state)
    value = _first_value(state)
    if not math.isfinite(value):
        return INFEASIBLE
    exact, as_predicted = flag(False), flag(True)
    damping, reach, last_edm, slow_steps = tol.MIN_DAMPING, tol.STEP_SIGMAS, math.inf, 0
    quasi_newton_from = tol.QUASI_NEWTON_EDM if state.model.low_rank else 0.0
    quasi_newton_from = math.inf if state.model.costly_hessian else quasi_newton_from

    for _ in range(tol.MAX_STEPS):
        is_smooth = as_predicted and damping <= tol.LIGHT_DAMPING
        if is_smooth and tol.EDM_GOAL < last_edm <= quasi_newton_from:
            outcome, value = quasi_newton(state), state.delta_nll[0]
            if outcome != RUNNING and (skip_hessian or outcome != CERTIFIED):
                return outcome
            if outcome == CERTIFIED:
                exact, damping = flag(True), tol.MIN_DAMPING
        dense = exact or not state.model.low_rank or _uses_kink_rows(state)
        step = _downhill_step(state, dense, exact, damping, last_edm)
        if step.damping > tol.MAX_DAMPING:
            return STALLED
        settled = update_kinks(state)
        value, share, as_predicted = line_search(state, dense, value, step.edm, reach)
        is_good = as_predicted and share == 1
        reach = min(2 * reach, tol.MAX_STEP_SIGMAS) if is_good else tol.STEP_SIGMAS
        if settled:
            outcome = _outcome(state, step, skip_hessian and not dense)
            if outcome != RUNNING:
                return outcome
        exact, slow_steps = _next_matrix(step, slow_steps, dense, skip_hessian)
        damping, last_edm = _next_damping(step, exact, share, as_predicted), step.edm
    return STALLED


@driver
def _first_value(state: State) -> float:
    """Return ΔNLL at θ. Where that is infinite, look on the way to the known point."""
    value = evaluate(state, AT_THETA)
    for share in _SHARES_OF_THE_WAY:
        if value == math.inf:
            _place_between(state, share)
            value = evaluate(state, AT_TRIAL)
            if value < math.inf:
                accept_trial(state)
    return value


@kernel
def _place_between(state: State, share: float) -> None:
    for p in range(len(state.theta)):
        x = state.known[p] + share * (state.theta[p] - state.known[p])
        state.trial[p] = min(max(x, state.lower[p]), state.upper[p])


@inline
def _uses_kink_rows(state: State) -> bool:
    """Tell whether the Jacobian may have more rows than the low-rank solver knows of."""
    return bool(state.switches[N_KINKS] > 0 and state.blocks[0].model.n_kink_rows > 0)


@driver
def _downhill_step(
    state: State, dense: bool, exact: bool, damping: float, last_edm: float
) -> Iteration:
    """Find the step, with as much damping as makes it lead downhill."""
    differentiate(state)
    linearise(state)
    if dense:
        fill_hessian(state, exact)
    indefinite, least = False, tol.LIGHT_DAMPING if last_edm < tol.EDM_NEARBY else tol.HEAVY_DAMPING
    while True:
        edm = bounded_step(state, dense, exact, damping)
        downhill = edm < tol.EDM_GOAL or (slope_of_step(state) < 0 and math.isfinite(edm))
        if downhill or damping > tol.MAX_DAMPING:
            if damping > tol.MAX_REUSED_DAMPING:
                state.switches[FACTORISED] = 0
            return Iteration(exact, damping, indefinite, edm, last_edm)
        indefinite, damping = True, max(4 * damping, least)


@inline
def _outcome(state: State, step: Iteration, by_contraction: bool) -> int:
    """Return how the fit ends with this step, or `RUNNING`."""
    edm, undamped = step.edm, step.damping == tol.MIN_DAMPING
    outcome = early_outcome(state, edm)
    if outcome != RUNNING and step.damping < tol.SETBACK_DAMPING and not step.indefinite:
        return outcome
    if step.exact and undamped and edm < tol.EDM_GOAL:
        return CERTIFIED
    if step.exact and step.indefinite and max(edm, step.last_edm) < tol.EDM_GOAL:
        return SADDLE
    contracts = by_contraction and undamped and edm < tol.CONTRACTION * step.last_edm
    return CERTIFIED if contracts and _next_edm(step) < tol.EDM_GOAL_WITHOUT_HESSIAN else RUNNING


@inline
def _next_edm(step: Iteration) -> float:
    """Predict the EDM after a Gauss-Newton step, which converges linearly."""
    return step.edm * (min(1.0, step.edm / step.last_edm + 1e-3) if step.last_edm else 1.0)


@inline
def _next_matrix(
    step: Iteration, slow_steps: int, dense: bool, skip_hessian: bool
) -> tuple[bool, int]:
    """Return whether the next step is to use the exact Hessian, and the count of slow steps."""
    if step.exact:  # Far from a minimum an indefinite Hessian is a poorer guide than Gauss-Newton.
        return not (step.indefinite and step.edm > tol.EDM_NEARBY), 0
    slow_steps += step.edm > tol.CONTRACTION * step.last_edm
    by_contraction = skip_hessian and not dense
    goal = tol.EDM_GOAL_WITHOUT_HESSIAN if by_contraction else tol.CONTRACTION * tol.EDM_GOAL
    too_slow = slow_steps > (_SLOW_DENSE_STEPS if dense else _SLOW_LOW_RANK_STEPS)
    return _next_edm(step) < goal or too_slow, slow_steps


@inline
def _next_damping(step: Iteration, exact: bool, share: float, as_predicted: bool) -> float:
    """Shrink the trust region after a step that was shortened, and widen it after a good one."""
    if step.edm < tol.EDM_GOAL:
        return tol.MIN_DAMPING
    # Gauss-Newton has no need of the damping that an indefinite Hessian took.
    damping = tol.MIN_DAMPING if step.exact and not exact else step.damping
    if share < 1:
        return max(damping * min(2 / share, 30.0), tol.SETBACK_DAMPING)
    if not as_predicted:
        return damping
    return tol.MIN_DAMPING if damping <= tol.LIGHT_DAMPING else damping / 10
