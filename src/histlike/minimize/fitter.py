"""The one interface through which inference fits a model."""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import FitError, ZeroLikelihoodError
from histlike.engine import entry
from histlike.engine.covariance import Covariance, Curvature, invert_damped
from histlike.engine.evaluator import Dataset, Scales
from histlike.engine.jacobian import NO_INFORMATION
from histlike.engine.shapes import fitted
from histlike.engine.solver import Solver
from histlike.engine.tolerances import MIN_DAMPING
from histlike.minimize import minuit
from histlike.minimize.batch import Batch, of_rows
from histlike.minimize.batch import Fits as Fits
from histlike.minimize.bounds import Bounds
from histlike.minimize.choices import deepest_choice, with_choices_held
from histlike.minimize.local import LocalMinimizer
from histlike.minimize.local import Optimizer as Optimizer
from histlike.minimize.minimum import Minimum
from histlike.minimize.peaks import has_peak_starts
from histlike.minimize.restarts import Effort, has_solutions, random_offsets, scattered
from histlike.minimize.search import Search
from histlike.minimize.solutions import solution_starts
from histlike.minimize.unbinned import fit_events
from histlike.model.model import Model

# The coefficients of a smooth function may be near 0 and yet correlated to within 1e-7, as those of
# a dijet spectrum are. So they count as flat only over this many times their natural range.
_SHAPE_RANGE = 100.0
# Minima are simple if each up to this ΔNLL above the best is elliptical at this √t, by this factor.
SIMPLE_UP_TO, _SIMPLE_ROOT_T, _SIMPLE_WITHIN = 12.0, 3.0, 3.0
_MAX_RETRIES = 2
_LEAST_EIGENVALUE = 1e-14  # of a correlation matrix, below which only rounding is left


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
        try:
            return self._fit_once(data, bounds, start, effort)
        except FitError as error:
            if effort is None or isinstance(error, ZeroLikelihoodError):
                raise
            likelihood = self._likelihood
            offsets = random_offsets(likelihood, _MAX_RETRIES)
            for other in scattered(likelihood, data.auxdata, likelihood.nominal, offsets):
                with suppress(FitError):
                    return self._fit_once(data, bounds, other, effort)._replace(retried=True)
            raise

    def _fit_once(
        self, data: Dataset, bounds: Bounds, start: Floats, effort: Effort | None
    ) -> Minimum:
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

    def fit_many(
        self, data: Dataset, bounds: Bounds, starts: Floats, effort: Effort | None
    ) -> Fits:
        """Make a fit from each row of `starts`. `data` and `bounds` may have rows too."""
        likelihood = self._likelihood
        if self._local.is_plain and not (self._has_densities or likelihood.envelopes):
            batch = Batch(likelihood, self._solver, data, bounds, starts)
            if effort and has_solutions(likelihood) and len(starts):
                batch.try_solutions(self._solution_starts(*batch.typical()))
            fits, unfinished = batch.searched(effort)
            unfinished |= has_peak_starts(likelihood, bounds)
        else:
            values, unfinished = np.zeros(len(starts)), np.ones(len(starts), dtype=bool)
            fits = Fits(bounds.clip(starts), values, np.empty(starts.shape), values + math.inf)
        retried = 0
        for i in np.flatnonzero(unfinished).tolist():
            fits.next_above[i] = math.inf
            try:
                found = self.fit(*of_rows(data, bounds, i), fits.values[i], effort)
            except ZeroLikelihoodError:
                fits.delta_nll[i] = math.inf
            except FitError:
                fits.delta_nll[i], retried = math.nan, retried + 1
            else:
                fits.values[i], fits.delta_nll[i] = found.values, found.delta_nll
                retried += found.retried
                if found.others:
                    _, fits.next_above[i], fits.next_values[i] = found.others[0]
        return fits._replace(retried=retried)

    def _solution_starts(self, data: Dataset, bounds: Bounds, theta: Floats) -> list[Floats]:
        """Return starts for the solutions of fits that are like this one."""
        starts = partial(solution_starts, self._likelihood, self._solver, data, bounds, theta)
        with suppress(FitError):
            best = self._search.deepest(data, bounds, theta, "thorough")
            if self.has_simple_minima(data, bounds, best):
                return [best.values, *(each.values for each in best.others), *starts("refit")]
        return [theta, *starts("usual")]

    def has_simple_minima(self, data: Dataset, bounds: Bounds, best: Minimum) -> bool:
        """Tell whether the solutions that a search has found would serve for fits nearby."""
        near = [each.values for each in best.others if each.delta_nll < SIMPLE_UP_TO]
        return not best.on_kink and all(
            self.is_elliptical(data, bounds, values, _SIMPLE_ROOT_T, _SIMPLE_WITHIN)
            for values in (best.values, *near)
        )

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

    def is_elliptical(
        self, data: Dataset, bounds: Bounds, values: Floats, root_t: float, within: float
    ) -> bool:
        """Tell whether t is `within` a factor of the Hessian's, out to `root_t` along all its axes.

        The region around a minimum then has no arm that could lead to another solution.
        """
        ambiguous = self._likelihood.compiled.formulas.ambiguous
        ambiguous = ambiguous[bounds.free[ambiguous]]
        if bounds.on_bound(values)[ambiguous].any():
            return False
        if (curvature := self.curvature(data, bounds, values)).flat.any():
            return False
        sigmas = np.sqrt(curvature.variances[ambiguous])
        columns = curvature.covariance.columns(ambiguous) / sigmas
        sizes, axes = np.linalg.eigh(columns[ambiguous] / sigmas[:, None])
        steps = root_t * (columns @ axes / np.sqrt(sizes.clip(_LEAST_EIGENVALUE))).T
        least, points = self.value(data, values), bounds.clip(values + np.vstack([steps, -steps]))
        rises = (2 * (self.value(data, point) - least) for point in points)
        return all(1 / within < rise / root_t**2 < within for rise in rises)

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
        damping = MIN_DAMPING * _weight(data) * self.scales(data, values).natural_precision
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


def _weight(data: Dataset) -> float:
    """Return the events' typical weight, or 1 if that is less. Small ones flatten all of −ln L."""
    sets = [each for row in data.events for each in row if each.is_weighted]
    return min([1.0, *(float(each.variances.sum()) / each.size for each in sets)])
