"""The density of an unbinned channel, ν(x) = Σ c·g(x)/∫g, and sums of functions of it over points.

Its variables u are the coefficient c of each density, and then the arguments.
"""

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, routine
from histlike.engine.linalg import add_scaled, fill
from histlike.engine.shapes.density import (
    IS_ON,
    Density,
    DensityState,
    add_second_derivatives,
    fill_rows,
    new_density_state,
    normalise,
    points,
    row_of,
)
from histlike.engine.shapes.lanes import LANES, STRIDE, aligned, fma, load, long_dot, spread, store
from histlike.engine.shapes.program import CHUNK
from histlike.engine.structs import Matrix, Struct

# The rows of `Mixture.chunk`. For a sum Σφ(ν), FORCE is φ′ and WEIGHT·SCALE² is φ″.
# A row for each variable follows, with SCALE·∂ν/∂u.
X, NU, FORCE, WEIGHT, SCALE, _WEIGHTED, FIRST_SCORE = range(7)


class Sum(Struct):
    """A sum over points, with its derivatives by the variables."""

    value: Floats  # one number
    gradient: Floats
    information: Matrix  # the Gauss-Newton matrix, Σ φ″ ∇ν ∇νᵀ
    hessian: Matrix


class Mixture(Struct):
    densities: tuple[DensityState, ...]
    variables: Floats
    chunk: Matrix


def new_sum(n: int) -> Sum:
    return Sum.with_buffers(
        {"value": (1,), "gradient": (n,), "information": (n, n), "hessian": (n, n)}
    )


def new_mixture(densities: tuple[Density, ...], edges: Floats, n_variables: int) -> Mixture:
    states = tuple(new_density_state(each, edges) for each in densities)
    return Mixture(states, np.zeros(n_variables), aligned(FIRST_SCORE + n_variables, CHUNK))


@inline
def padded(size: int) -> int:
    return (size + STRIDE - 1) // STRIDE * STRIDE


@inline
def _add_multiple(out: Floats, scale: float, row: Floats, size: int) -> None:
    for i in range(0, size, LANES):
        store(out, i, fma(scale, load(row, i), load(out, i)))


@inline
def _clear(row: Floats, size: int) -> None:
    for i in range(0, size, LANES):
        store(row, i, spread(0.0))


@routine
def fill_density(mixture: Mixture, size: int, derivatives: int) -> None:
    """Write ν at the first `size` points, and if asked the densities' rows of derivatives."""
    x, nu = mixture.chunk[X], mixture.chunk[NU]
    _clear(nu, size)
    for d in range(len(mixture.densities)):
        density = mixture.densities[d]
        if density.status[IS_ON]:
            own = points(density)
            for i in range(0, size, LANES):
                store(own, i, load(x, i))
            fill_rows(density, size, derivatives)
            _add_multiple(nu, mixture.variables[d] / density.norm[0], row_of(density, 0), size)


@routine
def begin_sum(mixture: Mixture, total: Sum) -> None:
    for d in range(len(mixture.densities)):
        fill(mixture.densities[d].sums, 0.0)
    fill(total.gradient, 0.0)
    for v in range(len(total.gradient)):
        fill(total.information[v], 0.0)


@routine
def add_chunk(mixture: Mixture, total: Sum, size: int) -> None:
    """Add the derivatives at the points for which `fill_density` last wrote them."""
    chunk, n = mixture.chunk, len(mixture.variables)
    for v in range(n):
        _clear(chunk[FIRST_SCORE + v], size)
    for d in range(len(mixture.densities)):
        density = mixture.densities[d]
        if density.status[IS_ON]:
            for row in range(len(density.sums)):
                density.sums[row] += long_dot(chunk[FORCE], row_of(density, row), size)
            _add_slopes(mixture, d, size)
    scale, weight, weighted = chunk[SCALE], chunk[WEIGHT], chunk[_WEIGHTED]
    for v in range(n):
        score = chunk[FIRST_SCORE + v]
        for i in range(0, size, LANES):
            scaled = load(score, i) * load(scale, i)
            store(score, i, scaled)
            store(weighted, i, scaled * load(weight, i))
        for u in range(v + 1):
            total.information[v, u] += long_dot(weighted, chunk[FIRST_SCORE + u], size)


@inline
def _add_slopes(mixture: Mixture, d: int, size: int) -> None:
    """Add one density's part of ∂ν/∂u to the row of each variable."""
    density, chunk = mixture.densities[d], mixture.chunk
    g, inverse = row_of(density, 0), 1 / density.norm[0]
    _add_multiple(chunk[FIRST_SCORE + d], inverse, g, size)
    for j in range(len(density.slopes)):
        out, slope = chunk[FIRST_SCORE + density.model.variable[j]], row_of(density, 1 + j)
        factor, of_norm = mixture.variables[d] * inverse, -density.norm[1 + j] * inverse
        for i in range(0, size, LANES):
            store(out, i, fma(factor, fma(of_norm, load(g, i), load(slope, i)), load(out, i)))


@inline
def add_bin_integral(mixture: Mixture, b: int) -> None:
    """Add the derivatives of the integral of ν over a bin."""
    for d in range(len(mixture.densities)):
        add_scaled(mixture.densities[d].sums, 1.0, mixture.densities[d].integrals[b])


@routine
def end_sum(mixture: Mixture, total: Sum) -> None:
    """Complete the gradient and the two matrices."""
    for v in range(len(total.gradient)):
        for u in range(v + 1):
            entry = total.information[v, u]
            total.information[u, v] = total.hessian[u, v] = total.hessian[v, u] = entry
    for d in range(len(mixture.densities)):
        density, coefficient = mixture.densities[d], mixture.variables[d]
        if density.status[IS_ON]:
            total.gradient[d] += normalise(density, density.sums)
            for j in range(len(density.slopes)):
                total.gradient[density.model.variable[j]] += coefficient * density.slopes[j]
            add_second_derivatives(density, coefficient, d, total.hessian)
