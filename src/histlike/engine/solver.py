"""Newton's method and the searches around it, as Python sees them."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike.engine import entry, solvers
from histlike.engine.covariance import Curvature, curvature
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.engine.newton import newton
from histlike.engine.outcomes import CEILING, CERTIFIED, KNOWN_DELTA_NLL
from histlike.engine.scans import FIRST_DIP, scan
from histlike.engine.structs import Index

# One fit uses threads if its blocks' Jacobians have this many entries. Python then runs its steps.
_THREADS_FROM = 3_000_000
_MAX_DIPS = 4  # on each side of a parameter
_INVERSE_ITERATIONS = 60


class Summary(NamedTuple):
    """How a fit ended, in the order of `entry`. For many fits, each has a row for each."""

    outcome: Any
    delta_nll: Any
    least_mirror_cost: Any  # see `wells`
    change_if_clipped: Any  # see `likelihood`
    on_kink: Any  # This and the next two are explained in `kinks`.
    on_plateau: Any
    at_barrier: Any
    mirror_costs: Any  # by parameter


class LocalFit(NamedTuple):
    """Where Newton's method ended."""

    values: Floats
    gradient: Floats
    rates: Floats
    summary: Summary


def known_point(values: Floats, delta_nll: Any = math.inf, ceiling: Any = math.inf) -> Floats:
    """Return what a fit is told of another point, or rows of that for many fits.

    A start at which the likelihood is 0 moves towards `values`. If those are a minimum with this
    `delta_nll`, the fit stops as it nears them. It also stops once it cannot end below `ceiling`.
    """
    known = np.empty((*values.shape[:-1], values.shape[-1] + 2))
    known[..., :-2], known[..., KNOWN_DELTA_NLL], known[..., CEILING] = values, delta_nll, ceiling
    return known


class Scans(NamedTuple):
    """What `scans.scan` found along some parameters. Distances are [down or up, parameter]."""

    dips: list[tuple[int, float]]  # a parameter and its value
    near: Floats
    far: Floats


class Solver(Evaluator):
    """An evaluator that can also minimise. `lower` and `upper` are bounds on every parameter."""

    def fit(
        self,
        data: Dataset,
        lower: Floats,
        upper: Floats,
        start: Floats,
        known: Floats,
        threads: bool = False,
        skip_hessian: bool = False,
    ) -> LocalFit:
        """Run `newton` from `start`, with `threads` if they are allowed and pay."""
        theta, summary = start.copy(), np.zeros(entry.N_SUMMARY + len(start))
        if threads and self._threads_pay:
            self._load(data, lower, upper, start)
            self.state.known[:] = known
            entry.summarise(self.state, newton(self.state, skip_hessian), theta, summary)
        else:
            rows = _rows(data.counts), _rows(data.auxdata), _rows(lower), _rows(upper), known[None]
            self.load_parts(data)
            entry.fit_rows(self.state, *rows, theta[None], summary[None], skip_hessian)
        return self._result(theta, summary)

    @cached_property
    def _threads_pay(self) -> bool:
        return sum(b.n_bins * b.n_columns for b in self.compiled.blocks[1:]) >= _THREADS_FROM

    def describe(self, data: Dataset, lower: Floats, upper: Floats, minimum: Floats) -> LocalFit:
        """Return what `fit` would for a minimum that something else has found."""
        theta, summary = minimum.copy(), np.zeros(entry.N_SUMMARY + len(minimum))
        self._load(data, lower, upper, minimum)
        entry.compute(self.state, entry.GRADIENT)
        entry.summarise(self.state, CERTIFIED, theta, summary)
        return self._result(theta, summary)

    def _load(self, data: Dataset, lower: Floats, upper: Floats, theta: Floats) -> None:
        state = self.state
        state.counts[: len(data.counts)], state.auxdata[:] = data.counts, data.auxdata
        self.load_parts(data)
        state.lower[:], state.upper[:], state.theta[:] = lower, upper, np.clip(theta, lower, upper)

    def _result(self, theta: Floats, summary: Floats) -> LocalFit:
        state, numbers = self.state, summary[: entry.N_SUMMARY].tolist()
        gradient, rates = state.gradient[: len(theta)], state.rates[: self.compiled.n_data]
        ended = Summary._make([*numbers, summary[entry.N_SUMMARY :]])
        return LocalFit(theta, gradient.copy(), rates.copy(), ended)

    def fit_many(
        self, data: Dataset, lower: Floats, upper: Floats, starts: Floats, known: Floats
    ) -> tuple[Floats, Summary]:
        """Fit from each row of `starts`. Return the values, and how the fits ended."""
        thetas = np.array(starts, order="C")
        summaries = np.zeros((len(starts), entry.N_SUMMARY + thetas.shape[1]))
        rows = _rows(data.counts), _rows(data.auxdata), _rows(lower), _rows(upper), _rows(known)
        self.load_parts(data)
        entry.fit_rows(self.state, *rows, thetas, summaries, True)
        columns = summaries[:, : entry.N_SUMMARY].T
        return thetas, Summary._make([*columns, summaries[:, entry.N_SUMMARY :]])

    def curvature(
        self,
        data: Dataset,
        lower: Floats,
        upper: Floats,
        theta: Floats,
        varied: Mask,
        on_kink: bool,
    ) -> Curvature:
        """Return the curvature at a minimum. Its factorisation also speeds up the next fits."""
        if on_kink:  # Only a fit knows the kinks' multipliers.
            self.fit(data, lower, upper, theta, known_point(theta))
        else:
            self.compute(entry.HESSIAN, data, theta)
        return curvature(self, varied)

    def curvature_over(self, varied: Mask, wider: Mask, factor: float) -> Curvature:
        """Return the last curvature again, with some natural ranges wider by a factor."""
        self.state.natural_precision[np.flatnonzero(wider)] /= factor**2
        return curvature(self, varied)

    def factorise_at(self, data: Dataset, theta: Floats, varied: Mask) -> None:
        """Prepare for fits near a minimum, if they can then take quasi-Newton steps."""
        if self.compiled.costly_hessian:
            self.compute(entry.HESSIAN, data, theta)
            self.state.diagonal[:] = np.where(varied, self.state.constraint_second, solvers.RIGID)
            entry.compute(self.state, entry.FACTOR)

    def most_negative_curvature(self) -> Floats:
        """Return that direction, one natural range long, after a fit that ended on a saddle."""
        step = self.state.step
        precision = self.state.natural_precision[: len(step)]
        direction = np.random.default_rng(0).normal(size=len(precision)) / np.sqrt(precision)
        for _ in range(_INVERSE_ITERATIONS):  # on the damped factorisation that the fit left
            step[:] = np.where(self.state.diagonal == solvers.RIGID, 0, direction * precision)
            entry.compute(self.state, entry.SOLVE)
            if not 0 < (length := math.sqrt(step**2 @ precision)) < math.inf:
                return np.zeros(len(step))
            direction = step / length
        return np.where(direction**2 * precision < 1e-30, 0, direction)

    def scans(self, data: Dataset, lower: Floats, upper: Floats, theta: Floats, at: Index) -> Scans:
        """Scan the likelihood from θ along each of some parameters, over its whole range."""
        sigmas, state = self.scales(data, theta).conditional_sigma, self.state
        rates, out = state.rates[: self.compiled.n_data].copy(), np.empty(_MAX_DIPS + FIRST_DIP)
        state.lower[:], state.upper[:] = lower, upper
        dips, ends = [], np.empty((FIRST_DIP, 2, len(at)))
        for i, j in enumerate(at.tolist()):
            for side, end in enumerate((lower[j], upper[j])):
                filled = scan(state, j, end, sigmas[j], rates, out)
                ends[:, side, i] = out[:FIRST_DIP]
                dips += [(j, dip) for dip in out[FIRST_DIP:filled].tolist()]
        return Scans(dips, *np.abs(ends - theta[at]))


def _rows(numbers: Floats) -> Floats:
    """Return a vector or a matrix as a matrix that a kernel accepts."""
    if numbers.dtype != float or not numbers.flags.carray:
        numbers = np.array(numbers, dtype=float, order="C")
    return numbers if numbers.ndim == 2 else numbers[None]
