"""The derivatives of the yields by the parameters, and the ranks that count degrees of freedom."""

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike.engine.evaluator import Evaluator
from histlike.engine.propagation import RateSlopes, rate_slopes
from histlike.model.model import Model

# Unit columns are linearly dependent if a combination of them is shorter than this.
_DEPENDENT = 1e-6


def jacobian_at(model: Model, values: Floats) -> RateSlopes:
    return rate_slopes(Evaluator(model.likelihood.compiled), values)


def rank(slopes: RateSlopes, parameters: Mask, weights: Floats) -> int:
    """Return the rank of these parameters' columns, with a weight for each bin's row."""
    absorbed = slopes.absorbed(parameters) & (weights > 0)
    rows = (weights > 0) & ~absorbed
    shared = slopes.columns(parameters & slopes.is_shared)[rows]
    return int(absorbed.sum()) + column_rank(shared * weights[rows, None])


def gradients_at(model: Model, values: Floats, indices: list[int]) -> Floats:
    """Return the gradient of each of these parameters or formulas by the parameters, as rows."""
    rows = np.zeros((len(indices), len(values)))
    formulas = Evaluator(model.likelihood.compiled).formula_gradients(values)
    for row, index in zip(rows, indices, strict=True):
        sources, slopes = formulas.get(index, (np.array([index]), np.ones(1)))
        row[sources] = np.nan_to_num(slopes, posinf=0, neginf=0)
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
    return np.where(
        model.likelihood.gaussian, model.likelihood.sigmas**-2, 1 / np.maximum(rates, 1)
    )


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
