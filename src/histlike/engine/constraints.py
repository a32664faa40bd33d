"""The constraint terms: a Gaussian or a Poisson for each constrained parameter."""

from histlike._util.arrays import Floats
from histlike.engine.jit import kernel
from histlike.engine.poisson import deviance, deviance_derivatives
from histlike.engine.structs import Struct


class Constraints(Struct):
    """Each array is by parameter, and 0 where a parameter has no constraint of that kind."""

    precision: Floats  # 1/σ² of a Gaussian
    tau: Floats  # A Poisson has the rate θτ.
    variance: Floats  # of either


@kernel
def constraint_value(constraints: Constraints, auxdata: Floats, theta: Floats) -> float:
    total = 0.0
    for p in range(len(auxdata)):
        if constraints.tau[p] > 0:
            total += deviance(auxdata[p], theta[p] * constraints.tau[p])
        else:
            total += 0.5 * constraints.precision[p] * (theta[p] - auxdata[p]) ** 2
    return total


@kernel
def constraint_derivatives(
    constraints: Constraints, auxdata: Floats, theta: Floats, first: Floats, second: Floats
) -> None:
    for p in range(len(auxdata)):
        tau, precision = constraints.tau[p], constraints.precision[p]
        if tau > 0:
            residual, weight = deviance_derivatives(auxdata[p], theta[p] * tau)
            first[p], second[p] = residual * tau, weight * tau * tau
        else:
            first[p], second[p] = precision * (theta[p] - auxdata[p]), precision
