"""From a start to the nearest minimum, whatever is in the way."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.cached import cached_property
from histlike._util.errors import FitError, listing
from histlike.engine import outcomes
from histlike.engine.evaluator import Dataset
from histlike.engine.propagation import rate_slopes
from histlike.engine.solver import LocalFit, Solver, known_point
from histlike.engine.tolerances import LEVEL_SLOPE
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Minimizer, Minimum
from histlike.minimize.minuit import MAX_RESCUED_PARAMETERS, migrad
from histlike.minimize.start import feasible_start
from histlike.model.corners import has_corners, with_rounded_corners
from histlike.model.likelihood import Likelihood

Optimizer = Literal["auto", "newton", "minuit"]

_MAX_ATTEMPTS, _MAX_KINK_CROSSINGS = 50, 100
_BESIDE_KINK = 1e-200  # tells the kernels on which side of α = 0 to take the slope
_BESIDE_CORNER = 1e-13  # the same for a kink elsewhere, as a share of its position
_DOWNHILL, _PROGRESS = 1e-5, 1e-10  # the least slope and the least gain that count
_NEAR_KINK = 1e-3  # in events
_CORNER_WIDTHS = tuple(0.03**n for n in range(1, 9))
_AS_IF_SHARP = 1e-7  # the change of ΔNLL by the rounding of corners that counts as none
_RUN_OFF = 1e6  # times its nominal value, from which a parameter of a failed fit has run off
_SADDLE_STEPS = np.outer([1, -1], 0.3 ** np.arange(8)).ravel()  # in natural ranges


class LocalMinimizer:
    """Finds and certifies local minima of one model, with the buffers of a solver."""

    def __init__(
        self, likelihood: Likelihood, solver: Solver, optimizer: Optimizer, threads: bool
    ) -> None:
        self._likelihood, self._solver, self._optimizer = likelihood, solver, optimizer
        self._threads, self._is_piecewise = threads, bool(len(likelihood.kinks[0]))
        # Whether the compiled loop is all that an untroubled fit needs.
        self.is_plain = optimizer != "minuit" and not self._is_piecewise
        self._nominal = known_point(likelihood.nominal)
        # A refit may start exactly on the ridge of a formula, as k = 0 is for k².
        self._has_no_ridges = not (likelihood.formula_inputs or likelihood.has_shapes)
        self._rounded: dict[float, LocalMinimizer] = {}  # by the width of the corners

    @cached_property
    def with_clipped_samples(self) -> "LocalMinimizer":
        """The minimiser of the model in which no nominally positive sample can be negative."""
        clipped = self._likelihood.with_clipped_samples
        return LocalMinimizer(clipped, Solver(clipped.compiled), "newton", self._threads)

    def minimize(
        self,
        data: Dataset,
        bounds: Bounds,
        start: Floats,
        known: Floats | None = None,
        is_refit: bool = False,
    ) -> Minimum:
        """Return a certified minimum, or raise `FitError`. A `known_point` may end it early.

        A refit starts near a certified minimum, so steps that contract can certify it.
        """
        if self._is_piecewise:
            return self._across_kinks(data, bounds, start)
        known = self._nominal if known is None else known
        return self._smooth(data, bounds, start, known, is_refit and self._has_no_ridges)

    def _smooth(
        self, data: Dataset, bounds: Bounds, theta: Floats, known: Floats, skip_hessian: bool
    ) -> Minimum:
        if self._optimizer == "minuit":
            return self._by_minuit(data, bounds, theta)
        minimizer: Minimizer = "newton"
        for _ in range(_MAX_ATTEMPTS):
            fit = self._solver.fit(data, *bounds, theta, known, self._threads, skip_hessian)
            theta, outcome = fit.values, fit.summary.outcome
            if outcome == outcomes.CERTIFIED and fit.summary.on_plateau:
                return _minimum(self._at_edge_of_plateau(data, bounds, fit), minimizer)
            if outcome in (outcomes.CERTIFIED, outcomes.NOT_DEEPER, outcomes.RETURNED):
                return _minimum(fit, minimizer)
            if outcome == outcomes.INFEASIBLE:
                theta = feasible_start(self._likelihood, data, bounds, theta)
            elif outcome == outcomes.SADDLE:
                if (theta := self._off_saddle(data, bounds, fit)) is fit.values:
                    return _minimum(fit, minimizer)
            elif minimizer == "newton" and (found := self._on_corner(data, bounds, theta)):
                return found
            elif minimizer == "newton" and len(theta) <= MAX_RESCUED_PARAMETERS:
                end, _ = migrad(self._solver, self._likelihood.labels, data, bounds, theta)
                theta = end if self._solver.value(data, end) <= fit.summary.delta_nll else theta
                minimizer = "newton+migrad"
            else:
                break
        raise self._failure(
            data, bounds, theta, "The fit reached no minimum that could be certified"
        )

    def _on_corner(self, data: Dataset, bounds: Bounds, theta: Floats) -> Minimum | None:
        """Follow a minimum as the rounded corners of formulas sharpen, until they are as good."""
        with suppress(FitError):
            for width in _CORNER_WIDTHS if has_corners(self._likelihood.parameters) else ():
                found = self._with_rounded_corners(width).minimize(data, bounds, theta)
                theta, sharp = found.values, self._solver.value(data, found.values)
                if abs(sharp - found.delta_nll) < _AS_IF_SHARP:
                    return found._replace(delta_nll=sharp)
        return None

    def _with_rounded_corners(self, width: float) -> "LocalMinimizer":
        if width not in self._rounded:
            parameters = with_rounded_corners(self._likelihood.parameters, width)
            rounded = replace(self._likelihood, parameters=parameters).recompiled()
            solver = Solver(rounded.compiled)
            self._rounded[width] = LocalMinimizer(rounded, solver, "newton", self._threads)
        return self._rounded[width]

    def _by_minuit(self, data: Dataset, bounds: Bounds, start: Floats) -> Minimum:
        theta = bounds.clip(start)
        if not math.isfinite(self._solver.value(data, theta)):
            theta = feasible_start(self._likelihood, data, bounds, theta)
        theta, valid = migrad(self._solver, self._likelihood.labels, data, bounds, theta)
        if valid:
            return _minimum(self._solver.describe(data, *bounds, theta), "minuit")
        at_zero = np.abs(self._solver.rates(theta)) < _NEAR_KINK
        at_zero &= self._solver.rates(self._likelihood.nominal) > _NEAR_KINK
        if (at_zero & self._likelihood.empty(data)).any():
            raise FitError(
                "MIGRAD found no valid minimum. It needs a smooth likelihood, and ended on a kink, "
                "where the rate of an empty bin is clipped at 0. Use the default optimizer."
            )
        opening = "MIGRAD found no valid minimum, though the default optimizer may"
        raise self._failure(data, bounds, theta, opening)

    def _at_edge_of_plateau(self, data: Dataset, bounds: Bounds, fit: LocalFit) -> LocalFit:
        """Move each factor that acts on clipped rates alone to where the first of them is 0.

        The likelihood is level beyond. The edge is where any count above 0 would put the minimum.
        """
        theta, solver = fit.values, self._solver
        factors = bounds.free & ~self._likelihood.parameters.constrained
        level = factors & (np.abs(fit.gradient) < LEVEL_SLOPE)
        for j in np.flatnonzero(level).tolist():
            slopes, rates = rate_slopes(solver, theta), solver.rates(theta)
            own = (slopes.parameter == j) & ((rates < 0) & self._likelihood.empty(data))[slopes.bin]
            if own.any():
                moved = theta.copy()
                moved[j] += min(-rates[slopes.bin[own]] / slopes.slope[own], key=abs)
                moved = bounds.clip(moved)
                if solver.value(data, moved) < fit.summary.delta_nll + _PROGRESS:
                    theta = moved
        return solver.describe(data, *bounds, theta)._replace(summary=fit.summary)

    def _off_saddle(self, data: Dataset, bounds: Bounds, saddle: LocalFit) -> Floats:
        """Return a lower point along the most negative curvature, or else the saddle's own."""
        direction = self._solver.most_negative_curvature()
        trials = bounds.clip(saddle.values + np.outer(_SADDLE_STEPS, direction))
        lowest, best = min((self._solver.value(data, x), i) for i, x in enumerate(trials))
        point: Floats = (
            trials[best] if lowest < saddle.summary.delta_nll - _PROGRESS else saddle.values
        )
        return point

    def _across_kinks(self, data: Dataset, bounds: Bounds, start: Floats) -> Minimum:
        """Treat each kink as a bound, and cross it if that leads downhill.

        Codes 0 and 1 have a kink at 0, and a formula has one at each of its `corners`.
        """
        every, places = self._likelihood.kinks
        met = bounds.free[every] & (bounds.lower[every] <= places) & (places <= bounds.upper[every])
        j, at = every[met], places[met]
        inside = (bounds.lower[j] < at) & (at < bounds.upper[j])
        gap = np.maximum(_BESIDE_KINK, _BESIDE_CORNER * np.abs(at))
        theta, before = bounds.clip(start), math.inf
        for _ in range(_MAX_KINK_CROSSINGS):
            side = Bounds(*map(np.copy, bounds))
            sign = np.where((theta[j] >= at) & (at < bounds.upper[j]), 1, -1)
            np.maximum.at(side.lower, j[sign > 0], (at + gap)[sign > 0])
            np.minimum.at(side.upper, j[sign < 0], (at - gap)[sign < 0])
            found = self._smooth(data, side, side.clip(theta), self._nominal, False)
            theta, beyond = found.values.copy(), found.values.copy()
            on_kink = theta[j] == at + sign * gap
            beyond[j[on_kink & inside]] = (at - sign * gap)[on_kink & inside]
            crossing = (
                on_kink & inside & (self._solver.gradient(data, beyond)[j] * sign > _DOWNHILL)
            )
            if not crossing.any() or found.delta_nll > before - _PROGRESS:
                theta[j[on_kink]] = at[on_kink]
                return found._replace(values=theta)
            theta[j[crossing]], before = beyond[j[crossing]], found.delta_nll
        raise self._failure(data, bounds, theta, "The fit did not settle on one side of each kink")

    @np.errstate(all="ignore")  # A fit may fail because its numbers overflow.
    def _failure(self, data: Dataset, bounds: Bounds, theta: Floats, opening: str) -> FitError:
        solver, likelihood = self._solver, self._likelihood
        far = bounds.free & (np.abs(theta) > _RUN_OFF * (1 + np.abs(likelihood.nominal)))
        if far.any():
            return FitError(
                f"{opening}. It ran off to huge values of "
                f"{listing(likelihood.parameters.labelled(far))}, so the data hardly measure "
                "these, or cannot tell them apart. Fix some of them, or add a region that does."
            )
        force = np.abs(solver.gradient(data, theta)) * solver.scales(data, theta).conditional_sigma
        force[~bounds.free | bounds.on_bound(theta)] = 0
        parameters = [likelihood.labels[p] for p in np.argsort(-force)[:3] if force[p] != 0]
        rates = solver.rates(theta)
        variances = np.where(
            likelihood.gaussian, likelihood.sigmas**2, np.maximum(np.abs(rates), 1e-300)
        )
        worst = np.argsort(-((rates - data.counts) ** 2) / variances)[:3]
        bins = listing(likelihood.bin_labels[b] for b in worst)
        return FitError(
            f"{opening}. The likelihood still slopes most in {listing(parameters)}, and fits "
            f"worst in {bins}. Look there for a variation "
            "that is far too large, or bound or fix those parameters."
        )


def _minimum(fit: LocalFit, minimizer: Minimizer) -> Minimum:
    values, gradient, rates, summary = fit
    return Minimum(values, summary.delta_nll, gradient, rates, minimizer, summary)
