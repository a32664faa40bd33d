"""Each block's part of the Hessian: Jᵀ diag(w) J, plus Σ r ∇²ν if it is to be exact.

The constraints add only a diagonal, which the solver is given with the damping.
"""

import math

from histlike.engine.formulas import formula_hessians
from histlike.engine.jacobian import fold_columns
from histlike.engine.jit import flag, inline, kernel, over_blocks, routine
from histlike.engine.linalg import add_column_products, add_scaled, fill
from histlike.engine.norms import add_norm_derivatives, nonzero
from histlike.engine.parts import ADD_HALF_HESSIAN, run_parts
from histlike.engine.shifts import add_shift_slopes
from histlike.engine.state import EXACT, BlockState, State
from histlike.engine.terms import add_term_products


@routine
def fill_hessian(state: State, exact: bool) -> None:
    """Fill the lower triangles for the point that was last linearised."""
    state.switches[EXACT] = exact
    if exact and state.model.formulas.n_active:
        formula_hessians(state.model.formulas, state.tape)
    _fill_blocks(state)


@over_blocks
def _fill_blocks(state: State, first: int, stop: int) -> None:
    for number in range(first, stop):
        block = state.blocks[number]
        for i in range(len(block.hessian)):
            fill(block.hessian[i], 0.0)
        for i in range(len(block.within_bin)):
            fill(block.within_bin[i], 0.0)
        if state.switches[EXACT]:
            _add_products_of_modifiers(block)
            add_term_products(block)
            run_parts(block, ADD_HALF_HESSIAN)
            _complete_second_derivatives(state, block)
        _add_gauss_newton(block)


@kernel
def _add_products_of_modifiers(block: BlockState) -> None:
    """Add Σ r ∂²ν/∂x_j∂x_k for each pair of modifiers, once, to either [j, k] or [k, j].

    The second derivative by a factor and by another modifier is the factor's logarithmic
    derivative times ∂ν/∂x of the other. So each factor adds a multiple of the derivatives
    gathered so far to its row, and then joins them.
    """
    model, cells, norms = block.model, block.model.cells, block.model.norms
    of_sample, log_slope = block.by_input[0][: model.n_columns], block.kappa[1]
    for s in range(len(cells.start) - 1):
        fill(of_sample, 0.0)
        for c in range(cells.start[s], cells.start[s + 1]):
            r = block.rows.residual[cells.bin[c]]
            add_shift_slopes(model.shifts, block.q, c, r * block.sensitivity[c], of_sample)
            _add_products_with_bin_factors(block, s, c, r)
        for e in range(norms.start[s], norms.start[s + 1]):
            add_scaled(block.hessian[norms.input[e]], log_slope[e], of_sample)
            of_sample[norms.input[e]] += block.r_nu[s] * log_slope[e]


@inline
def _add_products_with_bin_factors(block: BlockState, s: int, c: int, r: float) -> None:
    model, factors = block.model, block.model.bin_factors
    for e in range(factors.start[c], factors.start[c + 1]):
        j = factors.input[e]
        row, r_per_gamma = block.hessian[j], r / nonzero(block.inputs[j])
        add_norm_derivatives(model.norms, block.kappa[1], s, r_per_gamma * block.cell[c], row)
        add_shift_slopes(model.shifts, block.q, c, r_per_gamma * block.sensitivity[c], row)
        for earlier in range(factors.start[c], e):
            k = factors.input[earlier]
            product = r_per_gamma * block.cell[c] / nonzero(block.inputs[k])
            if k < model.n_columns:
                row[k] += product
            else:
                i = j - model.n_columns
                block.within_bin[i, k - model.n_columns - model.per_bin.first[i]] += product


@kernel
def _complete_second_derivatives(state: State, block: BlockState) -> None:
    """Add each modifier's own second derivative, apply the chain rule, and make it symmetric."""
    model, hessian, formulas = block.model, block.hessian, state.model.formulas
    for j in range(model.n_columns):
        hessian[j, j] += block.second[j] / 2
    sources = model.source_column
    for column in range(model.n_shared, model.n_columns):
        e = model.value[column] - len(state.theta)
        slopes = state.tape.slope[formulas.source_start[e] : formulas.source_start[e + 1]]
        curvature = state.tape.hessian[formulas.hessian_start[e] :]
        for i in range(len(slopes)):
            add_scaled(hessian[sources[i]], slopes[i], hessian[column])
            for k in range(len(slopes)):
                own = block.gradient[column] * curvature[i * len(slopes) + k]
                hessian[sources[i], sources[k]] += own / 2
        sources = sources[len(slopes) :]
    fold_columns(state, block, hessian)
    for j in range(model.n_shared):
        for k in range(j + 1):
            hessian[j, k] += hessian[k, j]


@kernel
def _add_gauss_newton(block: BlockState) -> None:
    model, weight = block.model, block.rows.weight
    for row in range(len(weight)):
        root_weight = math.sqrt(weight[row])
        for j in range(model.n_shared):
            block.weighted[row, j] = root_weight * block.jacobian[row, j]
    add_column_products(block.hessian, flag(False), block.weighted)
    for i in range(len(block.within_bin)):
        b, first = model.per_bin.bin[i], int(model.per_bin.first[i])
        weighted = weight[b] * block.per_bin_jacobian[i]
        add_scaled(block.hessian[model.n_columns + i], weighted, block.jacobian[b])
        add_scaled(block.within_bin[i], weighted, block.per_bin_jacobian[first : i + 1])
