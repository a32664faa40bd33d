"""Formulas that are profiled: each is tied to a parameter of its own, as `model.chain` explains."""

import math
from contextlib import suppress

import numpy as np

from histlike.arrays import Floats
from histlike.errors import FitError, HistlikeError
from histlike.infer.derived import secants
from histlike.minimize.box import Box
from histlike.minimize.local import Optimizer
from histlike.minimize.minimum import Minimum
from histlike.minimize.search import Effort, Minimizer
from histlike.model.model import Model
from histlike.model.terms import TIE_SLACK, Dataset

_FAR = 1e4  # times a formula's size: as far as it is followed, and then taken as infinite
_TIGHTER, _MOST_TIGHTENINGS = 30.0, 2


class Ties:
    """The tied formulas of one problem, with the model and the minimiser that have them."""

    def __init__(self, model: Model, optimizer: Optimizer) -> None:
        self.slack: dict[int, float] = {}  # by position
        self.minimizer = Minimizer(model, optimizer)
        self._levels: dict[int, Minimizer] = {}

    def add(self, index: int, data: Dataset, box: Box, best: Floats) -> Box:
        """Tie a formula, given the best fit. Return the box in which its slot is free."""
        model, scales = self.minimizer.model, self.minimizer.local.scales(data, best)
        widths = 1 / np.sqrt(scales.metric + scales.information)
        steps = [secants(model.parameters, box, best, size * widths)[1] for size in (0.5, 1)]
        # A step may end on a pole, or on a bound or a mirror image, hence the median.
        by_input = np.concatenate(steps)[:, :, index].T
        width = max(
            (np.sort(x[x > 0])[(np.sum(x > 0) - 1) // 2] for x in by_input if x.any()), default=0
        )
        if not 0 < width < math.inf:
            raise HistlikeError(
                f"{model.labels[index]!r} cannot be tested or profiled: at the best fit its "
                "formula is undefined, or changes with no free parameter. Free one of them, or "
                "measure another quantity, such as its inverse."
            )
        self.slack[index] = TIE_SLACK * float(width)
        self._levels.clear()
        self.minimizer = self._at(0)
        far = _FAR * (abs(best[index]) + width)
        return box.bounding(index, -far, far)

    def _at(self, level: int) -> Minimizer:
        """Return the minimiser whose ties are so many steps tighter than the usual ones."""
        if level not in self._levels:
            model, scale = self.minimizer.model, _TIGHTER**-level
            tied = model.tied({model.labels[j]: scale * each for j, each in self.slack.items()})
            self._levels[level] = Minimizer(tied, self.minimizer.local.optimizer)
        return self._levels[level]

    def minimize(self, data: Dataset, box: Box, start: Floats, effort: Effort) -> Minimum:
        """Fit, and then again with tighter ties if they are too slack where that ends."""
        try:
            fit = self.minimizer.minimize(data, box, start, effort)
        except FitError:
            if not self.slack:
                raise
            for level in (-2, -1):  # A wide valley is easy to follow, and leads to the narrow one.
                start = self._at(level).minimize(data, box, start, "quick").values
            fit = self.minimizer.minimize(data, box, start, effort)
        for level in range(1, _MOST_TIGHTENINGS + 1):
            if not (loose := self.strained(fit, 5 * TIE_SLACK / _TIGHTER ** (level - 1))):
                break
            tighter = fit
            with suppress(FitError):
                tighter = self._at(level).minimize(data, box, fit.values, effort)
            if all(self._gap(tighter, j) > 0.9 * self._gap(fit, j) for j in loose):
                break  # It is the formula's range that ends there.
            fit = tighter
        return fit

    def value(self, fit: Minimum, index: int) -> float:
        """Return a parameter's value in a fit. That of a tied formula is the formula's own."""
        parameters = self.minimizer.model.parameters
        return float(
            (parameters.completed(fit.values) if index in self.slack else fit.values)[index]
        )

    def _gap(self, fit: Minimum, index: int) -> float:
        return abs(self.value(fit, index) - float(fit.values[index]))

    def strained(self, fit: Minimum, beyond: float = 0.05) -> list[int]:
        """Return the ties that give way: by default, those held where their formulas cannot go."""
        return [j for j, slack in self.slack.items() if not self._gap(fit, j) < beyond * slack]

    def require_reachable(self, fit: Minimum) -> None:
        for j in self.strained(fit, 1.0):
            raise HistlikeError(
                f"The formula for {self.minimizer.model.labels[j]!r} cannot be {fit.values[j]:g}, "
                f"which this test needs; it stops at {self.value(fit, j):.4g}. Widen the bounds "
                "of its parameters, or ask for an interval."
            )
