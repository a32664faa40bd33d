"""The inverse of the Hessian, in a form whose size is linear in the bins."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike.engine import entry
from histlike.engine import tolerances as tol
from histlike.engine.evaluator import Evaluator
from histlike.engine.jit import kernel
from histlike.engine.kinks import holds_at_kink, jump
from histlike.engine.linalg import add_scaled, cholesky_invert, copy
from histlike.engine.solvers import RIGID
from histlike.engine.state import N_KINKS, BlockState, State
from histlike.engine.structs import Matrix

_WELL_MEASURED = 0.01  # Below this share of its variance from the damping, no parameter is flat.
_NOTICEABLE_KINK = 0.02  # the share of a parameter's variance that a kink must take to matter


class PerBinCovariance(NamedTuple):
    """A block's per-bin parameters are `response` · shared, plus errors of their own."""

    parameters: Indices
    shared: Indices  # the block's rows of `Covariance.of_shared`
    response: Floats  # [per-bin parameter, shared parameter]
    root: Floats  # [i, k]: the response of i to the unit error number `first[i] + k`
    first: Indices

    def times(self, vectors: Floats) -> Floats:
        """Return the product of the covariance of the own errors with columns over `parameters`."""
        if self.root.shape[1] == 1:
            return self.root**2 * vectors
        errors, result = np.zeros((2, len(vectors) + self.root.shape[1], vectors.shape[1]))
        for k, column in enumerate(self.root.T):
            np.add.at(errors, self.first + k, column[:, None] * vectors)
        for k, column in enumerate(self.root.T):
            result[: len(vectors)] += column[:, None] * errors[self.first + k]
        product: Floats = result[: len(vectors)]
        return product


@dataclass(frozen=True, slots=True, eq=False)
class Covariance:
    """The covariance V of all parameters. Those that are held have no variance."""

    varied: Mask
    shared: Indices
    of_shared: Floats
    blocks: tuple[PerBinCovariance, ...]

    def _with_per_bin(self) -> list[PerBinCovariance]:
        return [block for block in self.blocks if len(block.parameters)]

    def variances(self) -> Floats:
        variances = np.zeros(len(self.varied))
        variances[self.shared] = self.of_shared.diagonal()
        for block in self._with_per_bin():
            carried = block.response @ self.among(block.shared) * block.response
            variances[block.parameters] = carried.sum(axis=1) + (block.root**2).sum(axis=1)
        return np.maximum(variances, 0)

    def among(self, rows: Indices) -> Floats:
        """Return the covariance of some of the shared parameters."""
        whole = len(rows) == len(self.shared) and self.blocks
        return self.of_shared if whole else self.of_shared[np.ix_(rows, rows)]

    def times(self, vectors: Floats) -> Floats:
        """Return V times a matrix. Its rows of zeros cost next to nothing."""
        result, forces = np.zeros(vectors.shape), vectors[self.shared]
        for block in self._with_per_bin():
            if (own := vectors[block.parameters]).any():
                forces[block.shared] += block.response.T @ own
                result[block.parameters] = block.times(own)
        pushed = forces.any(axis=1)
        return self._add_shifts(result, self.of_shared[pushed].T @ forces[pushed])

    def _add_shifts(self, result: Floats, shifts: Floats) -> Floats:
        """Set the shifts of the shared parameters, and add the per-bin ones' response to them."""
        result[self.shared] = shifts
        for block in self._with_per_bin():
            result[block.parameters] += block.response @ shifts[block.shared]
        return result

    def columns(self, indices: Indices | list[int]) -> Floats:
        """Return the covariance of some parameters with every other, as columns."""
        return self.times((np.arange(len(self.varied))[:, None] == indices).astype(float))

    def column(self, index: int) -> Floats:
        """Return one column. Unlike those of `columns`, its digits depend on no other."""
        if len(row := (self.shared == index).nonzero()[0]):
            return self._add_shifts(np.zeros(len(self.varied)), self.of_shared[row[0]])
        return self.columns([index])[:, 0]

    def matrix(self) -> Floats:
        n = len(self.varied)
        matrix, with_shared = np.zeros((n, n)), np.zeros((n, len(self.shared)))
        with_shared[self.shared] = self.of_shared
        for block in self._with_per_bin():
            with_shared[block.parameters] = block.response @ self.of_shared[block.shared]
        matrix[self.shared] = with_shared.T
        for block in self._with_per_bin():
            own = block.parameters
            matrix[own] = block.response @ with_shared[:, block.shared].T
            matrix[own[:, None], own] += block.times(np.eye(len(own)))
        return (matrix + matrix.T) / 2


class Curvature(NamedTuple):
    """The covariance at a minimum, and where it cannot stand for the likelihood."""

    covariance: Covariance
    variances: Floats
    flat: Mask  # The Hessian is flat along some change of these.
    near_kink: Mask  # These move a rate that a kink holds at 0.


@np.errstate(all="ignore")  # Inputs of an absurd size overflow.
def curvature(evaluator: Evaluator, varied: Mask) -> Curvature:
    """Invert the Hessian that the evaluator last filled, over the `varied` parameters.

    The entries of the others hold even beside a flat direction, along which they do not move.
    """
    state, n = evaluator.state, len(varied)
    near_kink = _round_off_kinks(evaluator, varied)
    damping = tol.MIN_DAMPING * state.natural_precision[:n]
    damping += tol.HESSIAN_ROUNDING * state.information[:n]
    if covariance := invert(evaluator, varied, tol.MIN_DAMPING * damping):
        variances = covariance.variances()
        if not np.count_nonzero(~(variances * damping < _WELL_MEASURED)):
            return Curvature(covariance, variances, np.zeros(len(varied), dtype=bool), near_kink)
    covariance, damping = invert_damped(evaluator, varied, damping)
    variances = covariance.variances()
    stiffer = invert(evaluator, varied, 100 * damping) or covariance
    return Curvature(covariance, variances, variances > 2 * stiffer.variances(), near_kink)


def invert_damped(evaluator: Evaluator, varied: Mask, damping: Floats) -> tuple[Covariance, Floats]:
    """Return the inverse with as much more damping as it needs to exist, and that damping."""
    while (covariance := invert(evaluator, varied, damping)) is None:
        damping = 4 * damping
    return covariance, damping


def invert(evaluator: Evaluator, varied: Mask, extra: Floats) -> Covariance | None:
    """Return the inverse of H + diag(extra) over `varied`, if that is positive definite."""
    state, shared = evaluator.state, evaluator.compiled.shared
    state.diagonal[:] = np.where(varied, state.constraint_second + extra, RIGID)
    if not entry.compute(state, entry.FACTOR):
        return None
    _invert_shared(state, inverse := np.empty((len(shared), len(shared))))
    return Covariance(varied, shared, inverse, tuple(_per_bin(state, b) for b in state.blocks))


@kernel
def _invert_shared(state: State, out: Matrix) -> None:
    """Write the inverse of the factorised Schur complement, with 0 for held parameters."""
    for j in range(len(out)):
        copy(out[j], state.shared_factor[j][: j + 1])
    cholesky_invert(out)
    for j in range(len(out)):
        is_held = state.diagonal[state.model.shared[j]] == RIGID
        for k in range(j + 1):
            either = is_held or state.diagonal[state.model.shared[k]] == RIGID
            out[j, k] = out[k, j] = 0.0 if either else out[j, k]


def _per_bin(state: State, block: BlockState) -> PerBinCovariance:
    model, root = block.model, np.zeros(block.within_bin.shape)
    response = np.zeros((len(root), model.n_shared))
    if len(root):
        _invert_per_bin(state, block, root, response)
    first = model.per_bin.first.astype(np.intp)
    return PerBinCovariance(model.value[model.n_columns :], model.shared, response, root, first)


@kernel
def _invert_per_bin(state: State, block: BlockState, root: Matrix, response: Matrix) -> None:
    """Fill zeros with B⁻ᵀ and with −B⁻ᵀY, where [B, Y] are the per-bin rows of the factor."""
    model, within = block.model, block.factor_within_bin
    for i in range(len(root) - 1, -1, -1):
        first = int(model.per_bin.first[i])
        root[i, i - first] += 1.0
        add_scaled(response[i], -1.0, block.factor[model.n_shared + i])
        is_held = state.diagonal[model.value[model.n_columns + i]] == RIGID
        scale = 0.0 if is_held else 1 / within[i, i - first]
        for k in range(root.shape[1]):
            root[i, k] *= scale
        for j in range(model.n_shared):
            response[i, j] *= scale
        for k in range(i - first):
            add_scaled(root[first + k], -within[i, k], root[i])
            add_scaled(response[first + k], -within[i, k], response[i])


def _round_off_kinks(evaluator: Evaluator, varied: Mask) -> Mask:
    """Give each kink that holds the fit the curvature of a parabola as wide as the likelihood.

    Along its row, −2 ln L rises as x²/s² + 2k|x|, with another slope k on each side. Return the
    parameters whose variances that changes.
    """
    state, near = evaluator.state, np.zeros(len(varied), dtype=bool)
    if not (kinks := list(_kinks(state))):
        return near
    slopes = np.array([[1 - b.lagrange[row], b.lagrange[row]] for b, row in kinks]).T
    slopes *= [jump(block, row) for block, row in kinks]
    rows = np.array([_jacobian_row(block, row, len(varied)) for block, row in kinks]).T

    def half_widths(precisions: Floats | float) -> Floats:
        widths: Floats = np.mean(1 / (slopes + np.sqrt(slopes**2 + precisions)), axis=0)
        return widths

    def with_weights(weights: Floats) -> Covariance:
        for (block, row), weight in zip(kinks, weights, strict=True):
            block.rows.weight[row] = weight
        entry.compute(state, entry.NEW_WEIGHTS)
        damping = tol.MIN_DAMPING * state.natural_precision[: len(varied)]
        return invert_damped(evaluator, varied, damping)[0]

    first_guess = half_widths(0.0) ** -2
    variances = np.sum(rows * with_weights(first_guess).times(rows), axis=0)
    precisions = np.clip(np.nan_to_num(1 / variances - first_guess), 0, 1 / tol.KINK_WIDTH**2)
    weights = np.maximum(half_widths(precisions) ** -2 - precisions, 0)
    covariance = with_weights(weights)
    taken = covariance.times(rows) ** 2 @ weights
    near |= taken > _NOTICEABLE_KINK * covariance.variances()
    return near


def _kinks(state: State) -> Iterator[tuple[BlockState, int]]:
    for block in state.blocks if state.switches[N_KINKS] else ():
        for row, slope in enumerate(block.lagrange.tolist()):
            if not math.isnan(slope) and holds_at_kink(
                block, state.counts[block.model.first_bin :], row
            ):
                yield block, row


def _jacobian_row(block: BlockState, row: int, n_parameters: int) -> Floats:
    model, slopes = block.model, np.zeros(n_parameters)
    slopes[model.value[: model.n_shared]] = block.jacobian[row, : model.n_shared]
    slopes[model.value[model.n_columns :]] = block.per_bin_jacobian * (model.per_bin.bin == row)
    return slopes
