"""The yield form that multiplies all bins of a sample by κ(x): normsys, normfactor and lumi.

κ is a polynomial where |x| < `smooth_within`, and hi^x or lo^−x beyond. Code 1 has no polynomial
part, code 4 has one that matches two derivatives at ±1 (Cranmer, Lewis, Moneta, Shibata and
Verkerke, CERN-OPEN-2012-016), and a plain factor is the polynomial x everywhere. A `logarithmic`
entry instead interpolates ln κ as `shifts` does a template, which is the lnN of CMS Combine.
"""

import math

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, kernel
from histlike.engine.shifts import rounded_off
from histlike.engine.structs import Index, Matrix, Struct

# The derivative of a product by one factor is the product over that factor, unless the factor
# is 0, as μ often is. So 0 is replaced by this infinitesimal, which cancels exactly.
INFINITESIMAL = 2.0**-300
# A yield below this can only come from an infinitesimal factor, and stands for 0.
NEGLIGIBLE_YIELD = 2.0**-200

# Maps (S₀ − 1, D₀, S₁, D₁, S₂, D₂) to 8 times the coefficients of x … x⁶ in code 4, where S_k and
# D_k are the half sum and half difference of the k-th derivatives of κ at +1 and at −1.
_MATCHING = np.array(
    [
        [0, 15, -7, 0, 0, 1],
        [24, 0, 0, -9, 1, 0],
        [0, -10, 10, 0, 0, -2],
        [-24, 0, 0, 14, -2, 0],
        [0, 3, -3, 0, 0, 1],
        [8, 0, 0, -5, 1, 0],
    ]
)
PLAIN_FACTOR = np.array([0.0, 1, 0, 0, 0, 0, 0])


class Norms(Struct):
    """A sparse table with an entry for each modifier of each sample."""

    start: Index  # by sample: its first entry
    input: Index
    polynomial: Matrix  # [k, entry] is the coefficient of x^k
    log_hi: Floats
    log_lo: Floats
    smooth_within: Floats
    logarithmic: Index  # those entries. Their polynomial serves only `add_norm_parity`.


@np.errstate(all="ignore")  # Inputs of an absurd size overflow.
def code4_polynomial(log_hi: Floats, log_lo: Floats) -> Floats:
    """Return the coefficients of 1 … x⁶ in code 4, with a column for each entry."""
    hi, lo = np.exp(log_hi), np.exp(log_lo)
    at_ends = [(hi - 1, lo - 1), (hi * log_hi, -lo * log_lo), (hi * log_hi**2, lo * log_lo**2)]
    halves = [half for up, down in at_ends for half in ((up + down) / 2, (up - down) / 2)]
    return np.vstack([np.ones(len(hi)), _MATCHING / 8 @ np.array(halves)])


@inline
def nonzero(factor: float) -> float:
    """Return the factor, or a tiny one for 0, so that derivatives can divide it out."""
    return factor if abs(factor) > INFINITESIMAL else INFINITESIMAL


@kernel
def interpolate_norms(norms: Norms, inputs: Floats, kappa: Matrix) -> None:
    """Write a, κ′/κ, κ″/κ and b of each entry to the rows of `kappa`, where κ = a·exp(b).

    A sample then needs only one exponential, however many of its modifiers are beyond ±1.
    """
    c = norms.polynomial
    for e in range(len(norms.input)):
        kappa[3, e] = inputs[norms.input[e]]
    # The polynomial goes first and everywhere, because a loop without branches vectorises.
    for e in range(len(norms.input)):
        x = kappa[3, e]
        c1, c2, c3, c4, c5, c6 = c[1, e], c[2, e], c[3, e], c[4, e], c[5, e], c[6, e]
        value = nonzero(c[0, e] + x * (c1 + x * (c2 + x * (c3 + x * (c4 + x * (c5 + x * c6))))))
        first = c1 + x * (2 * c2 + x * (3 * c3 + x * (4 * c4 + x * (5 * c5 + x * 6 * c6))))
        second = 2 * c2 + x * (6 * c3 + x * (12 * c4 + x * (20 * c5 + x * 30 * c6)))
        inverse = 1 / value
        kappa[0, e], kappa[1, e], kappa[2, e] = value, first * inverse, second * inverse
    for e in range(len(norms.input)):
        x, kappa[3, e] = kappa[3, e], 0.0
        if abs(x) >= norms.smooth_within[e]:
            slope = norms.log_hi[e] if x >= 0 else -norms.log_lo[e]
            kappa[0, e], kappa[1, e], kappa[2, e], kappa[3, e] = (
                1.0,
                slope,
                slope * slope,
                slope * x,
            )
    for k in range(len(norms.logarithmic)):
        entry = norms.logarithmic[k]
        x, width = inputs[norms.input[entry]], norms.smooth_within[entry]
        if abs(x) < width:
            odd = (norms.log_hi[entry] - norms.log_lo[entry]) / 2
            even = (norms.log_hi[entry] + norms.log_lo[entry]) / 2
            q, first, second = rounded_off(x, width)
            slope = odd + even * first
            kappa[0, entry], kappa[3, entry] = 1.0, odd * x + even * q
            kappa[1, entry], kappa[2, entry] = slope, slope * slope + even * second


@inline
def norm_of(norms: Norms, kappa: Matrix, sample: int) -> float:
    """Return N, the product of a sample's κ."""
    product, exponent = 1.0, 0.0
    for e in range(norms.start[sample], norms.start[sample + 1]):
        product *= kappa[0, e]
        exponent += kappa[3, e]
    return product * math.exp(exponent) if exponent else product


@inline
def add_norm_derivatives(norms: Norms, row: Floats, sample: int, scale: float, out: Floats) -> None:
    """Add scale·(∂N/∂x)/N to `out` if `row` is κ′/κ, or scale·(∂²N/∂x²)/N if it is κ″/κ."""
    for e in range(norms.start[sample], norms.start[sample + 1]):
        out[norms.input[e]] += scale * row[e]


@inline
def add_norm_parity(
    norms: Norms, kappa: Matrix, sample: int, scale: float, odd: Floats, even: Floats
) -> None:
    """Add scale/N times the odd and the even part of the change of N from x = 0 to x = ±1."""
    c = norms.polynomial
    for e in range(norms.start[sample], norms.start[sample + 1]):
        per_kappa = scale * math.exp(-kappa[3, e]) if kappa[3, e] else scale / kappa[0, e]
        odd[norms.input[e]] += per_kappa * (c[1, e] + c[3, e] + c[5, e])
        even[norms.input[e]] += per_kappa * (c[2, e] + c[4, e] + c[6, e])
