"""The yield form of shapes in bins: a cell's nominal yield is the sample's total times its share.

A sample's shape is a sum of *terms*, each a density with a fraction.
"""

import math

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, routine
from histlike.engine.linalg import add_scaled, fill
from histlike.engine.norms import add_norm_derivatives, nonzero
from histlike.engine.parts import (
    ADD_GRADIENT,
    ADD_HALF_HESSIAN,
    ADD_JACOBIAN,
    FILL_NOMINAL,
    Link,
    Part,
    PartState,
    linked,
)
from histlike.engine.shapes.density import (
    IS_ON,
    Density,
    DensityState,
    add_second_derivatives,
    new_density_state,
    normalise,
    set_variables,
)
from histlike.engine.state import BlockState
from histlike.engine.structs import Index, Matrix


class ShapeBins(Part):
    """The shapes of one channel. A sample that has one has a cell in every bin."""

    edges: Floats
    densities: tuple[Density, ...]
    input: Index  # by variable: a column of the block
    sample: Index  # by shape: a sample of the block
    term_start: Index  # by shape
    density: Index  # by term
    scale: Floats  # by term: the sample's total, times the fraction if that is a number
    fraction: Index  # by term: 1 + the variable that is its fraction, or else 0

    def link(self, n_shared: int) -> Link:
        n, n_cells = len(self.input), len(self.sample) * (len(self.edges) - 1)
        shapes = {"variables": (n,), "slopes": (n_cells, n), "force": (n,), "second": (n, n)}
        densities = tuple(new_density_state(each, self.edges) for each in self.densities)
        return linked(_run, ShapeBinsState.with_buffers(shapes, model=self, densities=densities))


class ShapeBinsState(PartState):
    model: ShapeBins
    densities: tuple[DensityState, ...]
    variables: Floats
    slopes: Matrix  # [cell of a shape, variable]: the derivative of the nominal yield
    force: Floats  # by variable: one sample's part of the gradient
    second: Matrix  # [variable, variable]


@routine
def _run(state: ShapeBinsState, block: BlockState, task: int, first: int, stop: int) -> float:
    model = state.model
    if task == FILL_NOMINAL:
        for v in range(len(model.input)):
            state.variables[v] = block.inputs[model.input[v]]
        for d in range(len(state.densities)):
            set_variables(state.densities[d], state.variables)
    for shape in range(len(model.sample)):
        if task == FILL_NOMINAL:
            _fill_nominal(state, block, shape)
        elif task == ADD_JACOBIAN and first <= model.sample[shape] < stop:
            _add_jacobian(state, block, shape)
        elif task == ADD_GRADIENT or task == ADD_HALF_HESSIAN:  # noqa: SIM109
            _fill_force(state, block, shape)
            for v in range(len(model.input) if task == ADD_GRADIENT else 0):
                block.gradient[model.input[v]] += state.force[v]
        if task == ADD_HALF_HESSIAN:
            _add_products_with_factors(state, block, shape)
            _add_second_derivatives(state, block, shape)
    return 0.0


@inline
def _cells(state: ShapeBinsState, block: BlockState, shape: int) -> tuple[int, Matrix]:
    """Return a shape's first cell, and the slopes of its cells."""
    n_bins = len(state.model.edges) - 1
    first = int(block.model.cells.start[state.model.sample[shape]])
    return first, state.slopes[shape * n_bins : (shape + 1) * n_bins]


@inline
def _fraction(state: ShapeBinsState, term: int) -> tuple[int, float]:
    """Return the variable that is a term's fraction and its value, or else −1 and 1."""
    at = int(state.model.fraction[term]) - 1
    return at, state.variables[at] if at >= 0 else 1.0


@inline
def _fill_nominal(state: ShapeBinsState, block: BlockState, shape: int) -> None:
    model, (first, slopes) = state.model, _cells(state, block, shape)
    for b in range(len(slopes)):
        block.nominal[first + b] = 0.0
        fill(slopes[b], 0.0)
    for term in range(model.term_start[shape], model.term_start[shape + 1]):
        density, scale = state.densities[int(model.density[term])], model.scale[term]
        at, fraction = _fraction(state, term)
        for b in range(len(slopes) if density.status[IS_ON] else 0):
            share = normalise(density, density.integrals[b])
            block.nominal[first + b] += scale * fraction * share
            if at >= 0:
                slopes[b, at] += scale * share
            for j in range(len(density.slopes)):
                slopes[b, density.model.variable[j]] += scale * fraction * density.slopes[j]


@inline
def _residual(block: BlockState, c: int) -> float:
    """Return the derivative of −ln L by a cell's nominal yield."""
    return float(block.rows.residual[block.model.cells.bin[c]] * block.sensitivity[c])


@inline
def _fill_force(state: ShapeBinsState, block: BlockState, shape: int) -> None:
    first, slopes = _cells(state, block, shape)
    fill(state.force, 0.0)
    for b in range(len(slopes)):
        add_scaled(state.force, _residual(block, first + b), slopes[b])


@inline
def _add_jacobian(state: ShapeBinsState, block: BlockState, shape: int) -> None:
    (first, slopes), column = _cells(state, block, shape), state.model.input
    for b in range(len(slopes)):
        row, sensitivity = block.model.cells.bin[first + b], block.sensitivity[first + b]
        for v in range(len(column)):
            block.jacobian[row, column[v]] += sensitivity * slopes[b, v]
    for k in range(len(block.kink_cell)):
        kink, b = block.model.n_bins + k, int(block.kink_cell[k]) - first
        if 0 <= b < len(slopes) and not math.isnan(block.lagrange[kink]):
            for v in range(len(column)):
                block.jacobian[kink, column[v]] += slopes[b, v]


@inline
def _add_products_with_factors(state: ShapeBinsState, block: BlockState, shape: int) -> None:
    """Add Σ r ∂²ν/∂x∂v for each factor x and variable v, given the sample's `force`."""
    (first, slopes), column = _cells(state, block, shape), state.model.input
    factors, sample = block.model.bin_factors, int(state.model.sample[shape])
    for v in range(len(column)):
        row = block.hessian[column[v]]
        add_norm_derivatives(block.model.norms, block.kappa[1], sample, state.force[v], row)
    for b in range(len(slopes)):
        for e in range(factors.start[first + b], factors.start[first + b + 1]):
            per_gamma = _residual(block, first + b) / nonzero(block.inputs[factors.input[e]])
            for v in range(len(column)):
                block.hessian[factors.input[e], column[v]] += per_gamma * slopes[b, v]


@inline
def _add_second_derivatives(state: ShapeBinsState, block: BlockState, shape: int) -> None:
    model, (first, slopes) = state.model, _cells(state, block, shape)
    for v in range(len(model.input)):
        fill(state.second[v], 0.0)
    for term in range(model.term_start[shape], model.term_start[shape + 1]):
        density, (at, fraction) = state.densities[int(model.density[term])], _fraction(state, term)
        if density.status[IS_ON]:
            fill(density.sums, 0.0)
            for b in range(len(slopes)):
                weight = model.scale[term] * _residual(block, first + b)
                add_scaled(density.sums, weight, density.integrals[b])
            add_second_derivatives(density, fraction, at, state.second)
    for v in range(len(model.input)):
        for u in range(len(model.input)):
            block.hessian[model.input[v], model.input[u]] += state.second[v, u] / 2
