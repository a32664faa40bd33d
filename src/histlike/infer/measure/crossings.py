"""The profile intervals of many parameters at once, where the likelihood has one smooth valley.

Each conditional fit starts from the covariance's prediction, and all share one factorisation of
the Hessian. An interval that is not found in this way is left to `interval.region`.
"""

from collections.abc import Sequence

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike.engine.covariance import Curvature
from histlike.engine.shapes.fitted import is_weighted
from histlike.engine.tolerances import DEEPER
from histlike.infer.problem import Problem
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Minimum
from histlike.minimize.peaks import has_peak_starts

_BATCH = 64  # parameters. Each has two rows of values and bounds.
_MAX_ROUNDS = 6
_MAX_ERROR = 1e-5  # of the second-order term of the last step, as a share of the whole distance
_MAX_LAST_STEP, _MAX_LAST_STEP_IF_RUGGED = 0.03, 1e-3  # as the same share
_MAX_STEP = 0.5  # A profile that needs more than this share is far from a parabola.


def smooth_intervals(
    problem: Problem, bounds: Bounds, best: Minimum, indices: Sequence[int], root_t: float
) -> dict[int, tuple[float, float]]:
    """Return by parameter where √t < `root_t`, for those whose profile is close to a parabola.

    `best` is the result of a thorough fit. A lower end may be a bound, but no upper end is.
    """
    likelihood = problem.model.likelihood
    indices = [
        j for j in indices if not (likelihood.in_shapes[j] or j in likelihood.formula_inputs)
    ]
    if not indices or not _has_one_valley(problem, bounds, best):
        return {}
    curvature = problem.fitter.curvature(problem.data, bounds, best.values)
    usable = curvature.covariance.varied & ~curvature.flat & ~curvature.near_kink
    chosen = np.array([index for index in indices if usable[index]], dtype=np.intp)
    rivals = [each.values for each in best.others if 2 * each.delta_nll < root_t**2 + 1]
    found = {}
    for batch in (chosen[i : i + _BATCH] for i in range(0, len(chosen), _BATCH)):
        ends = _ends(problem, bounds, best, curvature, batch, root_t).reshape(-1, 2)
        for index, (lower, upper) in zip(batch.tolist(), ends.tolist(), strict=True):
            # Another minimum outside the interval may be in a piece of its own.
            if lower < upper and all(lower <= values[index] <= upper for values in rivals):
                found[index] = lower, upper
    return found


def _has_one_valley(problem: Problem, bounds: Bounds, best: Minimum) -> bool:
    """Tell whether −2Δln L is smooth and χ², and no formula or shape gives it other solutions."""
    likelihood = problem.model.likelihood
    return not (
        best.on_kink
        or best.zeros
        or (likelihood.formula_inputs and len(likelihood.kinks[0]))
        or problem.profiled.widths
        or likelihood.envelopes
        or is_weighted(problem.data)
        or has_peak_starts(likelihood, bounds)
        or bounds.free[likelihood.compiled.formulas.ambiguous].any()
    )


def _ends(
    problem: Problem,
    bounds: Bounds,
    best: Minimum,
    curvature: Curvature,
    indices: Indices,
    root_t: float,
) -> Floats:
    """Return the lower and the upper end of each parameter in turn, or NaN where none is found."""
    index, side = indices.repeat(2), np.tile([-1.0, 1.0], len(indices))
    variance, centre = curvature.variances[index], best.values[index]
    # How all parameters follow a unit step of one, away from the best fit.
    valley = curvature.covariance.columns(indices).T.repeat(2, axis=0) * (side / variance)[:, None]
    bound = np.where(side > 0, bounds.upper[index], bounds.lower[index])
    room, ends = np.abs(bound - centre), np.full(len(index), np.nan)
    rows, distance = np.arange(len(index)), np.minimum(root_t * np.sqrt(variance), room)
    starts = best.values + valley * distance[:, None]
    for _ in range(_MAX_ROUNDS):
        at_bound = distance == room[rows]
        held = np.where(at_bound, bound[rows], centre[rows] + side[rows] * distance)
        values, root, slope, rugged = _conditional(problem, bounds, best, index[rows], held, starts)
        with np.errstate(all="ignore"):
            step, error = _newton_step(distance, root, slope * side[rows], root_t)
        last = np.where(rugged, _MAX_LAST_STEP_IF_RUGGED, _MAX_LAST_STEP) * distance
        stopped = at_bound & (root < root_t)
        done = (np.abs(step) < last) & (error < _MAX_ERROR * distance) & ~stopped
        done &= distance + step < room[rows]
        ends[rows[done]] = (held + side[rows] * step)[done]
        open_below = rows[stopped & (side[rows] < 0)]
        ends[open_below] = bound[open_below]
        going = ~done & ~stopped & (np.abs(step) < _MAX_STEP * distance)
        if not going.any():
            break
        rows, further = rows[going], np.minimum(distance + step, room[rows])[going]
        starts = values[going] + valley[rows] * (further - distance[going])[:, None]
        distance = further
    return ends


def _conditional(
    problem: Problem, bounds: Bounds, best: Minimum, index: Indices, held: Floats, starts: Floats
) -> tuple[Floats, Floats, Floats, Mask]:
    """Fit with one parameter held in each row.

    Return the values, √t, its slope, and whether the fit met other minima. √t is NaN where the fit
    failed, lies below the best fit, or has a rate that is clipped at 0.
    """
    fitter, data, rows = problem.fitter, problem.data, np.arange(len(index))
    lower, upper = (np.tile(limit, (len(index), 1)) for limit in bounds)
    lower[rows, index] = upper[rows, index] = held
    fitter.prepare_refits(data, bounds, best.values)
    fits = fitter.fit_many(data, Bounds(lower, upper), starts, "usual")
    rise = fits.delta_nll - best.delta_nll
    sound = np.isfinite(rise) & (rise > -DEEPER)
    if (may_clip := problem.model.likelihood.empty(data) & (best.rates != 0)).any():
        sound &= [bool((fitter.expected(each).counts[may_clip] > 0).all()) for each in fits.values]
    root = np.sqrt(np.where(sound, 2 * rise.clip(0), np.nan))
    slope = [fitter.gradient(data, each)[j] for each, j in zip(fits.values, index, strict=True)]
    return (
        fits.values,
        root,
        slope / np.where(root > 0, root, np.nan),
        np.isfinite(fits.next_above),
    )


def _newton_step(
    distance: Floats, root: Floats, slope: Floats, root_t: float
) -> tuple[Floats, Floats]:
    """Return the step to where √t = `root_t`, and an estimate of the error that it leaves.

    The curvature of √t follows from its value and slope, as it is 0 at the best fit.
    """
    step = np.where(slope > 0, (root_t - root) / slope, np.nan)
    correction = (slope * distance - root) / distance**2 / slope * step**2
    return step - correction, np.abs(correction)
