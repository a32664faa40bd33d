"""Functions of `scipy.special`, which takes longer to import than most commands take to run.

The standard library serves for one number of an ordinary size, and SciPy for all else.
"""

import math
from typing import Any

import numpy as np

_MIN_NORMAL_Z, _MIN_NORMAL_LOG = -37.0, -700.0  # Beyond these a tail would lose digits.
_MAX_SUMMED_NDOF = 400


def _scipy() -> Any:
    import scipy.special

    return scipy.special


def ndtr(z: Any) -> Any:
    """Return Φ(z)."""
    return 0.5 * math.erfc(-z / math.sqrt(2)) if isinstance(z, float) else _scipy().ndtr(z)


def log_ndtr(z: Any) -> Any:
    """Return ln Φ(z)."""
    if isinstance(z, float) and z > _MIN_NORMAL_Z:
        return math.log1p(-ndtr(-z)) if z > 0 else math.log(ndtr(z))
    return _scipy().log_ndtr(z)


def ndtri(p: Any) -> Any:
    """Return Φ⁻¹(p)."""
    if isinstance(p, float) and 0 < p < 1:
        from statistics import NormalDist

        return NormalDist().inv_cdf(p)
    return _scipy().ndtri(p)


def ndtri_exp(log_p: Any) -> Any:
    """Return Φ⁻¹(p), given ln p."""
    if isinstance(log_p, float) and _MIN_NORMAL_LOG < log_p < 0:
        return ndtri(math.exp(log_p)) if log_p < -1 else -ndtri(-math.expm1(log_p))
    return _scipy().ndtri_exp(log_p)


def chdtrc(ndof: Any, chi2: Any) -> Any:
    """Return the p-value of χ²: Abramowitz and Stegun, equations 26.4.4 and 26.4.5."""
    is_ordinary = isinstance(ndof, int | np.integer) and 0 < ndof <= _MAX_SUMMED_NDOF
    if not (is_ordinary and isinstance(chi2, float) and 0 < (half := chi2 / 2) < math.inf):
        return _scipy().chdtrc(ndof, chi2)
    powers = (ndof / 2 - k for k in range(1, ndof // 2 + 1))
    terms = (math.exp(a * math.log(half) - half - math.lgamma(a + 1)) for a in powers)
    return min(math.fsum(terms) + (math.erfc(math.sqrt(half)) if ndof % 2 else 0.0), 1.0)


@np.errstate(all="ignore")
def xlogy(x: Any, y: Any) -> Any:
    """Return x ln y, which is 0 where x is."""
    return x * np.log(np.where((x == 0) & ~np.isnan(y), 1.0, y))


@np.errstate(all="ignore")
def xlog1py(x: Any, y: Any) -> Any:
    """Return x ln(1 + y), which is 0 where x is."""
    return x * np.log1p(np.where((x == 0) & ~np.isnan(y), 0.0, y))
