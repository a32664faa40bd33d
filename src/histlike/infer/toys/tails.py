"""Probabilities from counting toys."""

import math
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats

# With few events a statistic takes few values, and toys tie with the observation. Fits are
# far more precise than this.
_TIE = 1e-6


class Probability(NamedTuple):
    value: float
    uncertainty: float
    is_bound: bool = False  # no toy was as extreme, so `value` is an upper bound at 95% CL


def tail(toys: Floats, observed: float, *, count_failed: bool = True) -> Probability:
    """Return the share of toys at or above the observation.

    >>> tail(np.array([0.0, 1.0, 2.0 - 1e-9, 3.0]), 2.0)
    Probability(value=0.5, uncertainty=0.25, is_bound=False)
    >>> round(tail(np.zeros(1000), 5.0).value, 4)
    0.003
    """
    return share(reaching(toys, observed, count_failed=count_failed), len(toys))


def tie_threshold(observed: Floats) -> Floats:
    """Return the smallest statistic that counts as equal to the observed one."""
    margin: Floats = _TIE * (1 + np.abs(np.where(np.isfinite(observed), observed, 0)))
    return observed - margin


def reaching(toys: Floats, observed: float, *, count_failed: bool = True) -> int:
    threshold = tie_threshold(np.array(observed))
    return int(np.sum(toys >= threshold) + count_failed * np.sum(np.isnan(toys)))


def share(count: float, n: int) -> Probability:
    if count == 0:
        bound = 1 - 0.05 ** (1 / n)
        return Probability(bound, bound, is_bound=True)
    p = float(count / n)
    return Probability(p, math.sqrt(p * max(1 - p, 1 / n) / n))


def ratio(numerator: Probability, denominator: Probability) -> Probability:
    """Return CLs from CLs+b and CLb, which come from independent toys."""
    if denominator.is_bound:
        return Probability(1.0, 1.0, is_bound=True)
    value = numerator.value / denominator.value
    relative = math.hypot(*(each.uncertainty / each.value for each in (numerator, denominator)))
    return Probability(min(value, 1.0), value * relative, numerator.is_bound)


def quantile(toys: Floats, share: float) -> float:
    """Return the value that one of the toys took, with this share of them at or below it."""
    return float(np.nanquantile(toys, min(max(share, 0), 1), method="inverted_cdf"))
