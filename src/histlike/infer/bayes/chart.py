"""Coordinates z in which the posterior is nearly a unit Gaussian without bounds.

With RRᵀ the fit's covariance, y = centre + Rz, and θ is y clipped smoothly to its bounds.
Away from them θ = y, so that correlations stay straight. Where a parameter is near a bound,
the others follow its θ and not its y, or else they would bend there.
"""

import math

import numpy as np
from scipy.linalg import solve_triangular

from histlike._util.arrays import Floats
from histlike.engine.covariance import Covariance
from histlike.engine.jit import inline, kernel
from histlike.engine.linalg import add_scaled, dot
from histlike.engine.structs import Index, Matrix, Struct, index
from histlike.infer.derived import at_turning_point, conditional_widths
from histlike.infer.problem import Problem
from histlike.minimize.bounds import Bounds

_NEAR = 3.0  # standard deviations from a bound


class Reparametrization(Struct):
    """The map from z to θ. It covers the free parameters, of which the shared ones come first."""

    free: Index
    centre: Floats
    columns: Matrix  # [shared, free]: those of R
    diagonal: Floats  # the rest of R; 0 for the shared parameters
    lower: Floats
    upper: Floats
    softness: Floats  # the distance over which a bound acts
    near: Index  # the parameters that the others follow
    following: Matrix  # [near, free]: the regression on each, and 0 among themselves
    power: Floats  # the prior is θ to this power


@inline
def _soft_clip(chart: Reparametrization, i: int, y: float) -> tuple[float, float, float]:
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
def to_params(chart: Reparametrization, z: Floats, theta: Floats, work: Matrix) -> float:
    """Write θ, leave what the gradient needs in `work`, and return ln(prior × Jacobian)."""
    y, stretch, push = work[0], work[1], work[2]
    for i in range(len(z)):
        y[i] = chart.centre[i] + chart.diagonal[i] * z[i]
    for j in range(len(chart.columns)):
        add_scaled(y, z[j], chart.columns[j])
    for k in range(len(chart.near)):
        j = chart.near[k]
        add_scaled(y, _soft_clip(chart, j, y[j])[0] - y[j], chart.following[k])
    total = 0.0
    for i in range(len(z)):
        value, log_stretch, push[i] = _soft_clip(chart, i, y[i])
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
def backward(chart: Reparametrization, by_theta: Floats, work: Matrix, out: Floats) -> None:
    """Write the gradient by z of `to_params`'s value less −ln L, whose gradient is `by_theta`."""
    stretch, push = work[1], work[2]
    for i in range(len(out)):
        push[i] -= stretch[i] * by_theta[chart.free[i]]
    for k in range(len(chart.near)):
        j = chart.near[k]
        push[j] += (stretch[j] - 1) * dot(chart.following[k], push)
    for i in range(len(out)):
        shared = i < len(chart.columns)
        out[i] = dot(chart.columns[i], push) if shared else chart.diagonal[i] * push[i]


def from_params(chart: Reparametrization, values: Floats) -> Floats:
    """Return a z whose θ is close to `values`, a whole parameter vector."""
    n_shared, shift = len(chart.columns), values[chart.free] - chart.centre
    shared = np.linalg.solve(chart.columns[:, :n_shared].T, shift[:n_shared])
    rest = (shift - shared @ chart.columns)[n_shared:] / chart.diagonal[n_shared:]
    return np.concatenate([shared, rest])


def log_volume(chart: Reparametrization) -> float:
    """Return the constant that `to_params` leaves out of the logarithm of the Jacobian."""
    scales = np.r_[chart.columns.diagonal(), chart.diagonal[len(chart.columns) :]]
    return float(np.log(-scales * np.expm1((chart.lower - chart.upper) / chart.softness)).sum())


def reparametrize(
    problem: Problem, bounds: Bounds, best: Floats, power: Floats
) -> Reparametrization:
    """Return the coordinates that suit the posterior around the best fit."""
    covariance = _rough_covariance(problem, bounds, best := _inside(problem, bounds, best))
    is_free = bounds.free[covariance.shared]
    shared = covariance.shared[is_free]
    free = np.append(shared, np.setdiff1d(np.flatnonzero(bounds.free), shared))
    root = np.linalg.cholesky(covariance.of_shared[np.ix_(is_free, is_free)])
    with_shared = covariance.columns(shared)[free].T
    columns = np.ascontiguousarray(solve_triangular(root, with_shared, lower=True))
    diagonal = np.zeros(len(best))
    for block in covariance.blocks:
        diagonal[block.parameters] = np.linalg.norm(block.root, axis=1)
    widths = np.sqrt(covariance.variances()[free])
    room = np.minimum(best - bounds.lower, bounds.upper - best)[free]
    near = np.flatnonzero((room < _NEAR * widths)[: len(shared)])
    with_near = columns[:, near].T @ columns
    following = np.linalg.solve(with_near[:, near], with_near)
    following[:, near] = 0
    return Reparametrization(
        free=index(free),
        centre=best[free],
        columns=columns,
        diagonal=diagonal[free],
        lower=bounds.lower[free],
        upper=bounds.upper[free],
        softness=widths / 2,
        near=index(near),
        following=np.ascontiguousarray(following),
        power=power[free],
    )


def _inside(problem: Problem, bounds: Bounds, best: Floats) -> Floats:
    """Move the parameters of formulas off their bounds, where a root is infinitely steep."""
    inputs = np.intersect1d(problem.model.likelihood.formula_inputs, np.flatnonzero(bounds.free))
    if not len(inputs):
        return best
    widths = conditional_widths(problem.fitter, problem.data, bounds, best, inputs.tolist())
    margin = np.zeros(len(best))
    margin[inputs] = np.minimum(widths, bounds.upper - bounds.lower)[inputs] / 2
    return Bounds(bounds.lower + margin, bounds.upper - margin).clip(best)


def _rough_covariance(problem: Problem, bounds: Bounds, best: Floats) -> Covariance:
    """Invert the Hessian, with more curvature where a slope or the bounds confine a parameter."""
    fitter, data = problem.fitter, problem.data
    ranges = np.where(bounds.free, bounds.upper - bounds.lower, 1)
    extra = fitter.gradient(data, best) ** 2 + 12 / ranges**2
    # A systematic's own curvature can cancel its constraint's at the fit, but not far from it.
    shares = np.where(problem.model.parameters.constrained, 0.1, 1e-4)
    extra += shares * fitter.scales(data, best).natural_precision
    turning = np.flatnonzero(at_turning_point(fitter, data, bounds, best, extra**-0.5)).tolist()
    if turning:
        extra[turning] += conditional_widths(fitter, data, bounds, best, turning)[turning] ** -2
    return fitter.stiffened_covariance(data, bounds, best, extra)
