"""The likelihood minimised over everything but one parameter."""

import math
from collections.abc import Callable

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import FitError, ZeroLikelihoodError
from histlike.engine.evaluator import Dataset
from histlike.engine.tolerances import DEEPER
from histlike.infer.problem import Problem
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Minimum

# Newton's error is about the square of its last step, so this gives roots to about 1e-6.
_LAST_STEP = 1e-3
_MAX_STEPS = 500


class Profile:
    """The conditional fits of one dataset. Each starts from the nearest one already made."""

    def __init__(
        self, problem: Problem, data: Dataset, bounds: Bounds, index: int, best: Minimum
    ) -> None:
        self.best = best
        self.index = index
        self.data = data
        self.bounds = bounds
        self._problem = problem
        self._fits = {self.estimate: best}

    @property
    def estimate(self) -> float:
        """The parameter's best-fit value."""
        return float(self.best.values[self.index])

    @property
    def is_formula(self) -> bool:
        """Whether the parameter is tied to a formula. Its bounds then stand for infinity."""
        return self.index in self._problem.profiled.widths

    def add(self, fit: Minimum) -> None:
        """Take in a conditional fit. If it is below the best fit, that was not the deepest."""
        value = float(fit.values[self.index])
        self._fits[value] = fit
        within = self.bounds.lower[self.index] <= value <= self.bounds.upper[self.index]
        if within and fit.delta_nll < self.best.delta_nll - DEEPER:
            found = self._problem.fit(self.data, self.bounds, fit.values)
            if self._problem.fitter.is_better(self.data, self.bounds, found, self.best):
                self._fits[float(found.values[self.index])] = self.best = found

    def add_near(self, values: Floats) -> None:
        """Fit from another minimum's values, which the nearest fit so far may not lead to."""
        value = float(values[self.index])
        fit = self._problem.fit(self.data, self.bounds.fix(self.index, value), values)
        if value not in self._fits or fit.delta_nll < self._fits[value].delta_nll:
            self.add(fit)

    def fix(self, held: Mask) -> "Profile":
        """Return the profile with these other parameters held at the best fit."""
        others = held & (np.arange(len(held)) != self.index)
        bounds = self.bounds.fix_all(others, self.best.values)
        return Profile(self._problem, self.data, bounds, self.index, self.best._replace(others=()))

    def nearest_fitted(self, value: float) -> float:
        return min(self._fits, key=lambda fitted: abs(fitted - value))

    def at(self, value: float) -> Minimum:
        """Return the fit with the parameter held at `value`, within its bounds or not."""
        if value not in self._fits:
            nearest = self._fits[self.nearest_fitted(value)]
            bounds = self.bounds.fix(self.index, value)
            self.add(self._problem.fit(self.data, bounds, nearest.values))
        return self._fits[value]

    def t(self, value: float) -> tuple[float, float]:
        """Return t = −2 ln(L(value)/L(best)) and its slope. Both are infinite where L is 0."""
        try:
            fit = self.at(value)
        except ZeroLikelihoodError:
            return math.inf, math.inf
        return max(0.0, 2 * (fit.delta_nll - self.best.delta_nll)), 2 * float(
            fit.gradient[self.index]
        )

    def bound(self, side: int) -> float:
        return float((self.bounds.upper if side > 0 else self.bounds.lower)[self.index])

    def width(self) -> float:
        """Return the uncertainty with all else held, which errs low, and needs no fit."""
        scales = self._problem.fitter.scales(self.data, self.best.values)
        return float(scales.conditional_sigma[self.index])

    def crossing(self, root_t: float, side: int, guess: float) -> float:
        """Return how far from the estimate √t first reaches `root_t`, going up (+1) or down (−1).

        That is infinite if a bound comes first.
        """
        return self.distance_to(root_t, self.estimate, self.bound(side), guess)

    def distance_to(self, root_t: float, inside: float, end: float, guess: float) -> float:
        """Do as `crossing`, on the way from any value at which √t is lower, to `end`."""
        side, room = math.copysign(1, end - inside), abs(end - inside)

        def excess(distance: float) -> tuple[float, float]:
            t, slope = self.t(end if distance == room else inside + side * distance)
            # √t is nearly a straight line, which suits Newton's method.
            return math.sqrt(t) - root_t, side * slope / (2 * math.sqrt(t)) if t else 0.0

        return newton_root(excess, guess, room) if room else math.inf


def asimov_profile(problem: Problem, bounds: Bounds, index: int, values: Floats) -> Profile:
    """Return a profile on the data expected at `values`, which are their best fit already."""
    data = problem.expected(values)
    best = Minimum(values, 0.0, np.zeros(len(values)), data.counts)
    return Profile(problem, data, bounds, index, best)


def newton_root(
    function: Callable[[float], tuple[float, float]], guess: float, end: float = math.inf
) -> float:
    """Return where a function that is negative at 0 first reaches 0, or infinity if not by `end`.

    `function` returns a value and a slope. Newton's steps are kept within the bracket so far.

    >>> round(newton_root(lambda x: (x * x - 2, 2 * x), guess=100), 5)
    1.41421
    >>> newton_root(lambda x: (-1 / (1 + x), 1 / (1 + x) ** 2), guess=1)
    inf
    """
    end = min(end, 1e9 * guess)
    below, above, x = 0.0, math.inf, min(guess, end)
    last_step = last_value = math.inf
    for _ in range(_MAX_STEPS):
        value, slope = function(x)
        if value < 0 and x == end:
            return math.inf
        below, above = (x, above) if value < 0 else (below, x)
        step = -value / slope if 0 < slope < math.inf and math.isfinite(value) else math.nan
        if abs(step) < _LAST_STEP * x and abs(value) < 10 * _LAST_STEP:
            return min(x + step, end)
        if above - below < 1e-5 * x or above < 1e-30 * guess:
            return x
        if above == math.inf:
            least = x if abs(value) > 0.7 * abs(last_value) else 0  # on a plateau, slopes are noise
            step = min(max(step, least), 20 * x) if step > 0 else 20 * x
        elif not below < x + step < above or abs(step) > 0.7 * last_step:
            step = (math.sqrt(below * above) if below else above / 4) - x
        x, last_step, last_value = min(x + step, end), abs(step), value
    raise FitError(
        f"The search for a crossing did not settle, from a first guess of {guess:.3g}. "
        "Check the confidence level, and look for yields or bounds of an extreme size."
    )
