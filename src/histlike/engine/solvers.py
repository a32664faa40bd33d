"""Two ways to solve for a Newton step, (curvature + diag(d)) x = b, with d = `state.diagonal`.

The Hessian is factorised with the per-bin parameters eliminated first. Where there are fewer bins
than parameters, the Gauss-Newton matrix diag(d) + JᵀWJ is far cheaper: by Woodbury's
identity only a matrix of bins × bins is factorised.

A parameter is held still by making its d `RIGID`, so neither solver needs a mask.
"""

import math

from histlike._util.arrays import Floats
from histlike.engine.jacobian import pull_back, push_forward
from histlike.engine.jit import flag, inline, kernel, over_blocks, routine
from histlike.engine.linalg import (
    add_column_products,
    add_row_products,
    add_scaled,
    cholesky,
    cholesky_solve,
    copy,
    dot,
    fill,
)
from histlike.engine.state import DENSE, FACTORISED, LOW_RANK, BlockState, State

RIGID = 2.0**400  # It outweighs any curvature, and its square root is exact.
STEP, CORRECTION = range(2)


@routine
def factorise(state: State, dense: bool) -> int:
    """Factorise the Hessian or the low-rank matrix, and return whether it is positive definite."""
    if not dense:
        return _factorise_low_rank(state)
    _eliminate_blocks(state)
    return _factorise_shared(state)


@routine
def solve(state: State, dense: bool, which: int) -> None:
    """Replace the step or its correction by the solution, given what `factorise` left."""
    x = state.step if which == STEP else state.correction
    if dense:
        _solve_hessian(state, x)
    else:
        _solve_low_rank(state, x)


@over_blocks
def _eliminate_blocks(state: State, first: int, stop: int) -> None:
    for number in range(first, stop):
        state.of_block[number] = _eliminate(state.blocks[number], state.diagonal)


@inline
def _eliminate(block: BlockState, d: Floats) -> bool:
    """Write the per-bin rows of the Cholesky factor, and above them the Schur complement."""
    model, factor, within = block.model, block.factor, block.factor_within_bin
    n_shared = model.n_shared
    for j in range(n_shared):
        copy(factor[j], block.hessian[j][: j + 1])
    for i in range(len(within)):
        first, row = int(model.per_bin.first[i]), factor[n_shared + i]
        copy(row, block.hessian[model.n_columns + i][:n_shared])
        pivot = block.within_bin[i, i - first] + d[model.value[model.n_columns + i]]
        for k in range(i - first):
            entry = block.within_bin[i, k] - dot(within[i][:k], within[first + k])
            within[i, k] = entry / within[first + k, k]
            pivot -= within[i, k] * within[i, k]
            add_scaled(row, -within[i, k], factor[n_shared + first + k])
        if not pivot > 0:
            return False
        within[i, i - first] = math.sqrt(pivot)
        inverse = 1 / within[i, i - first]
        for j in range(n_shared):
            row[j] *= inverse
    add_column_products(factor, flag(True), factor[n_shared:])
    return True


@kernel
def _factorise_shared(state: State) -> bool:
    matrix, several = state.shared_factor, len(state.blocks) > 1
    state.switches[FACTORISED] = 0
    for j in range(len(matrix) if several else 0):
        fill(matrix[j][: j + 1], 0.0)
    for number in range(len(state.blocks)):
        if not state.of_block[number]:
            return False
        block = state.blocks[number]
        shared = block.model.shared
        for j in range(len(shared) if several else 0):
            for k in range(j + 1):
                matrix[shared[j], shared[k]] += block.factor[j, k]
    for j in range(len(matrix)):
        matrix[j, j] += state.diagonal[state.model.shared[j]]
    state.switches[FACTORISED] = DENSE * cholesky(matrix)
    return bool(state.switches[FACTORISED])


@kernel
def _solve_hessian(state: State, x: Floats) -> None:
    shared, y = state.model.shared, state.by_shared
    for j in range(len(shared)):
        y[j] = x[shared[j]]
    for number in range(len(state.blocks)):
        _substitute_forward(state.blocks[number], x, y)
    cholesky_solve(state.shared_factor, y)
    for number in range(len(state.blocks)):
        _substitute_backward(state.blocks[number], y, x)
    for j in range(len(shared)):
        x[shared[j]] = y[j]


@inline
def _substitute_forward(block: BlockState, x: Floats, by_shared: Floats) -> None:
    model, within = block.model, block.factor_within_bin
    shared, own = block.by_input[0][: model.n_shared], block.by_input[1]
    fill(shared, 0.0)
    for i in range(len(within)):
        first, rest = int(model.per_bin.first[i]), x[model.value[model.n_columns + i]]
        for k in range(i - first):
            rest -= within[i, k] * own[first + k]
        own[i] = rest / within[i, i - first]
        add_scaled(shared, own[i], block.factor[model.n_shared + i])
    for j in range(len(shared)):
        by_shared[model.shared[j]] -= shared[j]


@inline
def _substitute_backward(block: BlockState, by_shared: Floats, x: Floats) -> None:
    model, within = block.model, block.factor_within_bin
    shared, own = block.by_input[0][: model.n_shared], block.by_input[1]
    for j in range(len(shared)):
        shared[j] = by_shared[model.shared[j]]
    for i in range(len(within) - 1, -1, -1):
        first = int(model.per_bin.first[i])
        value = (own[i] - dot(shared, block.factor[model.n_shared + i])) / within[i, i - first]
        x[model.value[model.n_columns + i]] = value
        for k in range(i - first):
            own[first + k] -= within[i, k] * value


@kernel
def _factorise_low_rank(state: State) -> bool:
    """Write the Cholesky factor of C = 1 + √W J diag(d)⁻¹ Jᵀ √W."""
    block, out, d = state.blocks[0], state.capacitance, state.diagonal
    model, weight, width = block.model, block.rows.weight, state.by_shared
    for j in range(model.n_shared):
        width[j] = 1 / math.sqrt(d[model.value[j]])
    for b in range(model.n_bins):
        root_weight = state.root_weight[b] = math.sqrt(weight[b])
        for j in range(model.n_shared):
            block.weighted[b, j] = root_weight * block.jacobian[b, j] * width[j]
        fill(out[b], 0.0)
        out[b, b] = 1.0
    for i in range(len(block.per_bin_jacobian)):
        b, slope = model.per_bin.bin[i], block.per_bin_jacobian[i]
        out[b, b] += weight[b] * slope * slope / d[model.value[model.n_columns + i]]
    add_row_products(out, block.weighted)
    state.switches[FACTORISED] = LOW_RANK * cholesky(out)
    return bool(state.switches[FACTORISED])


@kernel
def _solve_low_rank(state: State, x: Floats) -> None:
    """Replace x by (diag(d) + JᵀWJ)⁻¹x = (x − Jᵀ√W C⁻¹ √W J x/d)/d."""
    block, d, scaled = state.blocks[0], state.diagonal, state.scratch
    by_bin = block.by_row[: block.model.n_bins]
    for p in range(len(d)):
        scaled[p] = x[p] / d[p]
    push_forward(block, scaled, by_bin)
    for b in range(len(by_bin)):
        by_bin[b] *= state.root_weight[b]
    cholesky_solve(state.capacitance, by_bin)
    for b in range(len(by_bin)):
        by_bin[b] *= -state.root_weight[b]
    pull_back(block, by_bin, x)
    for p in range(len(d)):
        x[p] /= d[p]
