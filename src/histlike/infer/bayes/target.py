"""The log posterior, in coordinates z in which it is nearly a unit Gaussian without bounds.

With RRᵀ the fit's covariance, y = centre + Rz, and θ is y squeezed softly between its bounds.
Away from them θ = y, so that correlations stay straight. Where a parameter is near a bound,
the others follow its θ and not its y, or else they would bend there.
"""

import math
from typing import NamedTuple

import numpy as np

from histlike.arrays import Floats, Indices
from histlike.infer.problem import Problem
from histlike.minimize.box import Box
from histlike.minimize.covariance import Covariance, invert
from histlike.model.evaluator import Evaluator
from histlike.model.jit import kernel, subroutine
from histlike.model.likelihood import Rates, Slopes, add_scaled, differentiate, dot, evaluate
from histlike.model.terms import Dataset, Terms

_NEAR = 3.0  # standard deviations from a bound


class Chart(NamedTuple):
    """The map from z to θ. It covers the free parameters, of which the shared ones come first."""

    free: Indices
    centre: Floats
    columns: Floats  # [shared, free]: those of R
    diagonal: Floats  # the rest of R; 0 for the shared parameters
    lower: Floats
    upper: Floats
    softness: Floats  # the distance over which a bound acts
    near: Indices  # the parameters that the others follow
    following: Floats  # [near, free]: the regression on each, and 0 among themselves
    power: Floats  # the prior is θ to this power


@subroutine
def _squeeze(chart: Chart, i: int, y: float) -> tuple[float, float, float]:
    """Return θ, ln(dθ/dy) up to a constant, and the slope of that."""
    s = chart.softness[i]
    above, below = (y - chart.lower[i]) / s, (chart.upper[i] - y) / s
    if min(above, below) > 36:
        return y, 0.0, 0.0
    a, b = math.exp(-abs(above)), math.exp(-abs(below))
    log_a, log_b = math.log1p(a), math.log1p(b)
    theta = min(max(y, chart.lower[i]), chart.upper[i]) + s * (log_a - log_b)
    slope = (a if above > 0 else 1.0) / (1 + a) - (b if below > 0 else 1.0) / (1 + b)
    return theta, min(above, 0.0) - log_a + min(below, 0.0) - log_b, slope / s


@kernel
def _place(chart: Chart, z: Floats, theta: Floats, work: Floats) -> float:
    """Write θ, leave what the gradient needs in `work`, and return ln(prior × Jacobian)."""
    y, stretch, push = work[0], work[1], work[2]
    for i in range(len(z)):
        y[i] = chart.centre[i] + chart.diagonal[i] * z[i]
    for j in range(len(chart.columns)):
        add_scaled(y, z[j], chart.columns[j])
    for k in range(len(chart.near)):
        j = chart.near[k]
        add_scaled(y, _squeeze(chart, j, y[j])[0] - y[j], chart.following[k])
    total = 0.0
    for i in range(len(z)):
        value, log_stretch, push[i] = _squeeze(chart, i, y[i])
        theta[chart.free[i]] = value
        stretch[i] = -math.exp(log_stretch) * math.expm1(
            (chart.lower[i] - chart.upper[i]) / chart.softness[i]
        )
        total += log_stretch
        if chart.power[i]:
            total += chart.power[i] * math.log(value)
            push[i] += chart.power[i] * stretch[i] / value
    return total


@kernel
def _log_density(
    state: tuple[Chart, Terms, Dataset, Rates, Slopes, Floats, Floats], z: Floats, out: Floats
) -> float:
    """Return the log density, and write its gradient."""
    chart, terms, data, rates, slopes, theta, work = state
    total = _place(chart, z, theta, work) - evaluate(terms, data, theta, rates)
    for b in range(len(rates.bin)):
        if rates.bin[b] < 0 and data.counts[b] == 0:
            return -math.inf
    differentiate(terms, data, theta, rates, slopes)
    stretch, push = work[1], work[2]
    for i in range(len(z)):
        push[i] -= stretch[i] * slopes.gradient[chart.free[i]]
    for k in range(len(chart.near)):
        j = chart.near[k]
        push[j] += (stretch[j] - 1) * dot(chart.following[k], push)
    for i in range(len(z)):
        shared = i < len(chart.columns)
        out[i] = dot(chart.columns[i], push) if shared else chart.diagonal[i] * push[i]
    return total


class Target:
    """The density to sample. It owns buffers, so it serves one chain."""

    def __init__(self, chart: Chart, terms: Terms, data: Dataset, held: Floats) -> None:
        evaluator = Evaluator(terms)
        self.chart, self._theta, self._work = chart, held.copy(), np.empty((3, len(chart.free)))
        buffers = evaluator.rates, evaluator.slopes, self._theta, self._work
        self._state = chart, terms, data, *buffers

    def log_density(self, z: Floats) -> tuple[float, Floats]:
        gradient = np.zeros(len(z))
        return _log_density(self._state, z, gradient), gradient

    def values(self, z: Floats) -> Floats:
        """Return the free parameters."""
        _place(self.chart, z, self._theta, self._work)
        return self._theta[self.chart.free]

    def near_to(self, values: Floats) -> Floats:
        """Return a z whose θ is close to `values`, a whole parameter vector."""
        chart, n_shared = self.chart, len(self.chart.columns)
        shift = values[chart.free] - chart.centre
        shared = np.linalg.solve(chart.columns[:, :n_shared].T, shift[:n_shared])
        rest = (shift - shared @ chart.columns)[n_shared:] / chart.diagonal[n_shared:]
        return np.concatenate([shared, rest])


def chart_around(problem: Problem, box: Box, best: Floats, power: Floats) -> Chart:
    """Return the coordinates that suit the posterior around the best fit."""
    covariance = _rough_covariance(problem, box, best)
    free = np.flatnonzero(box.free)
    n_all_shared = covariance.shared_columns.shape[1]
    shared = free[free < n_all_shared]
    columns = np.ascontiguousarray(covariance.shared_columns[np.ix_(free, shared)].T)
    diagonal = np.r_[np.zeros(n_all_shared), np.linalg.norm(covariance.local_entries, axis=1)]
    widths = np.sqrt(covariance.variances()[free])
    room = np.minimum(best - box.lower, box.upper - best)[free]
    near = np.flatnonzero((room < _NEAR * widths)[: len(shared)])
    with_near = columns[:, near].T @ columns
    following = np.linalg.solve(with_near[:, near], with_near)
    following[:, near] = 0
    return Chart(
        free=free,
        centre=best[free],
        columns=columns,
        diagonal=diagonal[free],
        lower=box.lower[free],
        upper=box.upper[free],
        softness=widths / 2,
        near=near,
        following=np.ascontiguousarray(following),
        power=power[free],
    )


def _rough_covariance(problem: Problem, box: Box, best: Floats) -> Covariance:
    """Invert the Hessian, stiffened where a slope or a range is what confines a parameter."""
    local, data = problem.minimizer.local, problem.data
    metric = local.scales(data, best).metric.copy()
    hessian = local.evaluator.hessian(data, best)
    ranges = np.where(box.free, box.upper - box.lower, 1)
    extra = local.evaluator.slopes.gradient**2 + 12 / ranges**2
    # A systematic's own curvature can cancel its constraint's at the fit, but not far from it.
    damping = np.where(problem.model.parameters.constrained, 0.1, 1e-4) * metric
    locals_ = problem.model.terms.locals
    while (covariance := invert(hessian, locals_, box.free, extra + damping)) is None:
        damping = 4 * damping
    return covariance
