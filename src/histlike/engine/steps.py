"""One step of Newton's method: its direction within the bounds, and the search along it."""

import math

from histlike.engine import tolerances as tol
from histlike.engine.jacobian import pull_back, push_forward
from histlike.engine.jit import driver, inline, kernel
from histlike.engine.kinks import (
    drops_step,
    note_crossed_kinks,
    read_kink_rows,
    remember_sides,
    update_multipliers,
)
from histlike.engine.likelihood import AT_THETA, AT_TRIAL, bins_of, evaluate
from histlike.engine.linalg import copy, dot, fill
from histlike.engine.solvers import CORRECTION, RIGID, STEP, factorise, solve
from histlike.engine.state import DROPPED_STEPS, N_KINKS, State

_MIN_CONSTRAINT_SHARE = 0.1  # of its constraint's curvature, which Gauss-Newton leaves a parameter
_HELD_TOGETHER = 4.0  # times the way to the first bound: all bounds up to there hold at once


@driver
def bounded_step(state: State, dense: bool, exact: bool, damping: float) -> float:
    """Fill `step` and `target`. Return the EDM, or NaN if the damped matrix is indefinite.

    A parameter that the step would take past a bound is held there, and the step of the
    others is found again.
    """
    _fill_diagonal(state, exact, damping)
    edm = math.nan
    while factorise(state, dense):
        unbounded_edm = _solve_step(state, dense)
        edm = unbounded_edm if math.isnan(edm) else edm
        if _hold_at_bounds(state):
            return edm
    return math.nan


@inline
def presses_on_bound(state: State, p: int) -> bool:
    """Tell whether a parameter is fixed, or on a bound that keeps it from going downhill."""
    at_lower, at_upper = state.theta[p] <= state.lower[p], state.theta[p] >= state.upper[p]
    slope = state.gradient[p]
    return bool((at_lower and (at_upper or slope > 0)) or (at_upper and slope < 0))


@kernel
def _fill_diagonal(state: State, exact: bool, damping: float) -> None:
    """Write what the solver adds to its matrix: the constraints, the damping and a margin."""
    constraints, d = state.model.constraints, state.diagonal
    for p in range(len(d)):
        d[p] = damping * state.natural_precision[p]
        if exact:
            d[p] += state.constraint_second[p] + tol.HESSIAN_ROUNDING * state.information[p]
        else:
            d[p] += tol.GAUSS_NEWTON_ROUNDING * state.information[p]
            d[p] += max(state.second[p], _MIN_CONSTRAINT_SHARE * constraints.precision[p])
        state.target[p] = state.theta[p]
        if presses_on_bound(state, p):
            d[p] = RIGID


@kernel
def _solve_step(state: State, dense: bool) -> float:
    for p in range(len(state.step)):
        held = state.diagonal[p] == RIGID
        state.step[p] = RIGID * (state.target[p] - state.theta[p]) if held else -state.gradient[p]
    solve(state, dense, STEP)
    return abs(dot(state.step, state.gradient)) / 2


@kernel
def _hold_at_bounds(state: State) -> bool:
    """Move `target` towards θ + step, and return whether no bound was in the way.

    If any was, hold the parameters that reach theirs first. The others may not once those are held.
    """
    theta, target, first = state.theta, state.target, 1.0
    for p in range(len(theta)):
        first = min(first, _share_to_bound(state, p))
    for p in range(len(theta)):
        if state.diagonal[p] != RIGID:
            x, share = theta[p] + state.step[p], _share_to_bound(state, p)
            if share < 1 and share <= _HELD_TOGETHER * first:
                state.diagonal[p] = RIGID
            elif first < 1:
                x = target[p] + first * (x - target[p])
            target[p] = min(max(x, state.lower[p]), state.upper[p])
        state.step[p] = target[p] - theta[p]
    return first == 1


@inline
def _share_to_bound(state: State, p: int) -> float:
    """Return the share of the way from `target` to θ + step that is within a parameter's bounds."""
    x = state.theta[p] + state.step[p]
    if state.diagonal[p] == RIGID or not (x < state.lower[p] or x > state.upper[p]):
        return 1.0
    bound = min(max(x, state.lower[p]), state.upper[p])
    return float((bound - state.target[p]) / (x - state.target[p]))


@kernel
def slope_of_step(state: State) -> float:
    return dot(state.step, state.gradient)


@kernel
def update_kinks(state: State) -> bool:
    """Move the kinks' multipliers with the step, and return whether they have settled."""
    settled = True
    for number in range(len(state.blocks) if state.switches[N_KINKS] else 0):
        block = state.blocks[number]
        push_forward(block, state.step, block.by_row)
        settled &= update_multipliers(block, bins_of(block, state.counts), block.by_row)
    return settled


@driver
def line_search(
    state: State, dense: bool, value: float, edm: float, reach: float
) -> tuple[float, float, bool]:
    """Move θ along the step: try all of it, then a corrected step, and then ever less of that.

    Return the new ΔNLL, the share of the first try that was taken, and whether it gained about
    what was predicted. A step that fails on new kinks is dropped, for the next to allow for them.
    """
    _begin_line_search(state)
    rounding = tol.VALUE_ROUNDING * (abs(value) + 1)
    t = first_t = longest_safe_share(state, reach)
    found, slope = value, slope_of_step(state)
    # A last step along a curved kink loses to second order what the next one wins back.
    tolerated = tol.EDM_GOAL * (10 if state.switches[N_KINKS] and edm < tol.EDM_GOAL else 1e-3)
    for attempt in range(tol.MAX_HALVINGS):
        place_trial(state, t)
        found = evaluate(state, AT_TRIAL)
        # Beside one kink, even a last step may fail on another.
        is_last = edm < tol.EDM_GOAL and (found < value + tolerated or not state.switches[N_KINKS])
        if value - found >= -tol.SUFFICIENT_DECREASE * t * slope - rounding or is_last:
            break
        if attempt == 0 and _note_new_kinks(state, -t * slope / 2):
            return evaluate(state, AT_THETA), 1.0, False
        if attempt == 0 and t == 1 and math.isfinite(found):
            _correct_step(state, dense)
        elif attempt < 2 or not found < math.inf:
            t /= 2
        else:  # The parabola through both values has its minimum at this share.
            t *= min(max(-t * slope / (2 * (found - value - t * slope)), tol.SHORTEST_SHARE), 0.5)
    as_predicted = edm < tol.EDM_GOAL or value - found >= -tol.GOOD_DECREASE * t * slope
    if found < value + rounding + tolerated:
        accept_trial(state)
        return found, t / first_t, as_predicted
    return evaluate(state, AT_THETA), t / first_t, as_predicted


@kernel
def _begin_line_search(state: State) -> None:
    fill(state.correction, 0.0)
    for number in range(len(state.blocks)):
        remember_sides(state.blocks[number])


@kernel
def longest_safe_share(state: State, reach: float) -> float:
    """Return the share of the step that moves no systematic by more than `reach`, in σ."""
    precision, longest = state.model.constraints.precision, reach
    for p in range(len(precision)):
        if precision[p] <= 1:
            longest = max(longest, precision[p] * abs(state.step[p]))
    return reach / longest


@kernel
def place_trial(state: State, t: float) -> None:
    """Fill `trial` with θ + t·step + t²·correction."""
    for p in range(len(state.trial)):
        x = state.target[p] + (t - 1) * state.step[p]
        if state.diagonal[p] != RIGID:
            x += t * t * state.correction[p]
        state.trial[p] = min(max(x, state.lower[p]), state.upper[p])


@kernel
def accept_trial(state: State) -> None:
    copy(state.theta, state.trial)
    state.switches[DROPPED_STEPS] = 0


@kernel
def _note_new_kinks(state: State, gain: float) -> bool:
    found = 0
    for number in range(len(state.blocks)):
        block = state.blocks[number]
        found += note_crossed_kinks(block, bins_of(block, state.counts), gain)
    return drops_step(state, found)


@kernel
def _correct_step(state: State, dense: bool) -> None:
    """Fill the second-order `correction`, which undoes the rows' departure from linearity.

    With it the search follows a curved valley, in which a straight step soon climbs the side.
    """
    for number in range(len(state.blocks)):
        block = state.blocks[number]
        read_kink_rows(block)
        push_forward(block, state.step, block.by_row)
        for row in range(len(block.by_row)):
            change = block.rows.coordinate[row] - block.coordinate_before[row]
            block.by_row[row] = block.rows.weight[row] * (block.by_row[row] - change)
        pull_back(block, block.by_row, state.correction)
    solve(state, dense, CORRECTION)
