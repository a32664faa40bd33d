"""The yield form of a template that has a floor, keeps its total, or is shifted in its logarithm.

These are the templates of CMS Combine (arXiv:2404.06614). With x = nominal + ΣΔ as in any cell,

    t = floor + max(x, 0)  or  t = exp(x),    Z = total/Σt  or  Z = 1,    ν_c = N · G · Z · t.

So a cell's nominal is its yield less the floor, or the logarithm of its yield. The floor of a
logarithmic template applies to Z·t. The other forms take Z for a constant, and the kernels
here add what its derivatives contribute.
"""

import math

from histlike.engine.jit import inline, kernel
from histlike.engine.linalg import add_scaled, fill
from histlike.engine.norms import add_norm_derivatives, nonzero
from histlike.engine.shifts import add_shift_slopes
from histlike.engine.state import BlockState

# A logarithmic template that is on its floor still counts in Σt. Its `sensitivity` is made
# negligible by this factor and is not set to 0, so that `per_total` can undo that.
_ON_FLOOR = 2.0**-100
_LEAST_DIVISOR = 1e-250


@kernel
def reshape_templates(block: BlockState) -> None:
    """Replace the yields of these samples, which so far are those of plain templates."""
    templates, cells = block.model.templates, block.model.cells
    for k in range(len(templates.sample)):
        s, floor, is_log = templates.sample[k], templates.floor[k], templates.is_logarithmic[k]
        summed = 0.0
        for c in range(cells.start[s], cells.start[s + 1]):
            if is_log:
                block.template[c] = block.cell[c] = math.exp(block.template[c])
                block.sensitivity[c] = block.multiplier[c] * block.template[c]
            else:
                block.cell[c] = floor + max(block.template[c], 0.0)
            summed += block.cell[c]
        scale = templates.total[k] / summed if templates.total[k] > 0 else 1.0
        for c in range(cells.start[s], cells.start[s + 1]):
            on_floor = is_log and scale * block.cell[c] < floor
            block.multiplier[c] *= scale
            passed = _ON_FLOOR if on_floor else 1.0
            block.sensitivity[c] *= scale * passed
            divisor = summed * block.multiplier[c] * passed
            moves_total = templates.total[k] > 0 and abs(divisor) > _LEAST_DIVISOR
            block.per_total[c] = 1 / divisor if moves_total else 0.0
            block.cell[c] = block.multiplier[c] * (floor / scale if on_floor else block.cell[c])
            block.scaled[c] = 0.0 if on_floor else block.cell[c]


@inline
def _scaled_sum(block: BlockState, sample: int) -> float:
    """Return Σ r ν_c over the cells of a sample that are in proportion to Z."""
    cells, total = block.model.cells, 0.0
    for c in range(cells.start[sample], cells.start[sample + 1]):
        total += block.rows.residual[cells.bin[c]] * block.scaled[c]
    return total


@kernel
def fill_mean_residuals(block: BlockState) -> None:
    """Write the residual of the yield that a rise of each template takes from the whole sample."""
    templates, cells = block.model.templates, block.model.cells
    for k in range(len(templates.sample)):
        s = templates.sample[k]
        r_nu = _scaled_sum(block, s)
        for c in range(cells.start[s], cells.start[s + 1]):
            block.mean_residual[c] = r_nu * block.per_total[c]


@inline
def net_residual(block: BlockState, cell: int) -> float:
    """Return the slope of −ln L by the yield that a cell's template adds, with Z following."""
    r = block.rows.residual[block.model.cells.bin[cell]]
    return float(r - block.mean_residual[cell] if len(block.mean_residual) else r)


@kernel
def add_template_slopes(block: BlockState, first: int, stop: int) -> None:
    """Write ∇ ln Z of the samples from `first` up to `stop`, and add its part of the Jacobian."""
    model, templates, cells = block.model, block.model.templates, block.model.cells
    for k in range(len(templates.sample)):
        s, z = templates.sample[k], block.scale_slopes[k]
        if first <= s < stop and templates.total[k] > 0:
            fill(z, 0.0)
            for c in range(cells.start[s], cells.start[s + 1]):
                weight = -block.sensitivity[c] * block.per_total[c]
                add_shift_slopes(model.shifts, block.q, c, weight, z)
            for c in range(cells.start[s], cells.start[s + 1]):
                add_scaled(block.jacobian[cells.bin[c]], block.scaled[c], z)


@kernel
def add_template_products(block: BlockState) -> None:
    """Add the second derivatives that involve Z or exp, once for each pair as `hessian` does."""
    model, templates, cells = block.model, block.model.templates, block.model.cells
    shifts, factors, others = model.shifts, model.bin_factors, block.by_input[0][: model.n_columns]
    for k in range(len(templates.sample)):
        s, z = templates.sample[k], block.scale_slopes[k]
        for c in range(cells.start[s], cells.start[s + 1] if templates.is_logarithmic[k] else 0):
            half = net_residual(block, c) * block.sensitivity[c] / 2
            for e in range(shifts.start[c], shifts.start[c + 1]):
                i = shifts.interpolant[e]
                weight = half * (shifts.odd[e] + shifts.even[e] * block.q[i, 2])
                add_shift_slopes(shifts, block.q, c, weight, block.hessian[shifts.input[i]])
        if not templates.total[k] > 0:
            continue
        fill(others, 0.0)
        add_norm_derivatives(model.norms, block.kappa[1], s, _scaled_sum(block, s), others)
        for c in range(cells.start[s], cells.start[s + 1]):
            weight = net_residual(block, c) * block.sensitivity[c]
            add_shift_slopes(shifts, block.q, c, weight, others)
            r_nu = block.rows.residual[cells.bin[c]] * block.scaled[c]
            for e in range(factors.start[c], factors.start[c + 1]):
                j = factors.input[e]
                add_scaled(block.hessian[j], r_nu / nonzero(block.inputs[j]), z)
        for j in range(len(z)):
            if z[j] != 0:
                add_scaled(block.hessian[j], z[j], others)
