"""The constraint terms: a Gaussian or a Poisson for each constrained parameter."""

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, kernel
from histlike.engine.poisson import deviance, deviance_derivatives
from histlike.engine.structs import Struct


class Constraints(Struct):
    """Each array is by parameter, and 0 where a parameter has no constraint of that kind."""

    precision: Floats  # 1/σ² of a Gaussian, with the mean σ if its two sides differ
    precision_below: Floats  # where θ is below the auxiliary datum
    precision_above: Floats
    tau: Floats  # A Poisson has the rate θτ.
    variance: Floats  # of either


@inline
def _precision(constraints: Constraints, p: int, pull: float) -> float:
    return float(constraints.precision_below[p] if pull < 0 else constraints.precision_above[p])


@kernel
def constraint_value(constraints: Constraints, auxdata: Floats, theta: Floats) -> float:
    total = 0.0
    for p in range(len(auxdata)):
        if constraints.tau[p] > 0:
            total += deviance(auxdata[p], theta[p] * constraints.tau[p])
        else:
            pull = theta[p] - auxdata[p]
            total += 0.5 * _precision(constraints, p, pull) * pull**2
    return total


@kernel
def constraint_derivatives(
    constraints: Constraints, auxdata: Floats, theta: Floats, first: Floats, second: Floats
) -> None:
    for p in range(len(auxdata)):
        tau, precision = constraints.tau[p], _precision(constraints, p, theta[p] - auxdata[p])
        if tau > 0:
            residual, weight = deviance_derivatives(auxdata[p], theta[p] * tau)
            first[p], second[p] = residual * tau, weight * tau * tau
        else:
            first[p], second[p] = precision * (theta[p] - auxdata[p]), precision
