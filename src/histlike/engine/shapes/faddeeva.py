"""The Faddeeva function w(z) and its first two derivatives, for Im z ≥ 0.

Weideman, SIAM J. Numer. Anal. 31 (1994) 1497, writes w = r·P(Z), with r = 1/(L − iz) and a
polynomial P in Z = 2Lr − 1. Differentiating that gives w⁽ᵏ⁾ = (ir)ᵏ·r·Pₖ(Z), which keeps its digits
at a large |z|, where those of w′ = 2i/√π − 2zw cancel.
"""

import math

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.jit import inline
from histlike.engine.shapes.lanes import Lanes, fma, spread

_DEGREE = 40
_L = math.sqrt(_DEGREE / math.sqrt(2))


def _polynomials() -> Floats:
    """Return the coefficients of P₀, P₁ and P₂ as rows, with the highest power first."""
    angles = np.arange(1 - 2 * _DEGREE, 2 * _DEGREE) * math.pi / (2 * _DEGREE)
    t = _L * np.tan(angles / 2)
    waves = np.cos(np.outer(np.arange(_DEGREE, 0, -1), angles))
    series = waves @ (np.exp(-t * t) * (_L * _L + t * t)) / (4 * _DEGREE)
    rows = [np.polyadd(np.convolve(series, [1, 1]) / _L, [1 / math.sqrt(math.pi)])]
    for k in (1, 2):
        rows.append(k * rows[-1] + np.convolve(np.polyder(rows[-1]), [1, 1]))
    return np.array(rows)


_POLYNOMIALS = _polynomials()


@inline
def faddeeva(order: int, x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """Return the real and the imaginary part of a derivative of w at x + iy."""
    norm = 1.0 / fma(y + _L, y + _L, x * x)
    r_re, r_im = (y + _L) * norm, x * norm
    z_re, z_im = fma(2 * _L, r_re, -1.0), 2 * _L * r_im
    # Real coefficients need no complex products (Knuth, The Art of Computer Programming, 4.6.4).
    twice_re, minus_square = z_re + z_re, 0.0 - fma(z_re, z_re, z_im * z_im)
    a, b = spread(_POLYNOMIALS[order, 0]), spread(_POLYNOMIALS[order, 1])
    for k in range(2, _DEGREE + 1):
        a, b = fma(twice_re, a, b), fma(minus_square, a, _POLYNOMIALS[order, k])
    re, im = fma(z_re, a, b), z_im * a
    re, im = re * r_re - im * r_im, re * r_im + im * r_re
    for _ in range(order):
        re, im = 0.0 - (re * r_im + im * r_re), re * r_re - im * r_im
    return re, im
