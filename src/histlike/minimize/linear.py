"""Two ways to solve for a Newton step, (curvature + diag(d)) x = b.

The exact Hessian is factorised with its locals eliminated first. Where there are fewer bins
than parameters, the Gauss-Newton matrix diag(d) + JᵀWJ is far cheaper: by Woodbury's
identity only a matrix of bins × bins is factorised.

A parameter is held still by making its d `RIGID`, so neither solver needs a mask.
"""

import math

from histlike.arrays import Floats
from histlike.model.hessian import Arrowhead
from histlike.model.jit import kernel, subroutine
from histlike.model.lapack import add_column_products, add_row_products, cholesky, cholesky_solve
from histlike.model.likelihood import Slopes, pull_back, push_forward
from histlike.model.terms import Locals
from histlike.model.vectors import add_scaled, dot, fill

RIGID = 2.0**400


@kernel
def factorise_hessian(hessian: Arrowhead, local: Locals, d: Floats, out: Arrowhead) -> bool:
    """Write the Cholesky factor of H + diag(d), and return whether there is one."""
    rows, blocks = out
    n_shared = rows.shape[1]
    for p in range(len(rows)):
        for j in range(n_shared):
            rows[p, j] = hessian.rows[p, j]
    for j in range(n_shared):
        rows[j, j] += d[j]

    for i in range(len(blocks)):
        row, pivot = rows[n_shared + i], hessian.blocks[i, local.slot[i]] + d[n_shared + i]
        for slot in range(local.slot[i]):
            k = local.members[local.bin[i], slot]
            entry = hessian.blocks[i, slot]
            for earlier in range(slot):
                entry -= blocks[i, earlier] * blocks[k, earlier]
            blocks[i, slot] = entry / blocks[k, slot]
            pivot -= blocks[i, slot] ** 2
            add_scaled(row, -blocks[i, slot], rows[n_shared + k])
        if not pivot > 0:
            return False
        blocks[i, local.slot[i]] = root = math.sqrt(pivot)
        for j in range(n_shared):
            row[j] /= root

    add_column_products(rows, -1.0, rows[n_shared:])  # the Schur complement
    return cholesky(rows)


@kernel
def solve_hessian(factor: Arrowhead, local: Locals, x: Floats) -> None:
    """Replace x by (H + diag(d))⁻¹x."""
    rows, blocks = factor
    n_shared, n_locals = rows.shape[1], len(blocks)
    for i in range(n_locals):
        p = n_shared + i
        for slot in range(local.slot[i]):
            x[p] -= blocks[i, slot] * x[n_shared + local.members[local.bin[i], slot]]
        x[p] /= blocks[i, local.slot[i]]
        add_scaled(x, -x[p], rows[p])
    cholesky_solve(rows, x)
    for i in range(n_locals - 1, -1, -1):
        p = n_shared + i
        x[p] = (x[p] - dot(rows[p], x)) / blocks[i, local.slot[i]]
        for slot in range(local.slot[i]):
            x[n_shared + local.members[local.bin[i], slot]] -= blocks[i, slot] * x[p]


@subroutine
def factorise_low_rank(
    slopes: Slopes, local: Locals, d: Floats, scaled: Floats, out: Floats
) -> bool:
    """Write the Cholesky factor of C = 1 + √W J diag(d)⁻¹ Jᵀ √W. `scaled` is scratch."""
    n_bins, n_shared = slopes.jacobian.shape
    width = scaled[n_bins - 1]  # the last row is not needed until last
    for j in range(n_shared):
        width[j] = 1 / math.sqrt(d[j])
    for b in range(n_bins):
        root_weight = math.sqrt(slopes.weight[b])
        for j in range(n_shared):
            scaled[b, j] = root_weight * slopes.jacobian[b, j] * width[j]
        fill(out[b], 0.0)
        out[b, b] = 1.0
    for i in range(len(local.bin)):
        b = local.bin[i]
        out[b, b] += slopes.weight[b] * slopes.local_jacobian[i] ** 2 / d[n_shared + i]
    add_row_products(out, scaled)
    return cholesky(out)


@subroutine
def solve_low_rank(
    factor: Floats, slopes: Slopes, local: Locals, d: Floats, by_bin: Floats, x: Floats
) -> None:
    """Replace x by (diag(d) + JᵀWJ)⁻¹x = (x − Jᵀ√W C⁻¹ √W J x/d)/d. `by_bin` is scratch."""
    for p in range(len(x)):
        x[p] /= d[p]
    push_forward(slopes, local, x, by_bin)
    for b in range(len(by_bin)):
        by_bin[b] *= math.sqrt(slopes.weight[b])
    cholesky_solve(factor, by_bin)
    for b in range(len(by_bin)):
        by_bin[b] *= -math.sqrt(slopes.weight[b])
    for p in range(len(x)):
        x[p] *= d[p]
    pull_back(slopes, local, by_bin, x)
    for p in range(len(x)):
        x[p] /= d[p]
