"""The one interface through which inference fits a model."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import FitError, ZeroLikelihoodError
from histlike.engine import entry, newton
from histlike.engine.covariance import Covariance, Curvature, invert_damped
from histlike.engine.evaluator import Dataset, Scales
from histlike.engine.jacobian import NO_INFORMATION
from histlike.engine.shapes import fitted
from histlike.engine.solver import Solver, Summary
from histlike.engine.tolerances import DEEPER, MIN_DAMPING
from histlike.minimize import minuit
from histlike.minimize.bounds import Bounds
from histlike.minimize.choices import deepest_choice, with_choices_held
from histlike.minimize.local import LocalMinimizer
from histlike.minimize.local import Optimizer as Optimizer
from histlike.minimize.minimum import LocalMinimum, Minimum
from histlike.minimize.peaks import has_peaks
from histlike.minimize.restarts import Effort, has_solutions, has_starts, scattered
from histlike.minimize.search import Search
from histlike.minimize.solutions import solution_starts
from histlike.minimize.unbinned import fit_events
from histlike.model.model import Model

# The coefficients of a smooth function may be near 0 and yet correlated to within 1e-7, as those of
# a dijet spectrum are. So they count as flat only over this many times their natural range.
_SHAPE_RANGE = 100.0
_MAX_RETRIES = 2


class Fits(NamedTuple):
    """Many minima, a row each."""

    values: Floats
    delta_nll: Floats  # infinite where the likelihood is 0, and NaN where the fit failed
    retried: int  # how many needed another start
    others: dict[int, tuple[LocalMinimum, ...]]  # by row, where a search met any


class Fitter:
    """Fits one model. It owns buffers, so it serves one thread.

    With `threads`, one fit of a large model may itself use every core.
    """

    def __init__(self, model: Model, optimizer: Optimizer = "auto", threads: bool = False) -> None:
        self.model, self.optimizer = model, optimizer
        self._likelihood = likelihood = model.likelihood
        self._solver = Solver(likelihood.compiled)
        self._local = LocalMinimizer(likelihood, self._solver, optimizer, threads)
        self._search = Search(likelihood, self._solver, self._local)
        self._has_densities = fitted.has_densities(self._solver)
        if self._has_densities and optimizer != "minuit":
            fitted.allow_expansions(self._solver)

    def fit(
        self, data: Dataset, bounds: Bounds, start: Floats, effort: Effort | None = "usual"
    ) -> Minimum:
        """Return the deepest minimum found, or with no `effort` the nearest. Raise `FitError`."""
        fit = partial(self._search_from, effort, data)
        if self._has_densities:
            fit = partial(
                fit_events, self._likelihood, self._solver, self._search_from, effort, data
            )
        if self._likelihood.envelopes:
            return deepest_choice(self._likelihood, fit, bounds, start)
        return fit(bounds, start)

    def _search_from(
        self, effort: Effort | None, data: Dataset, bounds: Bounds, start: Floats
    ) -> Minimum:
        if effort is None:
            return self._local.minimize(data, bounds, start)
        return self._search.deepest(data, bounds, start, effort)

    def is_better(self, data: Dataset, bounds: Bounds, new: Minimum, old: Minimum) -> bool:
        """Tell whether a minimum is to be used in place of another."""
        return self._search.is_better(data, bounds, new, old)

    def fit_many(self, data: Dataset, bounds: Bounds, starts: Floats, effort: Effort) -> Fits:
        """Make a fit from each row of `starts`. `data` and `bounds` may have rows too."""
        likelihood = self._likelihood
        if self._local.is_plain and not (self._has_densities or likelihood.envelopes):
            thetas, summaries = self._solver.fit_many(data, *bounds, starts)
            if has_solutions(self._likelihood):
                self._try_other_solutions(data, bounds, thetas, summaries)
            finished = self._need_no_search(summaries, effort)
            finished &= not has_peaks(likelihood, bounds)
            values = summaries.delta_nll.copy()
        else:
            thetas, values = bounds.clip(starts), np.zeros(len(starts))
            finished = np.zeros(len(starts), dtype=bool)
        retried, others = 0, {}
        for i in np.flatnonzero(~finished).tolist():
            thetas[i], values[i], others[i], retries = self._fit_with_retries(
                *_row(data, bounds, i), thetas[i], effort
            )
            retried += retries > 0
        return Fits(thetas, values, retried, {i: met for i, met in others.items() if met})

    def _try_other_solutions(
        self, data: Dataset, bounds: Bounds, thetas: Floats, fits: Summary
    ) -> None:
        """Replace each of many fits by any deeper one from the starts of a typical fit among them.

        The fits are alike, and so are their solutions. This keeps them all in compiled loops.
        """
        likelihood, solver, inputs = self._likelihood, self._solver, self._likelihood.formula_inputs
        typical = int(np.argsort(fits.delta_nll)[(np.isfinite(fits.delta_nll).sum() - 1) // 2])
        its_data, _ = _row(data, bounds, typical)
        lower, upper = np.atleast_2d(*bounds)
        widest, theta = Bounds(lower.min(axis=0), upper.max(axis=0)), thetas[typical].copy()
        for start in (theta, *solution_starts(likelihood, solver, its_data, widest, theta)):
            starts = thetas.copy()
            starts[:, inputs] = start[inputs]
            ends, found = solver.fit_many(data, *bounds, starts)
            deeper = found.delta_nll < fits.delta_nll - DEEPER
            # Whether a minimum with negative samples is to be used is for the search to decide.
            in_doubt = deeper & (found.change_if_clipped > fits.delta_nll - found.delta_nll)
            fits.outcome[in_doubt], deeper = newton.RUNNING, deeper & ~in_doubt
            thetas[deeper] = ends[deeper]
            for old, new in zip(fits, found, strict=True):
                old[deeper] = new[deeper]

    def _need_no_search(self, fits: Summary, effort: Effort) -> Mask:
        """Tell which fits the compiled loop has brought to their end."""
        finished: Mask = fits.outcome == newton.CERTIFIED
        finished &= (fits.on_plateau == 0) | (effort == "quick")  # Only a toy's ΔNLL counts.
        finished &= ~has_starts(self._likelihood, fits, effort)
        return finished

    def _fit_with_retries(
        self, data: Dataset, bounds: Bounds, start: Floats, effort: Effort
    ) -> tuple[Floats, float, tuple[LocalMinimum, ...], int]:
        """Return the values, ΔNLL and other minima of a fit, and how often it had to start anew."""
        for retries in range(_MAX_RETRIES + 1):
            try:
                found = self.fit(data, bounds, start, effort)
                return found.values, found.delta_nll, found.others, retries
            except ZeroLikelihoodError:
                return start, math.inf, (), retries
            except FitError:
                start = scattered(self._likelihood, data, self._likelihood.nominal, 6)[retries]
        return start, math.nan, (), _MAX_RETRIES

    def prepare_refits(self, data: Dataset, bounds: Bounds, values: Floats) -> None:
        """Factorise the Hessian at a minimum, so that steps of nearby fits cost one gradient."""
        bounds, data = self.held(bounds, values), fitted.compressed(data)
        self._solver.factorise_at(data, values, bounds.free & ~bounds.on_bound(values))

    def curvature(
        self, data: Dataset, bounds: Bounds, values: Floats, on_kink: bool = False
    ) -> Curvature:
        """Invert the exact Hessian, with the parameters that are on a bound held there."""
        bounds = self.held(bounds, values)
        varied = bounds.free & ~bounds.on_bound(values)
        found = self._solver.curvature(data, *bounds, values, varied, on_kink)
        if found.flat.any() and (in_shapes := self._likelihood.in_shapes & found.flat).any():
            found = self._solver.curvature_over(varied, in_shapes, _SHAPE_RANGE)
        if self._has_densities:
            found.near_kink[fitted.moving_dips(self._solver) & varied] = True
        return found

    def held(self, bounds: Bounds, values: Floats) -> Bounds:
        """Return the bounds near `values`, where the discrete choices have been made."""
        return with_choices_held(self._likelihood, bounds, values)

    def sandwich(self, data: Dataset, values: Floats, inverse: Covariance) -> Covariance:
        """Return the covariance of a fit: the inverse Hessian, unless events have weights."""
        if not fitted.is_weighted(data):
            return inverse
        return fitted.sandwich(self._solver, data, values, inverse)

    def event_variance(self, data: Dataset, values: Floats, direction: Floats) -> float:
        """Return the variance of the slope along a direction that the unbinned events give."""
        parts = fitted.score_covariances(self._solver, data, values) if data.events else ()
        return float(sum(direction[at] @ matrix @ direction[at] for at, matrix in parts))

    def profile_scale(self, data: Dataset, bounds: Bounds, values: Floats, index: int) -> float:
        """Return the factor that makes −2Δln L along one parameter χ² if events have weights.

        It is the ratio of the Hessian's variance to the sandwich's (Kent, Biometrika 69 (1982) 19).
        """
        if not fitted.is_weighted(data):
            return 1.0
        inner = bounds.fix_all(bounds.on_bound(values), values).with_limits(
            index, -math.inf, math.inf
        )
        damping = MIN_DAMPING * self.scales(data, values).natural_precision
        plain = self.stiffened_covariance(data, inner, values, damping)
        ratio = plain.variances()[index] / self.sandwich(data, values, plain).variances()[index]
        return float(ratio) if 0 < ratio < math.inf else 1.0

    def stiffened_covariance(
        self, data: Dataset, bounds: Bounds, values: Floats, extra: Floats
    ) -> Covariance:
        """Invert the Hessian plus a diagonal, which is raised until that is positive definite."""
        self._solver.compute(entry.HESSIAN, data, values)
        return invert_damped(self._solver, self.held(bounds, values).free, extra)[0]

    def hesse(self, data: Dataset, values: Floats, like: Covariance) -> Covariance | None:
        """Return the covariance that Minuit's HESSE finds for the same parameters, if any."""
        acts = self._solver.scales(data, values).information > NO_INFORMATION
        measured = acts | self._likelihood.parameters.constrained
        return minuit.hesse(self._solver, data, values, like.varied & measured)

    def minos(
        self, data: Dataset, bounds: Bounds, values: Floats, index: int, cl: float
    ) -> tuple[float | None, float | None]:
        """Return the ends of the interval that Minuit's MINOS finds, where it finds them."""
        bounds = self.held(bounds, values)
        return minuit.minos(self._solver, self._likelihood.labels, data, bounds, values, index, cl)

    def is_confirmed(self, data: Dataset, values: Floats, curvature: Curvature) -> bool:
        """Tell whether Minuit finds this minimum and curvature along a generic line."""
        sigmas, varied = np.sqrt(curvature.variances), curvature.covariance.varied & ~curvature.flat
        if not varied.any():
            return False
        weights = np.sin(np.arange(1.0, len(values) + 1) ** 2) / math.sqrt(varied.sum())
        weights[self._likelihood.poi_positions] = 1
        force = np.divide(weights, sigmas, out=np.zeros(len(values)), where=varied & (sigmas > 0))
        shift = curvature.covariance.times(force[:, None])[:, 0]
        step, nodes = shift / math.sqrt(abs(shift @ force) or 1), fitted.compressed(data)
        if nodes is not data and minuit.confirms(self._solver, nodes, values, step):
            return True
        return minuit.confirms(self._solver, data, values, step)

    def value(self, data: Dataset, values: Floats) -> float:
        """Return ΔNLL."""
        return self._solver.value(data, values) + self._likelihood.penalty(values)

    def gradient(self, data: Dataset, values: Floats) -> Floats:
        return self._solver.gradient(data, values)

    def scales(self, data: Dataset, values: Floats) -> Scales:
        return self._solver.scales(fitted.compressed(data), values)

    def expected(self, values: Floats) -> Dataset:
        """Return the Asimov dataset of these values."""
        return self._solver.expected(values)


def _row(data: Dataset, bounds: Bounds, i: int) -> tuple[Dataset, Bounds]:
    """Return the data and the bounds of one fit among many."""
    arrays = data.counts, data.auxdata, *bounds
    counts, auxdata, lower, upper = (x if x.ndim == 1 else x[i % len(x)] for x in arrays)
    events = data.events and (data.events[i % len(data.events)],)
    return Dataset(counts, auxdata, events), Bounds(lower, upper)
