"""The ends of many parameters' profile intervals at once, for impacts as Combine defines them."""

import numpy as np

from histlike._util.arrays import Floats, Indices
from histlike.engine.evaluator import Dataset
from histlike.minimize.bounds import Bounds
from histlike.minimize.fitter import Fitter
from histlike.minimize.minimum import Minimum
from histlike.minimize.restarts import Effort

# The last step is not checked. From this near to √t = 1 it errs by about a part in 10⁴.
_NEAR = 5e-3
_NARROW = 1e-4  # A bracket this narrow holds a jump of the profile.
_MAX_GROWTH = 4.0
_MAX_ROUNDS = 40


def interval_ends(
    fitter: Fitter,
    data: Dataset,
    bounds: Bounds,
    best: Minimum,
    held: Indices,
    starts: Floats,
    effort: Effort | None,
) -> Floats:
    """Return the fits at which −2Δln L reaches 1, with a row for each held parameter.

    Each row of `starts` is a guess, and says by its side of the best fit which end is sought. A
    row whose end lies beyond a bound is extrapolated past it, so that the caller can tell.
    Without an `effort`, the fits only follow the valley of the best fit.
    """
    rows, centres = np.arange(len(held)), best.values[held]
    points, sides = starts.copy(), np.sign(starts[rows, held] - centres)
    rooms = np.abs(np.where(sides > 0, bounds.upper[held], bounds.lower[held]) - centres)
    distances = np.minimum(np.abs(points[rows, held] - centres), rooms)
    # √t is nearly a straight line in the distance, so secants find its crossing in a step or two.
    last, last_roots, inside = np.zeros((3, len(held)))
    outside, active = np.full(len(held), np.inf), rows[distances > 0]
    for _ in range(_MAX_ROUNDS):
        if not len(active):
            break
        x, lower, upper = distances[active], *(np.tile(end, (len(active), 1)) for end in bounds)
        at = np.arange(len(active)), held[active]
        lower[at] = upper[at] = centres[active] + sides[active] * x
        fits = fitter.fit_many(data, Bounds(lower, upper), points[active], effort)
        rise = np.nan_to_num(fits.delta_nll - best.delta_nll, nan=np.inf, posinf=np.inf)
        roots = np.sqrt(2 * np.maximum(rise, 0))
        low = inside[active] = np.where(roots < 1, x, inside[active])
        high = outside[active] = np.where(roots < 1, outside[active], x)
        with np.errstate(divide="ignore", invalid="ignore"):
            secant = x + (1 - roots) * (x - last[active]) / (roots - last_roots[active])
        is_safe = (low <= secant) & (secant <= np.minimum(high, _MAX_GROWTH * x)) & (roots < np.inf)
        new = np.where(is_safe, secant, np.where(high < np.inf, (low + high) / 2, _MAX_GROWTH * x))
        reached = np.where(np.isfinite(roots)[:, None], fits.values, points[active])
        points[active] = best.values + (reached - best.values) * (new / x)[:, None]
        points[active, held[active]] = centres[active] + sides[active] * new
        last[active], last_roots[active] = x, roots
        distances[active] = np.minimum(new, rooms[active])
        is_near = is_safe & (np.abs(roots - 1) < _NEAR)
        active = active[~(is_near | (high - low < _NARROW * x) | (low == rooms[active]))]
    return points
