"""From a start to the nearest minimum, whatever is in the way."""

import math
from functools import cached_property
from typing import Literal

import numpy as np

from histlike.arrays import Floats, Mask
from histlike.errors import FitError, listing
from histlike.minimize import newton
from histlike.minimize.box import Box
from histlike.minimize.linear import solve_hessian
from histlike.minimize.migrad import MOST_PARAMETERS, migrad
from histlike.minimize.minimum import Minimum
from histlike.minimize.newton import BELOW_WALL, WALLS, Goal
from histlike.minimize.scales import Scales, measure
from histlike.minimize.start import feasible_start
from histlike.model.evaluator import Evaluator
from histlike.model.jit import direct, packed
from histlike.model.model import Model
from histlike.model.terms import Dataset

Optimizer = Literal["auto", "newton", "minuit"]

DEEPER = 5e-5  # the least fall in f that makes a minimum another, better one
_BESIDE_KINK = 1e-200


class LocalMinimizer:
    """Finds and certifies local minima of one model. It owns buffers, so it serves one thread."""

    def __init__(self, model: Model, optimizer: Optimizer) -> None:
        self.model = model
        self.optimizer = optimizer
        self.walls: tuple[float, ...] = WALLS  # (0.0,) lets the rate of an empty bin go negative
        self.evaluator = Evaluator(model.terms)
        terms = model.terms
        self._has_kinks = not (terms.normsys.smooth_within and terms.histosys.smooth_within)
        self._scales = Scales(*np.empty((3, len(model.labels))))
        steps, self._matrices = newton.new_buffers(self.evaluator)
        rates, slopes = self.evaluator.rates, self.evaluator.slopes
        self.buffers = rates, slopes, self._scales, steps, self._matrices
        # Whether Newton's loop is all that an untroubled fit needs.
        self.is_plain = optimizer != "minuit" and not self._has_kinks

    def minimize(
        self, data: Dataset, box: Box, start: Floats, to_beat: Minimum | None = None
    ) -> Minimum:
        """Return a certified minimum, or a rough one no deeper than `to_beat`, or raise."""
        theta, box = packed(box.nearest(start)), Box(packed(box.lower), packed(box.upper))
        counts, auxdata = packed(data.counts), packed(data.auxdata)
        goal = (
            Goal(to_beat.f - DEEPER, packed(to_beat.values)) if to_beat else Goal(math.inf, theta)
        )
        descend = self._descend_across_kinks if self._has_kinks else self._descend
        for wall in self.walls:
            f = descend(Dataset(counts, auxdata, wall), box, theta, goal)
            rates = self.evaluator.rates.bin
            if rates.min() > BELOW_WALL or not np.any(rates[self.model.empty(data)] < BELOW_WALL):
                wall = 0.0 if wall == WALLS[0] else wall
                break
            if f > goal.ceiling:
                break
        if self.model.parameters.formulas:
            theta = self.evaluator.rates.values.copy()
        return Minimum(theta, f, self.evaluator.slopes.gradient.copy(), rates.copy(), wall)

    def scales(self, data: Dataset, theta: Floats) -> Scales:
        """Return the scales at θ, which hold until the next fit."""
        evaluator = self.evaluator
        evaluator.gradient(data, theta)
        point = packed(data.counts), packed(theta), evaluator.rates, evaluator.slopes
        direct(measure, evaluator.variant)(evaluator.terms, *point, self._scales)
        return self._scales

    def _descend(self, data: Dataset, box: Box, theta: Floats, goal: Goal) -> float:
        """Move θ to a minimum of a smooth likelihood, and return f there."""
        if self.optimizer == "minuit" and self._migrad(data, box, theta):
            self.evaluator.gradient(data, theta)
            return self.evaluator.value(data, theta)
        descend = direct(newton.descend, self.evaluator.variant)
        can_rescue = len(theta) <= MOST_PARAMETERS
        for _ in range(50):
            outcome, f = descend(self.model.terms, data, box, theta, goal, *self.buffers)
            if outcome in (newton.CERTIFIED, newton.ABOVE_CEILING):
                return f
            if outcome == newton.INFEASIBLE:
                theta[:] = feasible_start(self.model, data, box, theta)
            elif outcome == newton.SADDLE:
                if not self._leave_saddle(data, box, theta, f):
                    return self.evaluator.value(data, theta)
            elif can_rescue:
                self._migrad(data, box, theta)
                can_rescue = False
            else:
                break
        raise self._failure(data, box, theta)

    def _migrad(self, data: Dataset, box: Box, theta: Floats) -> bool:
        if not math.isfinite(self.evaluator.value(data, theta)):
            theta[:] = feasible_start(self.model, data, box, theta)
        scales = self.scales(data, theta)
        widths = 1 / np.sqrt(scales.metric + scales.information)
        end, valid = migrad(self.model, self.evaluator, data, box, theta, widths)
        if not self.evaluator.value(data, end) <= self.evaluator.value(data, theta) + 1e-7:
            return False
        theta[:] = end
        return valid

    def _leave_saddle(self, data: Dataset, box: Box, theta: Floats, f: float) -> bool:
        """Move θ along the most negative curvature, and return whether that lowers f."""
        metric = self._scales.metric
        direction = np.random.default_rng(0).normal(size=len(theta)) / np.sqrt(metric)
        for _ in range(60):  # inverse iteration, on the damped factor that Newton left
            direction *= metric
            solve_hessian(self._matrices.factor, self.model.terms.locals, direction)
            direction /= np.sqrt(direction**2 @ metric)
        direction[direction**2 * metric < 1e-30] = 0
        lengths = np.outer([1, -1], 0.3 ** np.arange(8)).ravel()
        trials = [box.nearest(theta + length * direction) for length in lengths]
        lowest, best = min((self.evaluator.value(data, x), i) for i, x in enumerate(trials))
        if lowest < f - 1e-10:
            theta[:] = trials[best]
        return lowest < f - 1e-10

    @cached_property
    def _kinked(self) -> Mask:
        """The systematics that codes 0 and 1 give a kink at α = 0."""
        normsys, histosys = self.model.terms.normsys, self.model.terms.histosys
        kinked = np.zeros(len(self.model.labels), dtype=bool)
        if not normsys.smooth_within:
            kinked[normsys.parameter[normsys.log_hi != -normsys.log_lo]] = True
        if not histosys.smooth_within:
            kinked[histosys.parameter[histosys.even != 0]] = True
        return kinked

    def _descend_across_kinks(self, data: Dataset, box: Box, theta: Floats, goal: Goal) -> float:
        """Treat each kink as a bound, and cross it whenever the other side leads downhill."""
        kinked = self._kinked & (box.lower < 0) & (box.upper > 0)
        theta[kinked & (theta == 0)] = _BESIDE_KINK
        f_before = math.inf
        for _ in range(100):
            side = Box(
                np.where(kinked & (theta > 0), _BESIDE_KINK, box.lower),
                np.where(kinked & (theta < 0), -_BESIDE_KINK, box.upper),
            )
            f = self._descend(data, side, theta, goal._replace(ceiling=math.inf))
            on_kink = kinked & (np.abs(theta) <= _BESIDE_KINK)
            slopes_beyond = self.evaluator.gradient(data, np.where(on_kink, -theta, theta))
            crossing = on_kink & (slopes_beyond * np.sign(theta) > 1e-5)
            if not crossing.any() or f > f_before - 1e-9:
                theta[on_kink] = 0
                return f
            theta[crossing], f_before = -theta[crossing], f
        raise self._failure(data, box, theta)

    @np.errstate(all="ignore")  # A fit may fail because its numbers overflow.
    def _failure(self, data: Dataset, box: Box, theta: Floats) -> FitError:
        scales, slopes = self.scales(data, theta), self.evaluator.slopes
        force = np.abs(slopes.gradient) / np.sqrt(scales.metric + scales.information)
        force[~box.free | box.on_bound(theta)] = 0
        parameters = [self.model.labels[p] for p in np.argsort(-force)[:3] if force[p] != 0]
        tension = np.abs(slopes.residual * (self.evaluator.rates.bin - data.counts))
        bins = [self.model.bin_labels[b] for b in np.argsort(-tension)[:3]]
        return FitError(
            f"The fit reached no minimum that could be certified. The likelihood still slopes "
            f"most in {listing(parameters)}, and fits worst in {listing(bins)}. Look there for "
            "a variation that is far too large, or bound or fix those parameters."
        )
