"""The value of the likelihood and its gradient.

The kernels compute ΔNLL = −ln L + ln L_saturated. It is a sum of deviances that is near 0 at
a good fit, and so keeps its digits however many events there are.
"""

import math

from histlike._util.arrays import Floats
from histlike.engine.bin_factors import add_bin_factor_slopes, bin_factor_of
from histlike.engine.constraints import constraint_derivatives, constraint_value
from histlike.engine.formulas import differentiate_formulas, evaluate_formulas
from histlike.engine.gaussian import gaussian_derivatives, gaussian_value
from histlike.engine.jit import inline, kernel, over_blocks, routine
from histlike.engine.kinks import linearise_kinks
from histlike.engine.linalg import copy, fill
from histlike.engine.norms import add_norm_derivatives, interpolate_norms, norm_of
from histlike.engine.parts import (
    ADD_GRADIENT,
    BEFORE_KINKS,
    BEGIN_GRADIENT,
    DATA_VALUE,
    FILL_NOMINAL,
    FILL_RESIDUALS,
    FINISH_RATES,
    run_parts,
)
from histlike.engine.poisson import poisson_derivatives, poisson_value
from histlike.engine.shifts import (
    add_odd_even_sums,
    add_shift_derivatives,
    interpolate_shifts,
    shift_of,
)
from histlike.engine.state import N_KINKS, BlockState, State
from histlike.engine.templates import net_residual
from histlike.engine.terms import add_term_gradient, apply_terms
from histlike.engine.tolerances import RATE_FLOOR

AT_THETA, AT_TRIAL = range(2)


@inline
def bins_of(block: BlockState, by_bin: Floats) -> Floats:
    """Return a block's part of an array over all bins."""
    return by_bin[block.model.first_bin : block.model.first_bin + block.model.n_bins]


@routine
def evaluate(state: State, where: int) -> float:
    """Return ΔNLL at θ or at the trial point, or infinity where L is 0. The yields are kept."""
    finite = _fill_values(state, state.trial if where == AT_TRIAL else state.theta)
    _evaluate_blocks(state)
    total = _add_up(state)
    state.delta_nll[0] = total if finite and total < math.inf else math.inf
    return float(state.delta_nll[0])


@kernel
def _fill_values(state: State, theta: Floats) -> bool:
    formulas = state.model.formulas
    copy(state.values, theta)
    return evaluate_formulas(formulas, formulas.n_active, state.tape, state.values)


@over_blocks
def _evaluate_blocks(state: State, first: int, stop: int) -> None:
    for number in range(first, stop):
        block = state.blocks[number]
        for i in range(len(block.inputs)):
            block.inputs[i] = state.values[block.model.value[i]]
        rates = bins_of(block, state.rates)
        run_parts(block, FILL_NOMINAL)
        _fill_yields(block, rates)
        apply_terms(block, rates)
        state.of_block[number] = _data_terms(block, bins_of(block, state.counts), rates)
        state.of_block[number] += run_parts(block, DATA_VALUE)


@inline
def _fill_yields(block: BlockState, rates: Floats) -> None:
    model, cells = block.model, block.model.cells
    interpolate_norms(model.norms, block.inputs, block.kappa)
    interpolate_shifts(model.shifts, block.inputs, block.q)
    fill(rates, 0.0)
    for s in range(len(cells.start) - 1):
        norm = block.norm[s] = norm_of(model.norms, block.kappa, s)
        for c in range(cells.start[s], cells.start[s + 1]):
            multiplier = norm * bin_factor_of(model.bin_factors, block.inputs, c)
            template = block.nominal[c] + shift_of(model.shifts, block.q, c)
            sensitivity = 0.0 if template < cells.floor[c] else multiplier
            block.template[c], block.multiplier[c] = template, multiplier
            block.sensitivity[c], block.cell[c] = sensitivity, sensitivity * template
            rates[cells.bin[c]] += sensitivity * template
    if len(block.links):
        copy(block.by_row, rates)
        run_parts(block, FINISH_RATES)
        copy(rates, block.by_row[: len(rates)])


@inline
def _data_terms(block: BlockState, counts: Floats, rates: Floats) -> float:
    poisson = poisson_value(block.model.poisson, counts, rates, block.rows)
    return poisson + gaussian_value(block.model.gaussian, counts, rates, block.rows)


@kernel
def _add_up(state: State) -> float:
    """Sum the blocks in their order, so that the digits do not depend on the threads."""
    total = constraint_value(state.model.constraints, state.auxdata, state.values)
    for number in range(len(state.blocks)):
        total += state.of_block[number]
    return total


@kernel
def change_if_clipped(state: State) -> float:
    """Return the change of ΔNLL at the last point if no template that begins ≥ 0 went below 0."""
    change = 0.0
    for number in range(len(state.blocks)):
        block = state.blocks[number]
        cells, counts = block.model.cells, bins_of(block, state.counts)
        rates, any_negative = block.by_row[: len(counts)], False
        copy(rates, bins_of(block, state.rates))
        for c in range(len(cells.bin)):
            if cells.floor[c] < block.template[c] < 0 <= cells.nominal[c]:
                rates[cells.bin[c]] -= block.cell[c]
                any_negative = True
        for b in range(len(rates)):  # A rate that was clipped and is now 0 changes nothing.
            if abs(rates[b]) < RATE_FLOOR:
                rates[b] = min(rates[b], bins_of(block, state.rates)[b])
        if any_negative:
            change += _data_terms(block, counts, rates)
            change -= _data_terms(block, counts, bins_of(block, state.rates))
    return change


@routine
def differentiate(state: State) -> None:
    """Fill the gradient and `second` for the point that was last evaluated."""
    _differentiate_blocks(state)
    _gather_gradient(state)


@over_blocks
def _differentiate_blocks(state: State, first: int, stop: int) -> None:
    for number in range(first, stop):
        block = state.blocks[number]
        counts, rates = bins_of(block, state.counts), bins_of(block, state.rates)
        poisson_derivatives(block.model.poisson, counts, rates, block.rows)
        gaussian_derivatives(block.model.gaussian, counts, block.rows)
        run_parts(block, FILL_RESIDUALS)
        if state.switches[N_KINKS]:
            run_parts(block, BEFORE_KINKS)
            linearise_kinks(block, counts)
        pull_back_residuals(block)


@kernel
def pull_back_residuals(block: BlockState) -> None:
    """Write Σ r ∂ν/∂x and Σ r ∂²ν/∂x² for each input x, without forming the Jacobian."""
    model, cells = block.model, block.model.cells
    fill(block.gradient, 0.0)
    fill(block.second, 0.0)
    for i in range(len(block.odd_even_sums)):
        block.odd_even_sums[i, 0] = block.odd_even_sums[i, 1] = 0.0
    fill(block.r_nu, 0.0)
    run_parts(block, BEGIN_GRADIENT)
    for s in range(len(cells.start) - 1):
        r_nu = block.r_nu[s]
        for c in range(cells.start[s], cells.start[s + 1]):
            r = block.rows.residual[cells.bin[c]]
            r_nu += r * block.cell[c]
            force = net_residual(block, c) * block.sensitivity[c]
            add_odd_even_sums(model.shifts, c, force, block.odd_even_sums)
            add_bin_factor_slopes(
                model.bin_factors, block.inputs, c, r * block.cell[c], block.gradient
            )
        add_norm_derivatives(model.norms, block.kappa[1], s, r_nu, block.gradient)
        add_norm_derivatives(model.norms, block.kappa[2], s, r_nu, block.second)
        block.r_nu[s] = r_nu
    add_shift_derivatives(model.shifts, block.q, block.odd_even_sums, block.gradient, block.second)
    add_term_gradient(block)
    run_parts(block, ADD_GRADIENT)


@kernel
def _gather_gradient(state: State) -> None:
    constraint_derivatives(
        state.model.constraints, state.auxdata, state.values, state.gradient, state.second
    )
    copy(state.constraint_second, state.second[: len(state.theta)])
    _add_block_gradients(state)


@kernel
def differentiate_rates(state: State, weights: Floats) -> None:
    """Fill the gradient with that of Σ weights·ν, for the point that was last evaluated."""
    for number in range(len(state.blocks)):
        block = state.blocks[number]
        fill(block.rows.residual, 0.0)  # The weights may leave out the hidden bins.
        copy(block.rows.residual, bins_of(block, weights))
        pull_back_residuals(block)
    fill(state.gradient, 0.0)
    _add_block_gradients(state)


@kernel
def _add_block_gradients(state: State) -> None:
    """Add the gradient of each block, and apply the chain rule of the formulas."""
    n, formulas = len(state.theta), state.model.formulas
    fill(state.gradient[n:], 0.0)
    for number in range(len(state.blocks)):
        block = state.blocks[number]
        for i in range(len(block.inputs)):
            state.gradient[block.model.value[i]] += block.gradient[i]
            state.second[block.model.value[i]] += block.second[i]
    differentiate_formulas(formulas, formulas.n_active, state.tape)
    for e in range(formulas.n_active):
        for i in range(formulas.source_start[e], formulas.source_start[e + 1]):
            state.gradient[formulas.source[i]] += state.gradient[n + e] * state.tape.slope[i]
