"""Profiles of quantities that formulas give.

To profile a formula φ, its place in the parameter vector becomes a free parameter z, which the
yields read instead. The penalty ((φ − z)/ε)²/2, with a narrow width ε, ties the two together.
"""

import math
from contextlib import suppress

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import FitError, HistlikeError
from histlike.engine.evaluator import Dataset
from histlike.engine.tolerances import PROFILE_PENALTY_WIDTH
from histlike.infer.derived import conditional_widths, secants
from histlike.minimize.bounds import Bounds
from histlike.minimize.fitter import Fitter, Optimizer
from histlike.minimize.minimum import Minimum
from histlike.minimize.restarts import Effort
from histlike.model.model import Model, recompiled
from histlike.workspace.formula import inputs_of

_FAR = 1e4  # times a formula's size: as far as it is followed, and then taken as infinite
_SINGULAR = 1e3  # A slope that overstates an input's effect so much is that of a root at 0.
_TIGHTER, _MAX_TIGHTENINGS = 30.0, 2


class ProfiledFormulas:
    """The profiled formulas of one problem, and the fitter of the model with their penalties."""

    def __init__(self, model: Model, optimizer: Optimizer) -> None:
        self.widths: dict[int, float] = {}  # ε, by position
        self.fitter = Fitter(model, optimizer, threads=True)
        self._levels: dict[int, Fitter] = {}

    def add(self, index: int, data: Dataset, bounds: Bounds, best: Floats) -> Bounds:
        """Profile a formula, given the best fit. Return bounds that leave its parameter free."""
        model = self.fitter.model
        parameters = model.parameters
        names = inputs_of(parameters.formulas, [model.labels[index]]) - parameters.formulas.keys()
        inputs = np.flatnonzero(parameters.mask(names) & bounds.free)
        widths = self.fitter.scales(data, best).conditional_sigma
        probed = conditional_widths(self.fitter, data, bounds, best, inputs.tolist())
        widths = np.where(probed > _SINGULAR * widths, probed, widths)
        steps = [secants(parameters, bounds, best, inputs, size * widths) for size in (0.5, 1)]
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
        self.widths[index] = PROFILE_PENALTY_WIDTH * float(width)
        self._levels.clear()
        self.fitter = self._at(0)
        far = _FAR * (abs(best[index]) + width)
        return bounds.with_limits(index, -far, far)

    def _at(self, level: int) -> Fitter:
        """Return the fitter whose penalties are so many steps narrower than the usual ones."""
        if level not in self._levels:
            model, scale = self.fitter.model, _TIGHTER**-level
            tied = recompiled(
                model,
                penalty_widths={model.labels[j]: scale * each for j, each in self.widths.items()},
            )
            self._levels[level] = Fitter(tied, self.fitter.optimizer)
        return self._levels[level]

    def fit(self, data: Dataset, bounds: Bounds, start: Floats, effort: Effort | None) -> Minimum:
        """Fit, and then again with narrower penalties if they give way where that ends."""
        try:
            fit = self.fitter.fit(data, bounds, start, effort)
        except FitError:
            if not self.widths:
                raise
            for level in (-2, -1):  # A wide valley is easy to follow, and leads to the narrow one.
                start = self._at(level).fit(data, bounds, start, "quick").values
            fit = self.fitter.fit(data, bounds, start, effort)
        for level in range(1, _MAX_TIGHTENINGS + 1):
            if not (
                loose := self.violated(fit, 5 * PROFILE_PENALTY_WIDTH / _TIGHTER ** (level - 1))
            ):
                break
            tighter = fit
            with suppress(FitError):
                tighter = self._at(level).fit(data, bounds, fit.values, effort)
            if all(self._gap(tighter, j) > 0.9 * self._gap(fit, j) for j in loose):
                break  # It is the formula's range that ends there.
            fit = tighter
        return fit

    def value(self, fit: Minimum, index: int) -> float:
        """Return a parameter's value in a fit. That of a profiled formula is the formula's own."""
        parameters = self.fitter.model.parameters
        return float(
            (parameters.with_derived(fit.values) if index in self.widths else fit.values)[index]
        )

    def _gap(self, fit: Minimum, index: int) -> float:
        return abs(self.value(fit, index) - float(fit.values[index]))

    def violated(self, fit: Minimum, beyond: float = 0.05) -> list[int]:
        """Return the formulas that differ from their parameters by more than `beyond` widths.

        By default these are the ones that are held at a value which they cannot reach.
        """
        return [j for j, width in self.widths.items() if not self._gap(fit, j) < beyond * width]

    def require_reachable(self, fit: Minimum) -> None:
        for j in self.violated(fit, 1.0):
            raise HistlikeError(
                f"The formula for {self.fitter.model.labels[j]!r} cannot be {fit.values[j]:g}, "
                f"which this test needs; it stops at {self.value(fit, j):.4g}. Widen the bounds "
                "of its parameters, or ask for an interval."
            )
