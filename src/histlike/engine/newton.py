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
from histlike.engine.likelihood import AT_THETA, differentiate, evaluate
from histlike.engine.quasi_newton import quasi_newton
from histlike.engine.state import FACTORISED, N_KINKS, State
from histlike.engine.steps import bounded_step, line_search, slope_of_step, update_kinks

# How a fit ends, and that it has not.
CERTIFIED, NOT_DEEPER, SADDLE, STALLED, INFEASIBLE, RUNNING = range(6)

# Gauss-Newton gives way to the Hessian after so many steps that do not contract. A low-rank step
# costs far less than one with the Hessian.
_SLOW_DENSE_STEPS, _SLOW_LOW_RANK_STEPS = 3, 20


class Iteration(NamedTuple):
    """What one step found."""

    exact: bool  # whether it used the exact Hessian
    damping: float
    indefinite: bool  # whether the damping had to be raised
    edm: float
    last_edm: float


@routine
def newton(state: State, ceiling: float, skip_hessian: bool) -> int:
    """Move θ to a local minimum. Return how that ended.

    A fit that cannot end below `ceiling` stops early, as does one that nears `state.known`.
    Gauss-Newton steps are repelled by a saddle, unless they start exactly on its ridge. So where
    the start is random, or near a certified minimum, `skip_hessian` lets their contraction
    certify the minimum.
    """
    forget_kinks(state)
    value = evaluate(state, AT_THETA)
    if not math.isfinite(value):
        return INFEASIBLE
    exact, as_predicted = flag(False), flag(True)
    damping, last_edm, slow_steps = tol.MIN_DAMPING, math.inf, 0

    for _ in range(tol.MAX_STEPS):
        if as_predicted and damping == tol.MIN_DAMPING and last_edm > tol.EDM_GOAL:
            converged, value = quasi_newton(state), state.delta_nll[0]
            if converged and (skip_hessian or value > ceiling):
                return NOT_DEEPER if value > ceiling else CERTIFIED
            exact = exact or converged > 0
        dense = exact or not state.model.low_rank or _uses_kink_rows(state)
        step = _downhill_step(state, dense, exact, damping, last_edm)
        if step.damping > tol.MAX_DAMPING:
            return STALLED
        settled = update_kinks(state)
        value, share, as_predicted = line_search(
            state, dense, value, step.edm, slope_of_step(state)
        )
        if settled:
            outcome = _outcome(state, step, value, ceiling, skip_hessian and not dense)
            if outcome != RUNNING:
                return outcome
        exact, slow_steps = _next_matrix(step, slow_steps, dense, skip_hessian)
        damping, last_edm = _next_damping(step, exact, share, as_predicted), step.edm
    return STALLED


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
def _outcome(
    state: State, step: Iteration, value: float, ceiling: float, by_contraction: bool
) -> int:
    """Return how the fit ends with this step, or `RUNNING`."""
    edm, undamped = step.edm, step.damping == tol.MIN_DAMPING
    if value > ceiling and step.damping < tol.SETBACK_DAMPING and not step.indefinite:
        if edm < tol.EDM_NEARBY and value > ceiling + 10 * edm:
            return NOT_DEEPER
        if edm < tol.ROUGH_EDM and _distance_to_known(state) < tol.SAME_POINT:
            return NOT_DEEPER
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


@kernel
def _distance_to_known(state: State) -> float:
    total = 0.0
    for p in range(len(state.theta)):
        total += state.natural_precision[p] * (state.theta[p] - state.known[p]) ** 2
    return math.sqrt(total)
