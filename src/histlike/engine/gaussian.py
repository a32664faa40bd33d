"""The data term of Gaussian bins: |W(ν − n)|²/2, where WᵀW is the inverse covariance.

Their rows of the Jacobian are those of u = Wν, and have the weight 1, so that the solvers see
independent bins.
"""

import math

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, kernel
from histlike.engine.linalg import add_scaled
from histlike.engine.poisson import Rows
from histlike.engine.structs import Index, Matrix, Struct


class GaussianBins(Struct):
    """The rows of the lower-triangular matrix W as a sparse table, each with its diagonal last."""

    bin: Index  # by row
    start: Index  # by row: its first entry
    precision: Floats  # by row: see `Rows`. It is 1 for a measured bin.
    column: Index  # by entry: a bin
    weight: Floats  # by entry


@inline
def _pull(bins: GaussianBins, k: int, counts: Floats, rates: Floats) -> float:
    """Return row k of W(ν − n)."""
    total = 0.0
    for e in range(bins.start[k], bins.start[k + 1]):
        total += bins.weight[e] * (rates[bins.column[e]] - counts[bins.column[e]])
    return total


@kernel
def gaussian_value(bins: GaussianBins, counts: Floats, rates: Floats, rows: Rows) -> float:
    total = 0.0
    for k in range(len(bins.bin)):
        b = bins.bin[k]
        rows.coordinate[b] = 0.0 if math.isnan(counts[b]) else _pull(bins, k, counts, rates)
        total += 0.5 * rows.coordinate[b] ** 2
    return total


@kernel
def gaussian_derivatives(bins: GaussianBins, counts: Floats, rows: Rows) -> None:
    for k in range(len(bins.bin)):
        b = bins.bin[k]
        rows.residual[b] = rows.weight[b] = rows.precision[b] = 0.0
        if not math.isnan(counts[b]):
            rows.weight[b], rows.precision[b] = 1.0, bins.precision[k]
            for e in range(bins.start[k], bins.start[k + 1]):
                rows.residual[bins.column[e]] += bins.weight[e] * rows.coordinate[b]


@kernel
def whiten(bins: GaussianBins, counts: Floats, jacobian: Matrix, scales: Floats) -> None:
    """Replace J by WJ in the bins that are fitted, and write W's diagonal to `scales`."""
    for k in range(len(bins.bin) - 1, -1, -1):  # Going backwards needs no copy.
        b, last = bins.bin[k], bins.start[k + 1] - 1
        if not math.isnan(counts[b]):
            scales[b] = bins.weight[last]
            for j in range(jacobian.shape[1]):
                jacobian[b, j] *= scales[b]
            for e in range(bins.start[k], last):
                add_scaled(jacobian[b], bins.weight[e], jacobian[bins.column[e]])


def gaussian_constant(precisions: Floats) -> float:
    """Return −ln L of independent Gaussians at their centres."""
    return float(np.sum(0.5 * np.log(2 * np.pi / precisions)))
