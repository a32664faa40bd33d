"""The yield form that adds Σ formula × template to a sample, as in an EFT or a morphing.

With S for that sum and D for the cell's shifts, the template becomes

    nominal + S + D · (1 + S / nominal),

so a histosys keeps its size relative to the yield. Where the nominal yield is 0 it has no relative
size, and is added as it is. Each function here completes what the other forms have computed.
"""

from histlike._util.arrays import Floats
from histlike.engine.compiled import Terms
from histlike.engine.jit import inline, kernel
from histlike.engine.linalg import add_scaled, fill
from histlike.engine.norms import INFINITESIMAL, nonzero
from histlike.engine.state import BlockState

# The columns of `BlockState.term_slopes`: ∂ν_c/∂S and ∂²ν_c/∂S∂D.
_BY_SUM, _BY_SUM_AND_SHIFT = range(2)


@kernel
def apply_terms(block: BlockState, rates: Floats) -> None:
    """Add the terms to the yields of their cells, and to the rates."""
    terms, cells = block.model.terms, block.model.cells
    for i in range(len(terms.cell)):
        c, total = terms.cell[i], 0.0
        for e in range(terms.start[i], terms.start[i + 1]):
            total += terms.template[e] * block.inputs[terms.input[e]]
        inverse = 1 / cells.nominal[c] if abs(cells.nominal[c]) > INFINITESIMAL else 0.0
        slope = block.cell[c] * inverse if inverse else block.multiplier[c]
        block.term_slopes[i, _BY_SUM] = slope
        block.term_slopes[i, _BY_SUM_AND_SHIFT] = block.sensitivity[c] * inverse
        block.multiplier[c] *= 1 + total * inverse
        block.sensitivity[c] *= 1 + total * inverse
        block.cell[c] += slope * total
        rates[cells.bin[c]] += slope * total


@inline
def _add_templates(terms: Terms, i: int, scale: float, out: Floats) -> None:
    """Add scale·∂S/∂x to `out`, for the cell at `i`."""
    for e in range(terms.start[i], terms.start[i + 1]):
        out[terms.input[e]] += scale * terms.template[e]


@kernel
def add_term_gradient(block: BlockState) -> None:
    """Add Σ r ∂ν/∂x for the input x of each term."""
    terms = block.model.terms
    for i in range(len(terms.cell)):
        r = block.rows.residual[block.model.cells.bin[terms.cell[i]]]
        _add_templates(terms, i, r * block.term_slopes[i, _BY_SUM], block.gradient)


@kernel
def add_term_jacobian(block: BlockState, first: int, stop: int) -> None:
    """Add the terms of the samples from `first` up to `stop` to the Jacobian."""
    terms = block.model.terms
    for i in range(len(terms.cell)):
        if first <= terms.sample[i] < stop:
            row = block.jacobian[block.model.cells.bin[terms.cell[i]]]
            _add_templates(terms, i, block.term_slopes[i, _BY_SUM], row)


@kernel
def add_term_products(block: BlockState) -> None:
    """Add Σ r ∂²ν/∂x_j∂x_k to [j, k], for each modifier j and each term k of one sample."""
    model, terms, hessian = block.model, block.model.terms, block.hessian
    norms, factors, shifts = model.norms, model.bin_factors, model.shifts
    of_sample = block.by_input[0][: model.n_columns]
    for i in range(len(terms.cell)):
        c, s = terms.cell[i], terms.sample[i]
        r = block.rows.residual[model.cells.bin[c]]
        by_sum = r * block.term_slopes[i, _BY_SUM]
        for e in range(factors.start[c], factors.start[c + 1]):
            j = factors.input[e]
            _add_templates(terms, i, by_sum / nonzero(block.inputs[j]), hessian[j])
        for e in range(shifts.start[c], shifts.start[c + 1]):
            k = shifts.interpolant[e]
            slope = shifts.odd[e] + shifts.even[e] * block.q[k, 2]
            scale = r * block.term_slopes[i, _BY_SUM_AND_SHIFT] * slope
            _add_templates(terms, i, scale, hessian[shifts.input[k]])
        # The norms are the same for all cells of a sample, so those are summed first.
        if i == 0 or terms.sample[i - 1] != s:
            fill(of_sample, 0.0)
        _add_templates(terms, i, by_sum, of_sample)
        if i + 1 == len(terms.cell) or terms.sample[i + 1] != s:
            for e in range(norms.start[s], norms.start[s + 1]):
                add_scaled(hessian[norms.input[e]], block.kappa[1, e], of_sample)
