"""The data term of Poisson bins: the deviance ν − n + n ln(n/ν).

In a bin with no events that is ν, which would reward a negative rate without end. So the rate
is clipped at 0 there, as in ROOT. A negligible count n stands for 0: its rate is clipped at n.

Asimov data also have counts between that and 1. They stand for bins that are mostly empty, and must
not hold a parameter back either. As in pyhf with `clip_bin_data`, a negative rate there counts as
`RATE_FLOOR`, which costs about 20 n.

A channel's own `rate_floor` holds beside any count. A fit that passed 0 beside a count of 1 or
more would feel no force that brings it back, so the models that are fitted still forbid that.
"""

import math

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, kernel
from histlike.engine.norms import NEGLIGIBLE_YIELD
from histlike.engine.structs import Index, Struct
from histlike.engine.tolerances import RATE_FLOOR

_STIRLING_FROM = 1e4


class PoissonBins(Struct):
    bin: Index
    clipped_up_to: float  # the largest count whose rate is clipped; negative for pyhf's likelihood
    floor: Floats  # beside `bin`: the channel's `rate_floor`, or else −∞
    floors_negative_rates: bool  # whether it does so beside a count of 1 or more


class Rows(Struct):
    """What the data terms write for each row of a Jacobian, and all that the solvers know."""

    residual: Floats  # r = ∂(−ln L)/∂ν
    weight: Floats  # w = ∂²(−ln L)/∂u², where the row of the Jacobian is ∂u/∂θ
    coordinate: Floats  # u, which is ν unless the data term mixes bins
    precision: Floats  # 1 / (the change of u that the count could just resolve)²


@inline
def deviance(n: float, nu: float) -> float:
    if n < NEGLIGIBLE_YIELD:
        return nu
    if not nu > NEGLIGIBLE_YIELD:
        return math.inf
    excess = (nu - n) / n
    return n * (excess - (math.log1p(excess) if excess > -0.5 else math.log(nu / n)))


@inline
def deviance_derivatives(n: float, nu: float) -> tuple[float, float]:
    """Return the first two derivatives of the deviance by ν."""
    return (1.0, 0.0) if n < NEGLIGIBLE_YIELD else ((nu - n) / nu, n / (nu * nu))


@inline
def is_clipped(bins: PoissonBins, n: float, nu: float) -> bool:
    return n <= bins.clipped_up_to and nu < n - NEGLIGIBLE_YIELD


@inline
def _floored(bins: PoissonBins, k: int, n: float, nu: float) -> float:
    """Return the rate that the likelihood reads in place of ν."""
    is_negative = nu < -NEGLIGIBLE_YIELD
    if nu < bins.floor[k] and (n < 1 or bins.floors_negative_rates or not is_negative):
        return float(bins.floor[k])
    return RATE_FLOOR if is_negative and 0 <= bins.clipped_up_to < n < 1 else nu


@kernel
def poisson_value(bins: PoissonBins, counts: Floats, rates: Floats, rows: Rows) -> float:
    total = 0.0
    for k in range(len(bins.bin)):
        b = bins.bin[k]
        rows.coordinate[b] = rates[b]
        nu = _floored(bins, k, counts[b], rates[b])
        if not (math.isnan(counts[b]) or is_clipped(bins, counts[b], nu)):
            total += deviance(counts[b], nu)
    return total


@kernel
def poisson_derivatives(bins: PoissonBins, counts: Floats, rates: Floats, rows: Rows) -> None:
    for k in range(len(bins.bin)):
        b = bins.bin[k]
        n, nu = counts[b], rates[b]
        rows.residual[b] = rows.weight[b] = rows.precision[b] = 0.0
        if not math.isnan(n):
            rows.precision[b] = 1 / (1 + max(abs(nu), n))
            # The kink of an empty bin stays at 0, which is within `KINK_WIDTH` of any floor.
            is_floored = n > bins.clipped_up_to and _floored(bins, k, n, nu) > nu
            if not (is_floored or is_clipped(bins, n, nu)):
                rows.residual[b], rows.weight[b] = deviance_derivatives(n, nu)


@kernel
def poisson_constant(counts: Floats) -> float:
    """Return −ln L where each rate equals its count: the constant that the deviance leaves out."""
    total = 0.0
    for b in range(len(counts)):
        n = counts[b]
        if n >= _STIRLING_FROM:  # This is Stirling's series, as the other terms would cancel.
            total += 0.5 * math.log(2 * math.pi * n) + 1 / (12 * n)
        elif n != 0 and not math.isnan(n):
            total += math.lgamma(n + 1) + n - n * math.log(n)
    return total
