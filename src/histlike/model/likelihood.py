"""The value of the likelihood and its first derivatives.

The kernels compute f = −ln L + ln L_saturated, a sum of deviances that is near 0 at a good fit
and so keeps its digits however many events there are. `saturated_nll` is the rest.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from histlike.arrays import Floats
from histlike.model.chain import evaluate_formulas, fold_slopes, substituted
from histlike.model.interpolation import polynomial_factor, rounded_abs
from histlike.model.jit import kernel, subroutine
from histlike.model.tape import Tape
from histlike.model.terms import Constraints, Dataset, Locals, Normsys, Terms
from histlike.model.vectors import add_scaled, dot, fill
from histlike.model.whitening import (
    diagonal,
    gaussian_derivatives,
    gaussian_deviance,
    is_gaussian,
    whiten_jacobian,
)

# The derivative of a product by one factor is the product over that factor, unless the factor
# is 0, as μ often is. So 0 is replaced by this infinitesimal, which cancels exactly.
INFINITESIMAL = 2.0**-300
# A yield below this can only come from an infinitesimal factor, and stands for 0.
NEGLIGIBLE = 2.0**-200


class Rates(NamedTuple):
    """The yields at one point, and the by-products that their derivatives need."""

    bin: Floats  # ν_b
    cell: Floats  # ν_c
    multiplier: Floats  # by cell: all its factors together
    kappa: Floats  # rows κ, κ′/κ and κ″/κ, by normsys entry
    q: Floats  # rows q, q′ and q″, by shared parameter
    values: Floats  # θ with the formulas' values in their slots, if there are formulas
    tape: Tape  # None in a model whose `formulas` are


class Slopes(NamedTuple):
    """The derivatives at one point that cost no more than the gradient."""

    gradient: Floats
    residual: Floats  # r = ∂f/∂ν, by bin
    weight: Floats  # w = ∂²f/∂ν², by bin
    jacobian: Floats  # ∂ν_b/∂θ for the shared parameters; whitened in Gaussian bins that are fitted
    local_jacobian: Floats  # ∂ν_b/∂θ for each local, in its own bin
    bend: Floats  # by parameter: Σ_b r ∂²ν_b/∂θ² of each modifier alone, plus the constraint's


@subroutine
def nonzero(factor: float) -> float:
    return factor if abs(factor) > INFINITESIMAL else INFINITESIMAL


@subroutine
def poisson_deviance(n: float, nu: float) -> float:
    """Return ν − n + n ln(n/ν), which like pyhf is ν for n = 0, whatever its sign."""
    if n == 0:
        return nu
    if not nu > NEGLIGIBLE:
        return math.inf
    excess = (nu - n) / n
    return n * (excess - (math.log1p(excess) if excess > -0.5 else math.log(nu / n)))


@subroutine
def poisson_derivatives(n: float, nu: float) -> tuple[float, float]:
    """Return the first two derivatives of the deviance by ν."""
    return (1.0, 0.0) if n == 0 else ((nu - n) / nu, n / (nu * nu))


@subroutine
def _bin_term(n: float, nu: float, wall: float) -> float:
    return 0.0 if math.isnan(n) else poisson_deviance(n, nu) + 0.5 * wall * min(nu, 0.0) ** 2


@subroutine
def _bin_derivatives(n: float, nu: float, wall: float) -> tuple[float, float]:
    if math.isnan(n):
        return 0.0, 0.0
    first, second = poisson_derivatives(n, nu)
    return (first + wall * nu, second + wall) if nu < 0 else (first, second)


@subroutine
def _interpolate_normsys(normsys: Normsys, theta: Floats, out: Floats) -> None:
    # The polynomial goes first and everywhere, because a loop without branches vectorises.
    for e in range(len(normsys.parameter)):
        out[0, e] = theta[normsys.parameter[e]]
    for e in range(len(normsys.parameter)):
        kappa, first, second = polynomial_factor(normsys.polynomial, e, out[0, e])
        kappa = nonzero(kappa)
        out[0, e], out[1, e], out[2, e] = kappa, first / kappa, second / kappa
    for e in range(len(normsys.parameter)):
        alpha = theta[normsys.parameter[e]]
        if abs(alpha) >= normsys.smooth_within:
            log_slope = normsys.log_hi[e] if alpha >= 0 else -normsys.log_lo[e]
            out[0, e], out[1, e], out[2, e] = math.exp(log_slope * alpha), log_slope, log_slope**2


@kernel
def evaluate(terms: Terms, data: Dataset, theta: Floats, rates: Rates) -> float:
    """Fill `rates` and return f."""
    cells, normsys, histosys, factors, constraints, _, formulas, whitening = terms
    f = evaluate_formulas(formulas, theta, rates.tape, rates.values)
    theta = substituted(formulas, theta, rates.values)
    _interpolate_normsys(normsys, theta, rates.kappa)
    q = rates.q
    for p in range(q.shape[1]):
        q[0, p], q[1, p], q[2, p] = rounded_abs(theta[p], histosys.smooth_within)

    for b in range(len(rates.bin)):
        rates.bin[b] = 0.0
    for s in range(len(cells.start) - 1):
        norm = 1.0
        for e in range(normsys.start[s], normsys.start[s + 1]):
            norm *= rates.kappa[0, e]
        for c in range(cells.start[s], cells.start[s + 1]):
            multiplier, shape = norm, cells.nominal[c]
            for e in range(factors.start[c], factors.start[c + 1]):
                multiplier *= nonzero(theta[factors.parameter[e]])
            for e in range(histosys.start[c], histosys.start[c + 1]):
                j = histosys.parameter[e]
                shape += histosys.odd[e] * theta[j] + histosys.even[e] * q[0, j]
            if shape < cells.floor[c]:
                multiplier = 0.0
            rates.multiplier[c] = multiplier
            rates.cell[c] = multiplier * shape
            rates.bin[cells.bin[c]] += multiplier * shape

    for b in range(len(rates.bin)):
        if is_gaussian(whitening, b):
            f += gaussian_deviance(whitening, data.counts, rates.bin, b)
        else:
            f += _bin_term(data.counts[b], rates.bin[b], data.wall)
    for p in range(len(theta)):
        if constraints.tau[p] > 0:
            f += poisson_deviance(data.auxdata[p], theta[p] * constraints.tau[p])
        else:
            f += 0.5 * constraints.precision[p] * (theta[p] - data.auxdata[p]) ** 2
    return f


@subroutine
def push_forward(slopes: Slopes, local: Locals, step: Floats, out: Floats) -> None:
    """Write J·step, the change of each bin to first order."""
    n_bins, n_shared = slopes.jacobian.shape
    for b in range(n_bins):
        out[b] = dot(slopes.jacobian[b], step)
    for i in range(len(local.bin)):
        out[local.bin[i]] += slopes.local_jacobian[i] * step[n_shared + i]


@subroutine
def pull_back(slopes: Slopes, local: Locals, by_bin: Floats, out: Floats) -> None:
    """Add Jᵀ·by_bin to `out`."""
    n_bins, n_shared = slopes.jacobian.shape
    for b in range(n_bins):
        add_scaled(out, by_bin[b], slopes.jacobian[b])
    for i in range(len(local.bin)):
        out[n_shared + i] += slopes.local_jacobian[i] * by_bin[local.bin[i]]


@subroutine
def _differentiate_constraints(
    constraints: Constraints, auxdata: Floats, theta: Floats, first: Floats, second: Floats
) -> None:
    for p in range(len(theta)):
        tau, precision = constraints.tau[p], constraints.precision[p]
        if tau > 0:
            residual, weight = poisson_derivatives(auxdata[p], theta[p] * tau)
            first[p], second[p] = residual * tau, weight * tau * tau
        else:
            first[p], second[p] = precision * (theta[p] - auxdata[p]), precision


@kernel
def differentiate(terms: Terms, data: Dataset, theta: Floats, rates: Rates, out: Slopes) -> None:
    """Fill `out`, given the `rates` that `evaluate` left for the same point."""
    cells, normsys, histosys, factors, constraints, local, formulas, whitening = terms
    theta = substituted(formulas, theta, rates.values)
    jacobian, bend, kappa, q = out.jacobian, out.bend, rates.kappa, rates.q
    n_bins, n_shared = jacobian.shape
    _differentiate_constraints(constraints, data.auxdata, theta, out.gradient, bend)
    fill(out.local_jacobian, 0.0)
    for b in range(n_bins):
        out.residual[b], out.weight[b] = _bin_derivatives(data.counts[b], rates.bin[b], data.wall)
        fill(jacobian[b], 0.0)
    gaussian_derivatives(whitening, data.counts, rates.bin, out.residual, out.weight)

    for s in range(len(cells.start) - 1):
        tension = 0.0  # Σ r ν over the sample
        for c in range(cells.start[s], cells.start[s + 1]):
            b, nu, multiplier = cells.bin[c], rates.cell[c], rates.multiplier[c]
            r = out.residual[b]
            tension += r * nu
            for e in range(normsys.start[s], normsys.start[s + 1]):
                jacobian[b, normsys.parameter[e]] += nu * kappa[1, e]
            for e in range(histosys.start[c], histosys.start[c + 1]):
                j = histosys.parameter[e]
                jacobian[b, j] += multiplier * (histosys.odd[e] + histosys.even[e] * q[1, j])
                bend[j] += r * multiplier * histosys.even[e] * q[2, j]
            for e in range(factors.start[c], factors.start[c + 1]):
                j = factors.parameter[e]
                if j < n_shared:
                    jacobian[b, j] += nu / nonzero(theta[j])
                else:
                    out.local_jacobian[j - n_shared] += nu / nonzero(theta[j])
        for e in range(normsys.start[s], normsys.start[s + 1]):
            bend[normsys.parameter[e]] += tension * kappa[2, e]
    pull_back(out, local, out.residual, out.gradient)
    fold_slopes(formulas, rates.tape, out.gradient, jacobian)
    whiten_jacobian(whitening, local, data.counts, jacobian, out.local_jacobian)


def saturated_nll(terms: Terms, data: Dataset) -> float:
    """Return −ln L where every term matches its observation: the constant that f leaves out."""
    constraints, counts = terms.constraints, data.counts
    precision = constraints.precision[constraints.precision > 0]
    if terms.whitening is not None:
        w = diagonal(terms)
        counts, precision = (
            counts[w == 0],
            np.append(precision, w[(w > 0) & ~np.isnan(counts)] ** 2),
        )
    n = np.concatenate([counts, data.auxdata[constraints.tau > 0]])
    small, large = n[n < 1e4], n[n >= 1e4]
    return float(
        np.sum(gammaln(small + 1) + small - xlogy(small, small))
        # Stirling's series, as the terms above would cancel to a few digits.
        + np.sum(0.5 * np.log(2 * np.pi * large) + 1 / (12 * large))
        + np.sum(0.5 * np.log(2 * np.pi / precision))
    )
