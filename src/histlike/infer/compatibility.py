"""Whether several POIs agree with given values, or with each other."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import chdtrc, ndtri

from histlike.errors import HistlikeError, ZeroLikelihoodError, listing
from histlike.infer.interval import search_box
from histlike.infer.problem import Options, Problem
from histlike.minimize.box import Box
from histlike.minimize.local import DEEPER
from histlike.minimize.minimum import Minimum
from histlike.model.lapack import serial_blas
from histlike.model.model import Model
from histlike.result import Result

DEFINITION = (
    "−2Δln L between the fit with the POIs at the tested values and the free fit, taken as χ² "
    "with one degree of freedom per POI, or one fewer if their common value is fitted."
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CompatibilityResult(Result):
    best: Mapping[str, float]
    tested: Mapping[str, float]
    common: bool  # whether the tested value is one for all, and fitted
    statistic: float
    ndof: int
    p_value: float

    @property
    def z(self) -> float:
        """The p-value in standard deviations, two-sided."""
        return abs(float(ndtri(self.p_value / 2)))

    def _fields(self) -> dict[str, Any]:
        names = ("best", "tested", "common", "statistic", "ndof", "p_value", "z")
        return {"definition": DEFINITION, **self._named(*names)}


def compatibility(
    model: Model,
    values: Mapping[str, float | None] | Iterable[str] | None = None,
    *,
    common: bool = False,
    **options: Unpack[Options],
) -> CompatibilityResult:
    """Test parameters jointly against values: by default every POI, against its pre-fit value.

    `values` gives values by name, or just the names. With `common`, the test is of whether they
    are equal to each other.
    """
    given = dict(values) if isinstance(values, Mapping) else {}
    names = model.chosen_pois(values)
    if common and (len(names) < 2 or any(value is not None for value in given.values())):
        raise HistlikeError("A common value is fitted, so give two or more names, and no values.")
    wanted = {n: v for name, v in given.items() if v is not None for n in model.chosen_pois(name)}
    if faulty := [name for name, value in wanted.items() if not math.isfinite(value)]:
        raise HistlikeError(f"The value to test for {listing(faulty)} must be a finite number.")
    with serial_blas:
        problem = Problem(model, options)
        indices = [problem.free_index(name) for name in names]
        box = search_box(problem, *indices)
        best = problem.minimize(problem.data, box, problem.start, "thorough")
        if common:
            held = _held_equal(problem, box, best, indices)
        else:
            point = [wanted.get(n, model.nominal[i]) for n, i in zip(names, indices, strict=True)]
            held = _held(problem, box, best, indices, point)
        problem.ties.require_reachable(held)
        if held.f < best.f - DEEPER:
            best = problem.minimize(problem.data, box, held.values, "thorough")
    if (box.on_bound(best.values) | box.on_bound(held.values))[indices].any():
        problem.warn("A POI is at or beyond a bound, where the χ² distribution is conservative.")
    statistic, ndof = max(0.0, 2 * (held.f - best.f)), len(names) - common
    return CompatibilityResult(
        best=dict(zip(names, best.values[indices].tolist(), strict=True)),
        tested=dict(zip(names, held.values[indices].tolist(), strict=True)),
        common=common,
        statistic=statistic,
        ndof=ndof,
        p_value=float(chdtrc(ndof, statistic)),
        warnings=problem.warnings,
    )


def _held(
    problem: Problem, box: Box, best: Minimum, indices: list[int], point: list[float]
) -> Minimum:
    for index, value in zip(indices, point, strict=True):
        box = box.holding(index, value)
    return problem.minimize(problem.data, box, best.values)


def _held_equal(problem: Problem, box: Box, best: Minimum, indices: list[int]) -> Minimum:
    lower, upper = box.lower[indices].max(), box.upper[indices].min()
    if lower > upper:
        raise HistlikeError("The bounds of these parameters have no value in common. Widen them.")
    fits: list[Minimum] = []

    def f(value: float) -> float:
        try:
            fits.append(_held(problem, box, best, indices, [value] * len(indices)))
        except ZeroLikelihoodError:
            return 1e100
        return fits[-1].f

    # With strong correlations the common value can lie well outside the separate ones.
    estimates = best.values[indices]
    reach = np.ptp(estimates) * np.array([-30, -10, -3, -1, 0, 0.5, 1, 2, 4, 11, 31])
    grid = np.unique(np.clip([*estimates, *(estimates.min() + reach)], lower, upper))
    k = int(np.argmin(list(map(f, grid))))
    left, right = grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)]
    if left < right:
        minimize_scalar(f, bounds=(left, right), options={"xatol": 1e-6 * (right - left)})
    if not fits:
        raise ZeroLikelihoodError("The likelihood is zero wherever these parameters are equal.")
    return min(fits, key=lambda fit: fit.f)
