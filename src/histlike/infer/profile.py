"""The likelihood minimised over everything but one parameter."""

import copy
import math
from functools import cached_property

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import FitError, ZeroLikelihoodError
from histlike.engine.evaluator import Dataset
from histlike.engine.tolerances import DEEPER, PROFILE_PENALTY_WIDTH
from histlike.infer.derived import conditional_widths
from histlike.infer.problem import Problem
from histlike.infer.roots import Curve, Piece, distance_to_root
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import LocalMinimum, Minimum

_ELLIPTICAL = 1.5  # the factor by which t may differ from the Hessian's parabola
_LEAST_EIGENVALUE = 1e-14  # of a correlation matrix, below which only rounding is left


class Profile:
    """The conditional fits of one dataset. Each starts from the nearest one already made.

    `searched` says that `best` comes from a thorough search, and so lists the other minima.
    """

    def __init__(
        self,
        problem: Problem,
        data: Dataset,
        bounds: Bounds,
        index: int,
        best: Minimum,
        *,
        searched: bool = True,
    ) -> None:
        self.best = best
        self.index = index
        self.data = data
        self.bounds = bounds
        self._problem = problem
        self._fits = {self.estimate: best}
        self._searched, self._is_local = searched, False

    @property
    def estimate(self) -> float:
        """The parameter's best-fit value."""
        return float(self.best.values[self.index])

    @property
    def is_formula(self) -> bool:
        """Whether the parameter is tied to a formula. Its bounds then stand for infinity."""
        return self.index in self._problem.profiled.widths

    @property
    def is_nonlinear(self) -> bool:
        """Whether the parameter is a formula, or acts through one."""
        return self.is_formula or self.index in self._problem.model.likelihood.formula_inputs

    @property
    def has_solutions(self) -> bool:
        """Whether formulas allow some free parameter a second solution."""
        ambiguous = self._problem.model.likelihood.compiled.formulas.ambiguous
        return bool(self.bounds.free[ambiguous].any())

    def other_minima(self) -> tuple[LocalMinimum, ...]:
        """Return the other minima. Those of formulas are searched for, if not done yet."""
        if self.has_solutions and not self._searched:
            found = self._problem.minimize(self.data, self.bounds, self.best.values, "thorough")
            if not self._take_if_better(found):
                self.best = self.best._replace(others=found.others)
            self._searched = True
        return self.best.others

    def is_elliptical(self, root_t: float) -> bool:
        """Tell whether t is about as the Hessian predicts, out to `root_t` along all of its axes.

        The region around the best fit then has no arm that could lead to another branch.
        """
        fitter, best = self._problem.fitter, self.best
        ambiguous = fitter.model.likelihood.compiled.formulas.ambiguous
        ambiguous = ambiguous[self.bounds.free[ambiguous]]
        if self.is_formula or best.on_kink or self.bounds.on_bound(best.values)[ambiguous].any():
            return False
        curvature = fitter.curvature(self.data, self.bounds, best.values)
        if curvature.flat.any():
            return False
        columns = curvature.covariance.columns(ambiguous)
        columns = columns / np.sqrt(curvature.variances[ambiguous])
        correlation = columns[ambiguous] / np.sqrt(curvature.variances[ambiguous])[:, None]
        sizes, axes = np.linalg.eigh(correlation)
        steps = root_t * (columns @ axes / np.sqrt(sizes.clip(_LEAST_EIGENVALUE))).T
        points = self.bounds.clip(best.values + np.vstack([steps, -steps]))
        rises = (2 * (fitter.value(self.data, point) - best.delta_nll) for point in points)
        return all(1 / _ELLIPTICAL < rise / root_t**2 < _ELLIPTICAL for rise in rises)

    def local(self) -> "Profile":
        """Return a copy whose new fits only follow their neighbours, and seek no other minimum.

        They cost far less. Its t is never too low, but is too high where another branch is deeper.
        """
        local = copy.copy(self)
        local._fits, local._is_local = dict(self._fits), True
        return local

    def add(self, fit: Minimum) -> None:
        """Take in a conditional fit. If it is below the best fit, that was not the deepest."""
        value = float(fit.values[self.index])
        if value not in self._fits or fit.delta_nll < self._fits[value].delta_nll:
            self._fits[value] = fit
        within = self.bounds.lower[self.index] <= value <= self.bounds.upper[self.index]
        if within and fit.delta_nll < self.best.delta_nll - DEEPER:
            self._take_if_better(self._problem.fit(self.data, self.bounds, fit.values))

    def _take_if_better(self, found: Minimum) -> bool:
        if is_better := self._problem.fitter.is_better(self.data, self.bounds, found, self.best):
            self._fits[float(found.values[self.index])] = self.best = found
            self._searched = False
        return is_better

    def add_near(self, values: Floats, value: float | None = None) -> None:
        """Fit from other values, which the nearest fit may not lead to. Hold `value`, if given."""
        self.add(self._fit(float(values[self.index]) if value is None else value, values))

    def _fit(self, value: float, start: Floats) -> Minimum:
        problem, bounds = self._problem, self.bounds.fix(self.index, value)
        if self._is_local:
            try:
                return problem.minimize(self.data, bounds, start, None)
            except ZeroLikelihoodError:
                raise
            except FitError:
                start = self.best.values
        return problem.fit(self.data, bounds, start, "refit")

    def fix(self, held: Mask) -> "Profile":
        """Return the profile with these other parameters held at the best fit."""
        others = held & self.bounds.free & (np.arange(len(held)) != self.index)
        if not others.any():
            return self
        bounds, best = self.bounds.fix_all(others, self.best.values), self.best._replace(others=())
        return Profile(self._problem, self.data, bounds, self.index, best, searched=False)

    def nearest_fitted(self, value: float) -> float:
        return min(self._fits, key=lambda fitted: abs(fitted - value))

    def next_fitted(self, value: float, side: int) -> float:
        """Return the nearest value above (+1) or below (−1) that has a fit, or else `value`."""
        beyond = (fitted for fitted in self._fits if side * (fitted - value) > 0)
        return min(beyond, key=lambda fitted: abs(fitted - value), default=value)

    def at(self, value: float) -> Minimum:
        """Return the fit with the parameter held at `value`, within its bounds or not."""
        if value not in self._fits:
            for start in self._starts(value):
                self.add_near(start, value)
        return self._fits[value]

    def _starts(self, value: float) -> list[Floats]:
        """Return the nearest fit. A local profile also tries the nearest on the other side."""
        nearest = self.nearest_fitted(value)
        opposite = [x for x in self._fits if self._is_local and (x < value) != (nearest < value)]
        places = [nearest, *sorted(opposite, key=lambda x: abs(x - value))[:1]]
        return [self._fits[place].values for place in places]

    def t(self, value: float) -> tuple[float, float]:
        """Return t = −2 ln(L(value)/L(best)) and its slope. Both are infinite where L is 0."""
        try:
            fit = self.at(value)
        except ZeroLikelihoodError:
            return math.inf, math.inf
        rise, slope = fit.delta_nll - self.best.delta_nll, float(fit.gradient[self.index])
        return max(0.0, 2 * self.scale * rise), 2 * self.scale * slope

    @cached_property
    def scale(self) -> float:
        """The factor on −2Δln L that makes it χ². It is 1 unless the events have weights."""
        fitter, values = self._problem.fitter, self.best.values
        return fitter.profile_scale(self.data, self.bounds, values, self.index)

    def excess_over(self, root_t: float) -> Curve:
        """Return the curve √t − `root_t`. It is nearly straight, which suits Newton's method."""

        def excess(value: float) -> tuple[float, float]:
            t, slope = self.t(value)
            return math.sqrt(t) - root_t, slope / (2 * math.sqrt(t)) if t else 0.0

        return excess

    def bound(self, side: int) -> float:
        return float((self.bounds.upper if side > 0 else self.bounds.lower)[self.index])

    @property
    def span(self) -> Piece:
        """The lower and the upper bound."""
        return self.bound(-1), self.bound(+1)

    def width(self, at: Floats | None = None) -> float:
        """Return the uncertainty with all else held, which errs low, and needs no fit.

        That is at the best fit, or `at` other values of the parameters.
        """
        problem, values = self._problem, self.best.values if at is None else at
        if self.is_formula:
            return problem.profiled.widths[self.index] / PROFILE_PENALTY_WIDTH
        widths = conditional_widths(problem.fitter, self.data, self.bounds, values, [self.index])
        return float(widths[self.index])

    def crossing(self, root_t: float, side: int, guess: float) -> float:
        """Return how far from the estimate √t first reaches `root_t`, going up (+1) or down (−1).

        That is infinite if a bound comes first.
        """
        return distance_to_root(self.excess_over(root_t), self.estimate, self.bound(side), guess)


def asimov_profile(problem: Problem, bounds: Bounds, index: int, values: Floats) -> Profile:
    """Return a profile on the data expected at `values`, which are their best fit already."""
    data = problem.with_given_counts(problem.expected(values))
    best = Minimum(values, 0.0, np.zeros(len(values)), data.counts)
    # An envelope's penalties may favour another choice, and a sideband another value.
    if problem.model.likelihood.envelopes or problem.off_centre.any():
        best = problem.minimize(data, bounds, values, None)
        best = best._replace(rates=np.where(np.isnan(data.counts), np.nan, best.rates))
    return Profile(problem, data, bounds, index, best, searched=False)
