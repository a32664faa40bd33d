"""How a variation known at α = ±1 is continued to every α.

Cranmer, Lewis, Moneta, Shibata and Verkerke, CERN-OPEN-2012-016. Codes 4 and 4p are codes
1 and 0 with the kink at α = 0 replaced by a polynomial that matches two derivatives at ±1.
"""

import math

import numpy as np

from histlike.arrays import Floats
from histlike.model.jit import subroutine

# Maps (S₀ − 1, D₀, S₁, D₁, S₂, D₂) to the coefficients of α … α⁶, where S_k and D_k are the
# half sum and half difference of the k-th derivatives of κ at +1 and at −1.
_MATCHING = (
    np.array(
        [
            [0, 15, -7, 0, 0, 1],
            [24, 0, 0, -9, 1, 0],
            [0, -10, 10, 0, 0, -2],
            [-24, 0, 0, 14, -2, 0],
            [0, 3, -3, 0, 0, 1],
            [8, 0, 0, -5, 1, 0],
        ]
    )
    / 8
)


@np.errstate(all="ignore")  # Inputs of an absurd size overflow.
def normsys_polynomial(log_hi: Floats, log_lo: Floats) -> Floats:
    """Return the coefficients of α … α⁶ in code 4, one column per entry."""
    hi, lo = np.exp(log_hi), np.exp(log_lo)
    at_ends = [(hi - 1, lo - 1), (hi * log_hi, -lo * log_lo), (hi * log_hi**2, lo * log_lo**2)]
    halves = [half for up, down in at_ends for half in ((up + down) / 2, (up - down) / 2)]
    return np.ascontiguousarray(_MATCHING @ np.array(halves))


@subroutine
def polynomial_factor(c: Floats, e: int, a: float) -> tuple[float, float, float]:
    """Return κ, κ′ and κ″ of normsys entry `e` at α = a, within the smooth range."""
    c1, c2, c3, c4, c5, c6 = c[0, e], c[1, e], c[2, e], c[3, e], c[4, e], c[5, e]
    return (
        1 + a * (c1 + a * (c2 + a * (c3 + a * (c4 + a * (c5 + a * c6))))),
        c1 + a * (2 * c2 + a * (3 * c3 + a * (4 * c4 + a * (5 * c5 + a * 6 * c6)))),
        2 * c2 + a * (6 * c3 + a * (12 * c4 + a * (20 * c5 + a * 30 * c6))),
    )


@subroutine
def rounded_abs(a: float, smooth_within: float) -> tuple[float, float, float]:
    """Return q, q′ and q″ at α = a: the even part of a histosys."""
    if abs(a) >= smooth_within:
        return abs(a), math.copysign(1.0, a), 0.0
    a2 = a * a
    return (
        a2 * (15 - a2 * (10 - 3 * a2)) / 8,
        a * (30 - a2 * (40 - 18 * a2)) / 8,
        (30 - a2 * (120 - 90 * a2)) / 8,
    )
