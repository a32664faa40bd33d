"""Newton's method within bounds, compiled as one loop.

The trust region is imposed by Levenberg-Marquardt damping, in units of each parameter's
natural range, so that rescaling a parameter changes nothing. Steps begin on the Gauss-Newton
matrix, which is cheap and never indefinite. They end on the exact Hessian, whose Cholesky
factor certifies the minimum.
"""

import math
from typing import NamedTuple

import numpy as np

from histlike.arrays import Floats
from histlike.minimize.box import Box
from histlike.minimize.linear import (
    RIGID,
    factorise_hessian,
    factorise_low_rank,
    solve_hessian,
    solve_low_rank,
)
from histlike.minimize.scales import Scales, measure
from histlike.model.chain import pull_back_ties
from histlike.model.evaluator import Evaluator
from histlike.model.hessian import Arrowhead, HessianScratch, fill_hessian
from histlike.model.jit import kernel, subroutine
from histlike.model.likelihood import (
    Rates,
    Slopes,
    differentiate,
    evaluate,
    pull_back,
    push_forward,
)
from histlike.model.terms import Constraints, Dataset, Locals, Terms
from histlike.model.vectors import dot, fill
from histlike.model.whitening import whitened

# How a descent ends.
CERTIFIED, ABOVE_CEILING, SADDLE, STALLED, INFEASIBLE = range(5)

# The estimated distance to the minimum, in f, at which one more step ends a fit. That step
# converges quadratically, and leaves an error near 1e-9.
EDM_GOAL = 1e-6
# Curvature that changes f by less than this over a parameter's natural range counts as flat.
LEAST_DAMPING = 1e-6
ROUNDING_MARGIN = 1e-13
MAX_STEPS = 500
_BOLD_UNTIL = 3  # shortened steps, after which leaps in the damping would only oscillate
WALLS = (10.0, 1e4, 1e7)  # see `Dataset`: a soft wall is easy to find, and leads to the next
BELOW_WALL = -1e-9  # a rate that counts as negative


class Goal(NamedTuple):
    """A minimum above the ceiling is located only roughly, and the known one not at all.

    Gauss-Newton steps are repelled by a saddle, unless they start exactly on its ridge. So where
    the start is random, or near a certified minimum, their contraction is certificate enough.
    """

    ceiling: float
    known: Floats
    by_contraction: bool = False


class Steps(NamedTuple):
    """The vectors of one iteration, by parameter unless said otherwise."""

    diagonal: Floats  # what the solver adds to its matrix
    step: Floats
    target: Floats  # θ + step, exactly on the bounds that it reaches
    correction: Floats
    trial: Floats
    nu_before: Floats  # by bin
    by_bin: Floats


class Matrices(NamedTuple):
    hessian: Arrowhead
    factor: Arrowhead
    capacitance: Floats  # bins × bins, or empty where there are too many bins for that to pay
    scratch: HessianScratch


def new_buffers(evaluator: Evaluator) -> tuple[Steps, Matrices]:
    n_bins, n_shared = evaluator.slopes.jacobian.shape
    formulas = evaluator.terms.formulas  # a tie has no place in the low-rank solver
    rank = n_bins if n_bins <= n_shared and not (formulas and len(formulas.tied)) else 0
    return (
        Steps(*np.empty((5, len(evaluator.slopes.gradient))), *np.empty((2, n_bins))),
        Matrices(
            evaluator.new_matrix(),
            evaluator.new_matrix(),
            np.empty((rank, rank)),
            evaluator.scratch,
        ),
    )


@subroutine
def _damp(
    exact: bool,
    damping: float,
    constraints: Constraints,
    theta: Floats,
    slopes: Slopes,
    scales: Scales,
    out: Floats,
) -> None:
    """Write the solver's diagonal. Each solver needs its own margin over rounding errors."""
    for p in range(len(out)):
        out[p] = damping * scales.metric[p]
        if exact:
            out[p] += ROUNDING_MARGIN * scales.information[p]
        else:
            out[p] += 1e-8 * scales.information[p]
            out[p] += max(slopes.bend[p], 0.1 * constraints.precision[p])
        if constraints.tau[p] > 0 and slopes.bend[p] > 0:
            # A Poisson constraint is a log barrier, which plain Newton steps crash into and
            # then crawl away from. This term, 0 at the minimum, makes them land right.
            out[p] += max(slopes.gradient[p] / theta[p], -0.9 * slopes.bend[p])


@subroutine
def _solve(
    dense: bool, local: Locals, slopes: Slopes, steps: Steps, matrices: Matrices, x: Floats
) -> None:
    if dense:
        solve_hessian(matrices.factor, local, x)
    else:
        solve_low_rank(matrices.capacitance, slopes, local, steps.diagonal, steps.by_bin, x)


@subroutine
def _bounded_step(
    dense: bool,
    box: Box,
    local: Locals,
    theta: Floats,
    slopes: Slopes,
    steps: Steps,
    matrices: Matrices,
) -> float:
    """Fill `step` and `target`. Return the EDM, or NaN if the damped matrix is indefinite.

    A parameter that the step would take past a bound is pinned there, and the step of the
    others is found again.
    """
    gradient, d, step, target = slopes.gradient, steps.diagonal, steps.step, steps.target
    for p in range(len(theta)):
        held_below = theta[p] <= box.lower[p] and (gradient[p] > 0 or theta[p] >= box.upper[p])
        if held_below or (theta[p] >= box.upper[p] and gradient[p] < 0):
            d[p], target[p] = RIGID, theta[p]

    edm, feasible = -1.0, False
    while not feasible:
        if dense:
            definite = factorise_hessian(matrices.hessian, local, d, matrices.factor)
        else:
            scratch = matrices.scratch.by_bin
            definite = factorise_low_rank(slopes, local, d, scratch, matrices.capacitance)
        if not definite:
            return math.nan
        for p in range(len(theta)):
            step[p] = RIGID * (target[p] - theta[p]) if d[p] == RIGID else -gradient[p]
        _solve(dense, local, slopes, steps, matrices, step)
        if edm < 0:
            edm = abs(dot(gradient, step)) / 2

        feasible = True
        for p in range(len(theta)):
            if d[p] != RIGID:
                target[p] = theta[p] + step[p]
                if target[p] < box.lower[p] or target[p] > box.upper[p]:
                    target[p] = min(max(target[p], box.lower[p]), box.upper[p])
                    d[p], feasible = RIGID, False
            step[p] = target[p] - theta[p]
    return edm


@subroutine
def _bend_step(
    dense: bool, terms: Terms, rates: Rates, slopes: Slopes, steps: Steps, matrices: Matrices
) -> None:
    """Fill the `correction` that undoes the surprise in ν, the yields after the full step.

    With it the search follows a curved valley, in which a straight step soon climbs the side.
    """
    local, nu = terms.locals, rates.bin
    push_forward(slopes, local, steps.step, steps.by_bin)
    for b in range(len(nu)):
        change = whitened(terms.whitening, nu, steps.nu_before, b)
        steps.by_bin[b] = slopes.weight[b] * (steps.by_bin[b] - change)
    pull_back(slopes, local, steps.by_bin, steps.correction)
    pull_back_ties(terms.formulas, rates.tape, steps.step, steps.correction)
    _solve(dense, local, slopes, steps, matrices, steps.correction)


@subroutine
def _start_line_search(precision: Floats, nu: Floats, steps: Steps) -> float:
    """Return how much of the step to try first: interpolations are unsafe over many σ."""
    for b in range(len(nu)):
        steps.nu_before[b] = nu[b]
    fill(steps.correction, 0.0)
    longest = 0.0
    for p in range(len(precision)):
        if precision[p] <= 1:
            longest = max(longest, precision[p] * abs(steps.step[p]))
    return min(1.0, 2 / longest)


@subroutine
def _place_trial(box: Box, t: float, steps: Steps) -> None:
    """Fill `trial` with θ + t·step + t²·correction."""
    for p in range(len(steps.trial)):
        x = steps.target[p] + (t - 1) * steps.step[p]
        if steps.diagonal[p] != RIGID:
            x += t * t * steps.correction[p]
        steps.trial[p] = min(max(x, box.lower[p]), box.upper[p])


@subroutine
def _next_damping(damping: float, shortened_to: float, paid: bool, setbacks: int) -> float:
    """Shrink the trust region after a step that was shortened; widen it after one that paid."""
    bold = setbacks <= _BOLD_UNTIL
    if shortened_to < 1:
        return max(damping * min(2 / shortened_to, 30.0), 1e-2 if bold else 0.0)
    if not paid:
        return damping
    return LEAST_DAMPING if bold and damping <= 1e-3 else max(damping / 10, LEAST_DAMPING)


@subroutine
def _distance(x: Floats, y: Floats, metric: Floats) -> float:
    total = 0.0
    for p in range(len(x)):
        total += metric[p] * (x[p] - y[p]) ** 2
    return math.sqrt(total)


@kernel
def descend(
    terms: Terms,
    data: Dataset,
    box: Box,
    theta: Floats,
    goal: Goal,
    rates: Rates,
    slopes: Slopes,
    scales: Scales,
    steps: Steps,
    matrices: Matrices,
) -> tuple[int, float]:
    """Move θ to a local minimum. Return how that ended, and f."""
    constraints, local = terms.constraints, terms.locals
    f = evaluate(terms, data, theta, rates)
    if not math.isfinite(f):
        return INFEASIBLE, math.inf
    low_rank = len(matrices.capacitance) > 0
    by_contraction = goal.by_contraction and low_rank  # otherwise the Hessian costs no more
    exact = f == math.inf  # False; a literal would make numba compile callees twice
    damping, last_edm, slow_steps, setbacks = LEAST_DAMPING, math.inf, 0, 0

    for _ in range(MAX_STEPS):
        differentiate(terms, data, theta, rates, slopes)
        measure(terms, data.counts, theta, rates, slopes, scales)
        dense = exact or not low_rank
        if dense:
            fill_hessian(terms, theta, rates, slopes, matrices.scratch, exact, matrices.hessian)

        # Damp until the matrix is positive definite and the step leads downhill.
        indefinite = False
        while True:
            _damp(exact, damping, constraints, theta, slopes, scales, steps.diagonal)
            edm = _bounded_step(dense, box, local, theta, slopes, steps, matrices)
            slope = dot(slopes.gradient, steps.step)
            if edm < EDM_GOAL or (slope < 0 and math.isfinite(edm)):
                break
            indefinite, damping = True, max(4 * damping, 1e-3 if last_edm < 1e-3 else 0.1)
            if damping > 1e30:
                return STALLED, f

        # Try the step, then the bent step, then ever less of that.
        rounding = 1e-14 * (abs(f) + 1) + 1e-15 * abs(dot(slopes.residual, rates.bin))
        t = first_t = _start_line_search(constraints.precision, rates.bin, steps)
        for attempt in range(60):
            _place_trial(box, t, steps)
            f_trial = evaluate(terms, data, steps.trial, rates)
            gain = f - f_trial
            if gain >= -0.05 * t * slope - rounding or edm < EDM_GOAL:
                break
            if attempt == 0 and t == 1 and math.isfinite(gain):
                _bend_step(dense, terms, rates, slopes, steps, matrices)
            else:
                t /= 2
        if gain > -rounding - 1e-3 * EDM_GOAL:
            f = f_trial
            for p in range(len(theta)):
                theta[p] = steps.trial[p]
        else:
            f = evaluate(terms, data, theta, rates)

        if f > goal.ceiling and damping < 1e-2 and not indefinite:
            settled = edm < 1e-3 and f > goal.ceiling + 10 * edm
            if settled or (edm < 0.03 and _distance(theta, goal.known, scales.metric) < 0.1):
                return ABOVE_CEILING, f
        if exact and edm < EDM_GOAL and damping == LEAST_DAMPING:
            return CERTIFIED, f
        if exact and indefinite and max(edm, last_edm) < EDM_GOAL:
            return SADDLE, f
        if exact and indefinite and edm > 1e-3:
            # Far from a minimum an indefinite Hessian is a poorer guide than Gauss-Newton.
            exact, damping, slow_steps = False, LEAST_DAMPING, 0
        elif not exact:
            # Gauss-Newton converges linearly, so the next EDM can be foreseen.
            slow_steps += (1 if edm > 1e-3 else 4) if edm > 0.3 * last_edm else 0
            next_edm = edm * min(1.0, edm / last_edm + 1e-3)
            close = next_edm < (1e-4 if by_contraction else 0.3) * EDM_GOAL
            if close and by_contraction and edm < 0.3 * last_edm and damping == LEAST_DAMPING:
                return CERTIFIED, f
            exact = close or slow_steps > (20 if low_rank else 3)
        setbacks += t < first_t
        paid = edm < EDM_GOAL or gain >= -0.25 * t * slope
        damping = _next_damping(damping, t / first_t, paid, setbacks)
        if edm < EDM_GOAL and setbacks <= _BOLD_UNTIL:
            damping = LEAST_DAMPING
        last_edm = edm
    return STALLED, f
