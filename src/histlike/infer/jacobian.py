"""The derivatives of the yields by the parameters, and the ranks that count degrees of freedom."""

from typing import NamedTuple

import numpy as np

from histlike.arrays import Floats, Indices, Mask
from histlike.model.evaluator import Evaluator, exact_zeros
from histlike.model.model import Model

# Unit columns are linearly dependent if a combination of them is shorter than this.
_DEPENDENT = 1e-6


class Jacobian(NamedTuple):
    """∂ν/∂θ. The per-bin parameters come last, and each has one entry, so the size is linear."""

    shared: Floats  # [bin, shared parameter]
    per_bin: Floats  # by per-bin parameter
    bin: Indices  # the bin on which each per-bin parameter acts

    def times(self, step: Floats) -> Floats:
        """Return the change of each bin's yield for a step of the parameters, to first order."""
        n_bins, n_shared = self.shared.shape
        own = np.bincount(self.bin, self.per_bin * step[n_shared:], n_bins)
        change: Floats = self.shared @ step[:n_shared] + own
        return change

    def acts_on(self, bins: Mask) -> Mask:
        """Return which parameters change the yield of any of these bins."""
        return np.append(self.shared[bins].any(axis=0), bins[self.bin] & (self.per_bin != 0))

    def absorbed(self, parameters: Mask) -> Mask:
        """Return the bins that have a per-bin parameter among these, which can fit any count."""
        bins = np.zeros(len(self.shared), dtype=bool)
        bins[self.bin[parameters[self.shared.shape[1] :] & (self.per_bin != 0)]] = True
        return bins

    def columns(self, parameters: Mask) -> Floats:
        """Return the dense columns of these parameters."""
        n_bins, n_shared = self.shared.shape
        chosen = parameters[n_shared:]
        own = (np.arange(n_bins)[:, None] == self.bin[chosen]) * self.per_bin[chosen]
        return np.hstack([self.shared[:, parameters[:n_shared]], own])

    def rank(self, parameters: Mask, weights: Floats) -> int:
        """Return the rank of these parameters' columns, with a weight for each bin's row."""
        absorbed = self.absorbed(parameters) & (weights > 0)
        rows = (weights > 0) & ~absorbed
        shared = self.shared[:, parameters[: self.shared.shape[1]]][rows]
        return int(absorbed.sum()) + column_rank(shared * weights[rows, None])


def jacobian_at(model: Model, values: Floats) -> Jacobian:
    evaluator = Evaluator(model.terms)
    slopes = evaluator.differentiate_cells(values, np.ones(len(evaluator.rates.cell), dtype=bool))
    shared, per_bin = exact_zeros(slopes.jacobian), exact_zeros(slopes.local_jacobian)
    return Jacobian(shared, per_bin, model.terms.locals.bin)


def gradients_at(model: Model, values: Floats, indices: list[int]) -> Floats:
    """Return the gradient of each of these parameters or formulas by the parameters, as rows."""
    rows: Floats = (np.arange(len(values)) == np.array(indices)[:, None]).astype(float)
    if model.terms.formulas is not None:
        evaluator = Evaluator(model.terms)
        evaluator.gradient(evaluator.expected(values), values)
        slopes = dict(zip(model.terms.formulas.slot, evaluator.derived_slopes(), strict=True))
        for row, index in zip(rows, indices, strict=True):
            if index in slopes:
                row[: len(slopes[index])] = np.nan_to_num(slopes[index], posinf=0, neginf=0)
    return rows


def column_rank(matrix: Floats) -> int:
    """Return the number of independent columns, whatever their units.

    >>> column_rank(np.array([[1.0, 2e-9, 0.0, 1.0], [2.0, 4e-9, 0.0, 0.0], [3.0, 6e-9, 0.0, 0.0]]))
    2
    """
    unit = matrix / column_norms(matrix)
    squares = np.linalg.eigvalsh(unit.T @ unit)
    return int(np.sum(squares > _DEPENDENT**2 * squares.max(initial=1)))


def column_norms(matrix: Floats) -> Floats:
    """Return the length of each column, and 1 for a column of zeros."""
    norms = np.linalg.norm(matrix, axis=0)
    return np.where(norms > 0, norms, 1.0)


def inverse_variances(model: Model, rates: Floats) -> Floats:
    """Return 1/σ² of each bin's count, where a Poisson bin has a variance of at least 1."""
    return np.where(model.gaussian, model.sigmas**-2, 1 / np.maximum(rates, 1))


def weighted_by_data(model: Model, change: Floats, weights: Floats) -> Floats:
    """Return C⁻¹·change, where C is the covariance of the data.

    `weights` gives the diagonal of C⁻¹ for independent bins, and is 0 for a bin that is left out.
    """
    weighted = np.where(weights > 0, change, 0) * weights
    for channel in model.channels:
        if channel.covariance is not None:
            bins = model.bins[channel.name]
            used = weights[bins] > 0
            covariance = channel.covariance[np.ix_(used, used)]
            weighted[bins][used] = np.linalg.solve(covariance, change[bins][used])
    return weighted
