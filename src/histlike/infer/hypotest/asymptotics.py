"""The asymptotic distributions of the test statistics.

Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727. Throughout, `sqrt_q_asimov` is √q on the
background's Asimov dataset. z is the observed statistic in standard deviations of the background's
distribution, positive for a deficit. Tails are taken in log space, where they cannot underflow.
"""

import math
from typing import Literal

from histlike._util.special import log_ndtr, ndtri_exp

# The last two are −2 ln L(μ)/L(0), with the nuisance parameters nominal or profiled.
TestStatistic = Literal["qtilde", "q", "lep", "tevatron"]

# The z of the five expected results, in order of rising CLs and rising limits.
BAND = (2.0, 1.0, 0.0, -1.0, -2.0)


def shifted_test_stat(q: float, sqrt_q_asimov: float, statistic: TestStatistic) -> float:
    """Return z for the observed q, as pyhf's `teststatistic` does: equations 59 and 66."""
    if statistic == "qtilde" and q > sqrt_q_asimov**2 > 0:
        return (q - sqrt_q_asimov**2) / (2 * sqrt_q_asimov)
    return math.sqrt(q) - sqrt_q_asimov


def log_tail(z: float) -> float:
    """Return ln(1 − Φ(z))."""
    return float(log_ndtr(-z))


def log_cls(z: float, sqrt_q_asimov: float) -> float:
    """Return ln CLs, where CLs+b = 1 − Φ(z + √q_A) and CLb = 1 − Φ(z).

    >>> round(math.exp(log_cls(0.0, 1.96)), 4)
    0.05
    """
    return log_tail(z + sqrt_q_asimov) - log_tail(z)


def sqrt_q_asimov_at_cls(z: float, alpha: float) -> float:
    """Return the √q of the Asimov dataset at which CLs = α.

    >>> [round(sqrt_q_asimov_at_cls(z, 0.05), 3) for z in BAND]
    [1.052, 1.412, 1.96, 2.727, 3.656]
    """
    return -float(ndtri_exp(math.log(alpha) + log_tail(z))) - z
