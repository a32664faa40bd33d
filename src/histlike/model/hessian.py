"""The exact Hessian, H = Jᵀ diag(w) J + Σ_b r_b ∇²ν_b + the constraints."""

import math
from typing import NamedTuple

import numpy as np

from histlike.arrays import Floats
from histlike.model.chain import add_tie_products, fold_products, substituted
from histlike.model.jit import kernel, subroutine
from histlike.model.lapack import add_column_products
from histlike.model.likelihood import Rates, Slopes, nonzero
from histlike.model.terms import Locals, Terms
from histlike.model.vectors import add_scaled, fill


class Arrowhead(NamedTuple):
    """The lower triangle of a symmetric matrix in which locals of different bins never meet."""

    rows: Floats  # [parameter, shared parameter]
    blocks: Floats  # [local, slot of a local in the same bin]


class HessianScratch(NamedTuple):
    by_cell: Floats  # a derivative by each shared parameter
    by_sample: Floats  # the same
    by_bin: Floats  # shaped as the Jacobian


@subroutine
def _add_products_of_modifiers(
    terms: Terms, theta: Floats, rates: Rates, r: Floats, scratch: HessianScratch, out: Arrowhead
) -> None:
    """Add Σ r ∂²ν/∂θ_j∂θ_k for each pair of modifiers, once, to either [j, k] or [k, j].

    The second derivative by a multiplicative modifier and an earlier one is the first's
    logarithmic derivative times ∂ν/∂θ of the other. So each modifier adds a multiple of the
    derivatives gathered so far to its row, and then joins them.
    """
    cells, normsys, histosys, factors, _, local, formulas, _ = terms
    theta = substituted(formulas, theta, rates.values)
    of_cell, of_sample, log_slope = scratch.by_cell, scratch.by_sample, rates.kappa[1]
    n_shared = len(of_cell)
    for s in range(len(cells.start) - 1):
        fill(of_sample, 0.0)
        tension = 0.0
        for c in range(cells.start[s], cells.start[s + 1]):
            r_nu = r[cells.bin[c]] * rates.cell[c]
            r_multiplier = r[cells.bin[c]] * rates.multiplier[c]
            tension += r_nu
            fill(of_cell, 0.0)
            for e in range(histosys.start[c], histosys.start[c + 1]):
                j = histosys.parameter[e]
                of_cell[j] = r_multiplier * (histosys.odd[e] + histosys.even[e] * rates.q[1, j])
                of_sample[j] += of_cell[j]
            for e in range(normsys.start[s], normsys.start[s + 1]):
                of_cell[normsys.parameter[e]] += r_nu * log_slope[e]

            for e in range(factors.start[c], factors.start[c + 1]):
                j = factors.parameter[e]
                inverse = 1 / nonzero(theta[j])
                add_scaled(out.rows[j], inverse, of_cell)
                if j < n_shared:
                    of_cell[j] += r_nu * inverse
                for earlier in range(factors.start[c], e):
                    k = factors.parameter[earlier]
                    if k >= n_shared:
                        slot = local.slot[k - n_shared]
                        out.blocks[j - n_shared, slot] += r_nu * inverse / nonzero(theta[k])

        for e in range(normsys.start[s], normsys.start[s + 1]):
            j = normsys.parameter[e]
            add_scaled(out.rows[j], log_slope[e], of_sample)
            of_sample[j] += tension * log_slope[e]


@kernel
def fill_hessian(
    terms: Terms,
    theta: Floats,
    rates: Rates,
    slopes: Slopes,
    scratch: HessianScratch,
    exact: bool,
    out: Arrowhead,
) -> None:
    """Fill `out`, given the `rates` and `slopes` of the same point. If not `exact`, with JᵀWJ."""
    rows, blocks, local = out.rows, out.blocks, terms.locals
    n_bins, n_shared = slopes.jacobian.shape
    for p in range(len(rows)):
        fill(rows[p], 0.0)
    for i in range(len(blocks)):
        fill(blocks[i], 0.0)

    if exact:
        _add_products_of_modifiers(terms, theta, rates, slopes.residual, scratch, out)
        fold_products(terms.formulas, rates.tape, rows)
        for j in range(n_shared):
            for k in range(j + 1):
                rows[j, k] += rows[k, j]
            rows[j, j] += slopes.bend[j]
        for i in range(len(blocks)):
            blocks[i, local.slot[i]] += slopes.bend[n_shared + i]

    for b in range(n_bins):
        root_weight = math.sqrt(slopes.weight[b])
        for j in range(n_shared):
            scratch.by_bin[b, j] = root_weight * slopes.jacobian[b, j]
    add_column_products(rows, 1.0, scratch.by_bin)
    add_tie_products(terms.formulas, rates.tape, rows)
    for i in range(len(blocks)):
        b = local.bin[i]
        weighted = slopes.weight[b] * slopes.local_jacobian[i]
        add_scaled(rows[n_shared + i], weighted, slopes.jacobian[b])
        for slot in range(local.slot[i] + 1):
            blocks[i, slot] += weighted * slopes.local_jacobian[local.members[b, slot]]


def dense(matrix: Arrowhead, local: Locals) -> Floats:
    """Return the whole symmetric matrix."""
    n_parameters, n_shared = matrix.rows.shape
    lower = np.zeros((n_parameters, n_parameters))
    lower[:, :n_shared] = np.tril(matrix.rows)
    i, slot = np.nonzero(np.arange(matrix.blocks.shape[1]) <= local.slot[:, None])
    lower[n_shared + i, n_shared + local.members[local.bin[i], slot]] = matrix.blocks[i, slot]
    return lower + np.tril(lower, -1).T
