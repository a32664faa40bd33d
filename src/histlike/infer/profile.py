"""The likelihood minimised over everything but one parameter."""

import math

from histlike.errors import ZeroLikelihoodError
from histlike.infer.problem import Problem
from histlike.infer.roots import rising_root
from histlike.minimize.box import Box
from histlike.minimize.local import DEEPER
from histlike.minimize.minimum import Minimum
from histlike.model.terms import Dataset


class Profile:
    """The conditional fits of one dataset. Each starts from the nearest one already made."""

    def __init__(
        self, problem: Problem, data: Dataset, box: Box, index: int, best: Minimum
    ) -> None:
        self.best = best
        self.index = index
        self.data = data
        self._problem, self._box = problem, box
        self._fits = {self.estimate: best}

    @property
    def estimate(self) -> float:
        """The parameter's best-fit value."""
        return float(self.best.values[self.index])

    def add(self, fit: Minimum) -> None:
        """Take in a conditional fit. If it is below the best fit, that was not the deepest."""
        value = float(fit.values[self.index])
        self._fits[value] = fit
        within = self._box.lower[self.index] <= value <= self._box.upper[self.index]
        if within and fit.f < self.best.f - DEEPER:
            self.best = self._problem.minimize(self.data, self._box, fit.values)
            self._fits[self.estimate] = self.best

    def nearest_fitted(self, value: float) -> float:
        return min(self._fits, key=lambda fitted: abs(fitted - value))

    def at(self, value: float) -> Minimum:
        """Return the fit with the parameter held at `value`, within its bounds or not."""
        if value not in self._fits:
            nearest = self._fits[self.nearest_fitted(value)]
            box = self._box.holding(self.index, value)
            self.add(self._problem.minimize(self.data, box, nearest.values))
        return self._fits[value]

    def t(self, value: float) -> tuple[float, float]:
        """Return t = −2 ln(L(value)/L(best)) and its slope. Both are infinite where L is 0."""
        try:
            fit = self.at(value)
        except ZeroLikelihoodError:
            return math.inf, math.inf
        return max(0.0, 2 * (fit.f - self.best.f)), 2 * float(fit.gradient[self.index])

    def crossing(self, root_t: float, side: int, guess: float) -> float:
        """Return how far from the estimate √t first reaches `root_t`, going up (+1) or down (−1).

        That is infinite if a bound comes first.
        """
        estimate = self.estimate
        bound = float((self._box.upper if side > 0 else self._box.lower)[self.index])
        room = abs(bound - estimate)

        def excess(distance: float) -> tuple[float, float]:
            t, slope = self.t(bound if distance == room else estimate + side * distance)
            # √t is nearly a straight line, which suits Newton's method.
            return math.sqrt(t) - root_t, side * slope / (2 * math.sqrt(t)) if t else 0.0

        return rising_root(excess, guess, room) if room else math.inf
