"""The units in which the minimisers measure each parameter."""

import math
from typing import NamedTuple

from histlike.arrays import Floats
from histlike.model.jit import kernel, subroutine
from histlike.model.likelihood import Slopes, fill
from histlike.model.terms import Constraints, Locals


class Scales(NamedTuple):
    metric: Floats  # 1 / (natural range)²
    information: Floats  # 1 / (the change that the counts alone could just resolve)²
    variance: Floats  # of the constraint, and 0 where there is none


@subroutine
def _count_variance(n: float, nu: float) -> float:
    return math.inf if math.isnan(n) else 1 + max(abs(nu), n)


@kernel
def measure(
    constraints: Constraints,
    local: Locals,
    counts: Floats,
    theta: Floats,
    nu: Floats,
    slopes: Slopes,
    out: Scales,
) -> None:
    """Fill `out` for the point that `nu` and `slopes` belong to.

    The natural range of a constrained parameter is its width. That of a free factor is its
    size or, where that is larger, the change that shows above the pre-fit uncertainty.
    """
    metric, information, variance = out
    n_bins, n_shared = slopes.jacobian.shape
    for p in range(len(theta)):
        precision = constraints.precision[p] + constraints.tau[p]
        variance[p] = 1 / precision if precision > 0 else 0.0
    fill(information, 0.0)
    fill(metric, 0.0)
    for b in range(n_bins):
        total = statistical = _count_variance(counts[b], nu[b])
        for j in range(n_shared):
            total += slopes.jacobian[b, j] ** 2 * variance[j]
        for j in range(n_shared):
            information[j] += slopes.jacobian[b, j] ** 2 / statistical
            metric[j] += slopes.jacobian[b, j] ** 2 / total
    for i in range(len(local.bin)):
        statistical = _count_variance(counts[local.bin[i]], nu[local.bin[i]])
        metric[n_shared + i] = slopes.local_jacobian[i] ** 2 / statistical
        information[n_shared + i] = metric[n_shared + i]
    for p in range(len(theta)):
        visible = 1 / metric[p] if metric[p] > 1e-100 else 1.0
        metric[p] = 1 / (variance[p] if variance[p] > 0 else theta[p] ** 2 + visible)
