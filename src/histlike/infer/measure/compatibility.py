"""Whether several POIs agree with given values, or with each other."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import chdtrc, ndtri

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError, ZeroLikelihoodError, listing
from histlike.engine.tolerances import DEEPER
from histlike.infer.confidence import LEVELS
from histlike.infer.dependence import (
    column_norms,
    column_rank,
    gradients_at,
    inverse_variances,
    jacobian_at,
)
from histlike.infer.measure.interval import search_bounds
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb
from histlike.infer.wilks import check_wilks
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Minimum
from histlike.model.binning import FineBins
from histlike.model.model import Model

DEFINITION = (
    "−2Δln L between the fit with the POIs at the tested values and the free fit, taken as χ² "
    "whose degrees of freedom are the number of independent conditions that the data can test."
)
_NUDGE = 1e-2  # how far from the best fit ranks are taken, relative to each parameter's size
_ROUNDING = 1e-9
_FINER, _MAX_DIPS = 3, 4  # for the search of a common value that acts through formulas
_MAX_DOUBLINGS, _FAR_ABOVE = 30, 5.0  # for that of any other. The second is a rise of −ln L.
_NO_LIKELIHOOD = 1e100  # stands for an infinite −ln L, which Brent's method cannot take


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CompatibilityResult(FittedResult):
    """A likelihood-ratio test of several parameters at once."""

    best: Mapping[str, float]
    tested: Mapping[str, float]
    common: bool  # whether the tested value is one for all, and fitted
    statistic: float
    ndof: int
    p_value: float

    definition = DEFINITION

    @property
    def z(self) -> float:
        """The p-value in standard deviations, two-sided."""
        return abs(float(ndtri(self.p_value / 2)))

    def _fields(self) -> dict[str, Any]:
        return super()._fields() | {"z": self.z}


@verb
def compatibility(
    problem: Problem,
    values: Mapping[str, float | None] | Iterable[str] | None = None,
    *,
    common: bool = False,
    **_: Unpack[FitKeywords],
) -> CompatibilityResult:
    """Test parameters jointly against values: by default every POI, against its pre-fit value.

    - `values` (or `poi`): the values to test by name, or just the names.
    - `common`: if True, test instead whether the parameters are equal to each other.

    The degrees of freedom are the rank of what is tested: shares that add up to 1 have one fewer.
    """
    original, model, indices = problem, problem.model, []
    given = dict(values) if isinstance(values, Mapping) else {}
    names = model.chosen_pois(values)
    if common and (len(names) < 2 or any(value is not None for value in given.values())):
        raise HistlikeError("A common value is fitted, so give two or more names, and no values.")
    wanted = {n: v for name, v in given.items() if v is not None for n in model.chosen_pois(name)}
    for name in names:
        problem, index = problem.with_poi(name)
        indices.append(index)
    bounds = search_bounds(problem, *indices)
    best = problem.fit(problem.data, bounds, problem.start, "thorough")
    ndof = _rank_of_test(model, problem, _generic_point(bounds, best.values), indices, common)
    if ndof < 1:
        raise HistlikeError(
            f"The data cannot test {listing(names)}: other parameters make up for any change. "
            "Fix one of those, or fit a region that tells them apart."
        )
    if common or ndof > 1:
        problem.require_unweighted("a joint test needs", "Test one parameter at a time.")
    if common:
        held = _held_equal(problem, bounds, best, indices)
    else:
        point = [wanted.get(n, model.nominal[i]) for n, i in zip(names, indices, strict=True)]
        held = _held(problem, bounds, best, indices, point)
    problem.profiled.require_reachable(held)
    if held.delta_nll < best.delta_nll - DEEPER:
        best = problem.fit(problem.data, bounds, held.values, "thorough")
    if (bounds.on_bound(best.values) | bounds.on_bound(held.values))[indices].any():
        problem.warn(
            "A POI is at or beyond a bound, where the χ² distribution is conservative.",
            "chi2-conservative",
        )
    check_wilks(original, names, [held.values], LEVELS[-1])
    scale = problem.fitter.profile_scale(problem.data, bounds, best.values, indices[0])
    statistic = max(0.0, 2 * scale * (held.delta_nll - best.delta_nll))
    return CompatibilityResult(
        best=dict(zip(names, best.values[indices].tolist(), strict=True)),
        tested=dict(zip(names, held.values[indices].tolist(), strict=True)),
        common=common,
        statistic=statistic,
        ndof=ndof,
        p_value=float(chdtrc(ndof, statistic)),
    )


def _generic_point(bounds: Bounds, values: Floats) -> Floats:
    """Return a point near `values` at which no derivative vanishes by accident, as at a bound."""
    above, below = bounds.upper - values, values - bounds.lower
    room = np.minimum(np.maximum(above, below), np.abs(values) + 1) * np.where(above < below, -1, 1)
    step: Floats = _NUDGE * room * np.random.default_rng(0).uniform(0.5, 1, len(values))
    return values + step


def _rank_of_test(
    model: Model, problem: Problem, values: Floats, indices: list[int], common: bool
) -> int:
    """Return the rank of the free parameters, less their rank with the tested quantities held.

    With J the Jacobian of the yields and G that of the conditions, this is rank J + rank G less
    the rank of both stacked. Constrained parameters are measured in any case, so they count in
    rank G alone. `model` is the original one, in which formulas follow their inputs.
    """
    free = problem.bounds.free & ~model.parameters.derived
    conditions = gradients_at(model, values, indices) * free
    if common:
        first, rest = conditions[0], conditions[1:]
        conditions = np.where(np.isclose(rest, first, _ROUNDING, 0), 0, rest - first)
    if problem.data.events:
        fine = FineBins(model.likelihood, values[None])
        model, counts = replace(model, likelihood=fine.likelihood), fine.binned(problem.data).counts
    else:
        counts = problem.data.counts
    jacobian = jacobian_at(model, values)
    factors, tested = free & ~model.parameters.constrained, np.abs(conditions).sum(axis=0) > 0
    # A per-bin factor that is not tested adds 1 to both ranks, so it is left out with its bin.
    rows = ~np.isnan(counts) & ~jacobian.absorbed(factors & ~tested)
    factors[int(jacobian.is_shared.sum()) :] &= tested[int(jacobian.is_shared.sum()) :]
    weights = np.sqrt(inverse_variances(model, counts))
    yields = (jacobian.columns(factors) * weights[:, None])[rows]
    norms = column_norms(yields)
    held = conditions[:, factors] / norms
    stacked = np.vstack([yields / norms, held / column_norms(held.T)[:, None]])
    independent = column_rank((conditions / column_norms(conditions)).T)
    return column_rank(yields) + independent - column_rank(stacked)


def _held(
    problem: Problem, bounds: Bounds, best: Minimum, indices: list[int], point: list[float]
) -> Minimum:
    for index, value in zip(indices, point, strict=True):
        bounds = bounds.fix(index, value)
    return problem.fit(problem.data, bounds, best.values)


def _held_equal(problem: Problem, bounds: Bounds, best: Minimum, indices: list[int]) -> Minimum:
    """Return the best fit in which these parameters share one value."""
    lower, upper = bounds.lower[indices].max(), bounds.upper[indices].min()
    if lower > upper:
        raise HistlikeError("The bounds of these parameters have no value in common. Widen them.")
    fits: dict[float, Minimum | None] = {}  # None where the likelihood is 0
    quiet = problem.without_warnings()  # The values that are only tried must not warn.

    def delta_nll(value: float) -> float:
        if value not in fits:
            try:
                fits[value] = _held(quiet, bounds, best, indices, [value] * len(indices))
            except ZeroLikelihoodError:
                fits[value] = None
        return fit.delta_nll if (fit := fits[value]) else _NO_LIKELIHOOD

    likelihood = problem.model.likelihood
    is_ambiguous = np.isin(indices, likelihood.compiled.formulas.ambiguous).any()
    if is_ambiguous or problem.profiled.widths or likelihood.in_shapes[indices].any():
        grid = _wide_grid(best, indices, lower, upper, bool(is_ambiguous))
    else:
        widths = problem.fitter.scales(problem.data, best.values).conditional_sigma[indices]
        grid = _walk(delta_nll, best.values[indices], widths, lower, upper)
    depths = np.array(list(map(delta_nll, grid)))
    around = np.r_[np.inf, depths, np.inf]
    dips = np.flatnonzero((depths <= around[:-2]) & (depths < around[2:]))
    for k in dips[np.argsort(depths[dips])[:_MAX_DIPS]].tolist():
        left, right = grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)]
        if left < right:
            precision = 1e-6 * (right - left)
            minimize_scalar(delta_nll, bounds=(left, right), options={"xatol": precision})
    if not fits[value := min(fits, key=delta_nll)]:
        raise ZeroLikelihoodError("The likelihood is zero wherever these parameters are equal.")
    return _held(problem, bounds, best, indices, [value] * len(indices))


def _walk(
    delta_nll: Callable[[float], float], estimates: Floats, widths: Floats, low: float, high: float
) -> Floats:
    """Return values out from the weighted mean, in doubling steps, until −ln L has risen far.

    With strong correlations the common value can lie well outside the separate ones.
    """
    weights = np.clip(widths, 1 / _NO_LIKELIHOOD, _NO_LIKELIHOOD) ** -2
    values = [centre := float(np.clip(weights @ estimates / weights.sum(), low, high))]
    first = min(weights.sum() ** -0.5, float(np.abs(estimates).max()) + 1)
    for side, bound in ((1, high), (-1, low)):
        for doublings in range(_MAX_DOUBLINGS):
            values.append(value := float(np.clip(centre + side * first * 2**doublings, low, high)))
            if value == bound or delta_nll(value) > min(map(delta_nll, values)) + _FAR_ABOVE:
                break
    return np.unique(values)


def _wide_grid(
    best: Minimum, indices: list[int], lower: float, upper: float, is_ambiguous: bool
) -> Floats:
    """Return the values to try where formulas or shapes may give the common value several dips."""
    estimates = best.values[indices]
    reach = np.ptp(estimates) * np.array([-30, -10, -3, -1, 0, 0.5, 1, 2, 4, 11, 31])
    grid = np.unique(np.clip([*estimates, *(estimates.min() + reach)], lower, upper))
    solutions = np.clip([x for other in best.others for x in other.values[indices]], lower, upper)
    if not is_ambiguous:
        return np.union1d(grid, solutions)
    across = np.linspace(lower, upper, len(grid)) if math.isfinite(upper - lower) else grid
    grid = np.union1d(grid, np.r_[solutions, across])
    return np.unique(np.interp(np.arange(_FINER * len(grid)) / _FINER, range(len(grid)), grid))
