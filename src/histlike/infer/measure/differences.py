"""The significance of the difference between a count and an uncertain prediction of it."""

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arrays import Floats
from histlike._util.special import xlog1py

DEFINITION = (
    "The significance is that of the profile likelihood ratio for a Poisson count, whose post-fit "
    "prediction has a Poisson constraint as wide as its uncertainty. For Gaussian or weighted "
    "data it is the difference over both uncertainties in quadrature. A deficit is negative."
)
_NEGLIGIBLE = 1e-10  # a variance of the prediction, relative to that of the count


@np.errstate(all="ignore")
def count_significance(observed: ArrayLike, predicted: ArrayLike, sigma: ArrayLike) -> Floats:
    """Return z for a Poisson count, or NaN where the count is.

    This is the on/off problem: an auxiliary count measures the prediction to within `sigma`.

    >>> count_significance([150, 0, 100], 100, [10, 0, 10]).round(2).tolist()
    [3.17, -14.14, 0.0]
    """
    n, b = np.asarray(observed, dtype=float), np.maximum(predicted, 0)
    variance = np.maximum(np.square(sigma), _NEGLIGIBLE * b)
    # The count and the auxiliary count b²/σ² differ from their joint fit by opposite amounts.
    auxiliary, change = b**2 / variance, (n - b) * b / (b + variance)
    half = xlog1py(n, change / (n - change)) + xlog1py(auxiliary, -change / (auxiliary + change))
    half = np.where(b > 0, half, np.where(n > 0, np.inf, 0))
    z: Floats = np.sign(n - b) * np.sqrt(2 * np.maximum(np.where(np.isinf(sigma), 0, half), 0))
    return z


def gaussian_significance(
    observed: ArrayLike, variance: ArrayLike, predicted: ArrayLike, sigma: ArrayLike
) -> Floats:
    """Return z for data that have a variance of their own."""
    with np.errstate(all="ignore"):
        z: Floats = np.subtract(observed, predicted) / np.sqrt(np.square(sigma) + variance)
    return z
