"""The asymptotic distributions of the test statistics.

Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727. Throughout, s is √q on the Asimov dataset
of the background, and z is the observation in standard deviations of the background's
distribution, positive for a deficit. Tails are taken in log space, where they cannot underflow.
"""

import math
from typing import Literal

from scipy.special import log_ndtr, ndtri_exp

# The last two are −2 ln L(μ)/L(0), with the nuisance parameters nominal or profiled.
TestStatistic = Literal["qtilde", "q", "lep", "tevatron"]

# The z of the five expected results, in order of rising CLs and rising limits.
BAND = (2.0, 1.0, 0.0, -1.0, -2.0)


def deficit(q: float, s: float, statistic: TestStatistic) -> float:
    """Return z for the observed q: equations 59 and 66 of the paper."""
    if statistic == "qtilde" and q > s * s > 0:
        return (q - s * s) / (2 * s)
    return math.sqrt(q) - s


def log_tail(z: float) -> float:
    """Return ln(1 − Φ(z))."""
    return float(log_ndtr(-z))


def log_cls(z: float, s: float) -> float:
    """Return ln CLs, where CLs+b = 1 − Φ(z + s) and CLb = 1 − Φ(z).

    >>> round(math.exp(log_cls(0.0, 1.96)), 4)
    0.05
    """
    return log_tail(z + s) - log_tail(z)


def sqrt_q_asimov_at_cls(z: float, alpha: float) -> float:
    """Return the s at which CLs = α.

    >>> [round(sqrt_q_asimov_at_cls(z, 0.05), 3) for z in BAND]
    [1.052, 1.412, 1.96, 2.727, 3.656]
    """
    return -float(ndtri_exp(math.log(alpha) + log_tail(z))) - z
