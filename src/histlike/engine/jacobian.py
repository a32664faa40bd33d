"""The Jacobian J of each block's rows, and the scales of the parameters that follow from it."""

import math

from histlike._util.arrays import Floats
from histlike.engine.gaussian import whiten
from histlike.engine.jit import inline, kernel, over_blocks, routine
from histlike.engine.likelihood import bins_of
from histlike.engine.linalg import add_scaled, dot, fill
from histlike.engine.norms import add_norm_derivatives, nonzero
from histlike.engine.parts import ADD_JACOBIAN, WHITEN, run_parts
from histlike.engine.shifts import add_shift_slopes
from histlike.engine.state import FACTORISED, LOW_RANK, N_KINKS, BlockState, State
from histlike.engine.structs import Matrix
from histlike.engine.terms import add_term_jacobian

NO_INFORMATION = 1e-100  # A parameter with less than this has no effect on any bin.


@routine
def linearise(state: State) -> None:
    """Fill the Jacobians and the scales, for the point that was last differentiated."""
    if state.switches[FACTORISED] == LOW_RANK:  # Its solver reads the Jacobian.
        state.switches[FACTORISED] = 0
    _linearise_blocks(state)
    _gather_scales(state)


@over_blocks
def _linearise_blocks(state: State, first: int, stop: int) -> None:
    for number in range(first, stop):
        block = state.blocks[number]
        fill_jacobian(state, block, 0, len(block.r_nu))
        if len(block.model.gaussian.bin):
            fill(block.by_row, 1.0)
            whiten(block.model.gaussian, bins_of(block, state.counts), block.jacobian, block.by_row)
            for i in range(len(block.per_bin_jacobian)):
                block.per_bin_jacobian[i] *= block.by_row[block.model.per_bin.bin[i]]
        run_parts(block, WHITEN)
        _measure_inputs(state, block)


@kernel
def fill_jacobian(state: State, block: BlockState, first: int, stop: int) -> None:
    """Write the Jacobian of the summed yields of the samples from `first` up to `stop`."""
    model, cells, jacobian = block.model, block.model.cells, block.jacobian
    factors = model.bin_factors
    fill(block.per_bin_jacobian, 0.0)
    for row in range(len(jacobian)):
        fill(jacobian[row], 0.0)
    for s in range(first, stop):
        for c in range(cells.start[s], cells.start[s + 1]):
            of_bin, nu = jacobian[cells.bin[c]], block.cell[c]
            add_norm_derivatives(model.norms, block.kappa[1], s, nu, of_bin)
            add_shift_slopes(model.shifts, block.q, c, block.sensitivity[c], of_bin)
            for e in range(factors.start[c], factors.start[c + 1]):
                j = factors.input[e]
                if j < model.n_columns:
                    of_bin[j] += nu / nonzero(block.inputs[j])
                else:
                    block.per_bin_jacobian[j - model.n_columns] += nu / nonzero(block.inputs[j])
    for k in range(len(block.kink_cell)):
        if not math.isnan(block.lagrange[model.n_bins + k]):
            c = int(block.kink_cell[k])
            add_shift_slopes(model.shifts, block.q, c, 1.0, jacobian[model.n_bins + k])
    add_term_jacobian(block, first, stop)
    run_parts(block, ADD_JACOBIAN, first, stop)
    fold_columns(state, block, jacobian)


@kernel
def fold_columns(state: State, block: BlockState, matrix: Matrix) -> None:
    """Apply the chain rule: add each formula's column to those of its sources."""
    formulas, model, k = state.model.formulas, block.model, 0
    for column in range(model.n_shared, model.n_columns):
        e = model.value[column] - len(state.theta)
        for i in range(formulas.source_start[e], formulas.source_start[e + 1]):
            for row in range(len(matrix)):
                matrix[row, model.source_column[k]] += matrix[row, column] * state.tape.slope[i]
            k += 1


@inline
def _measure_inputs(state: State, block: BlockState) -> None:
    """Write each input's Fisher information, without and with the pre-fit uncertainties."""
    model, jacobian = block.model, block.jacobian
    information, with_prefit, variance = block.by_input[0], block.by_input[1], block.weighted[0]
    fill(information, 0.0)
    fill(with_prefit, 0.0)
    for j in range(model.n_shared):
        variance[j] = state.model.constraints.variance[model.value[j]]
    for b in range(model.n_bins):
        precision, prefit = block.rows.precision[b], 0.0
        for j in range(model.n_shared):
            prefit += jacobian[b, j] * jacobian[b, j] * variance[j]
        total = precision / (1 + precision * prefit)
        for j in range(model.n_columns):
            information[j] += jacobian[b, j] * jacobian[b, j] * precision
            with_prefit[j] += jacobian[b, j] * jacobian[b, j] * total
    for i in range(len(block.per_bin_jacobian)):
        slope, j = block.per_bin_jacobian[i], model.n_columns + i
        information[j] = with_prefit[j] = slope * slope * block.rows.precision[model.per_bin.bin[i]]


@kernel
def _gather_scales(state: State) -> None:
    """Fill `information` and `natural_precision`.

    The natural range of a constrained parameter is its width. That of a free factor is its
    size or, where that is larger, the change that shows above the pre-fit uncertainty.
    """
    precision, variance = state.natural_precision, state.model.constraints.variance
    fill(state.information, 0.0)
    fill(precision, 0.0)
    for number in range(len(state.blocks)):
        block = state.blocks[number]
        for i in range(len(block.inputs)):
            state.information[block.model.value[i]] += block.by_input[0, i]
            precision[block.model.value[i]] += block.by_input[1, i]
    n = len(variance)
    for v in range(len(precision)):
        if v < n and variance[v] > 0:
            precision[v] = 1 / variance[v]
        else:
            resolution = 1 / precision[v] if precision[v] > NO_INFORMATION else 1.0
            precision[v] = 1 / (state.values[v] * state.values[v] + resolution)

    # Where a formula has no slope, as k² at 0, its curvature sets the range of its input.
    formulas = state.model.formulas
    for e in range(formulas.n_active - 1, -1, -1):
        for i in range(formulas.input_start[e], formulas.input_start[e + 1]):
            v, curved = (
                formulas.input[i],
                formulas.typical_curvature[i] * math.sqrt(precision[n + e]),
            )
            precision[v] = max(precision[v], curved / (1 + curved * state.values[v] ** 2))

    for number in range(len(state.blocks) if state.switches[N_KINKS] else 0):
        pull_back(state.blocks[number], state.blocks[number].excess, state.gradient)


@kernel
def push_forward(block: BlockState, step: Floats, out: Floats) -> None:
    """Write J·step, the change of each row to first order."""
    model, shared = block.model, block.by_input[0][: block.model.n_shared]
    for j in range(len(shared)):
        shared[j] = step[model.value[j]]
    for row in range(len(out)):
        out[row] = dot(shared, block.jacobian[row])
    for i in range(len(block.per_bin_jacobian)):
        change = step[model.value[model.n_columns + i]]
        out[model.per_bin.bin[i]] += block.per_bin_jacobian[i] * change


@kernel
def pull_back(block: BlockState, by_row: Floats, out: Floats) -> None:
    """Add Jᵀ·by_row to a vector over all parameters."""
    model, columns = block.model, block.by_input[0][: block.model.n_columns]
    fill(columns, 0.0)
    for row in range(len(by_row)):
        add_scaled(columns, by_row[row], block.jacobian[row])
    for j in range(model.n_shared):
        out[model.value[j]] += columns[j]
    for i in range(len(block.per_bin_jacobian)):
        force = block.per_bin_jacobian[i] * by_row[model.per_bin.bin[i]]
        out[model.value[model.n_columns + i]] += force
