"""Where ROOT's clipping matters: it stops (nominal + histosys shifts) of a sample at 0."""

import numpy as np
from numpy.typing import ArrayLike

from histlike.workspace.parameters import Measurement
from histlike.workspace.structure import Sample

# The shift is linear beyond |α| = 1, so only this range needs more points than its ends.
_WITHIN_ONE = np.linspace(-1, 1, 201)
_ROUNDING = 1e-12


@np.errstate(all="ignore")  # Inputs of an absurd size overflow.
def can_be_negative(
    nominal: ArrayLike, hi: ArrayLike, lo: ArrayLike, ranges: ArrayLike, code: str
) -> bool:
    """Tell whether a sample is negative in some bin for some α within their ranges.

    `hi`, `lo` and `ranges` have one row for each histosys.

    >>> [can_be_negative([10], [[13]], [[7]], [[-a, a]], "code4p") for a in (3, 4)]
    [False, True]
    """
    nominal, ends = np.asarray(nominal, dtype=float), np.asarray(ranges, dtype=float)
    up, down = hi - nominal, nominal - lo
    odd, even = (up + down) / 2, (up - down) / 2
    least = nominal.copy()
    for row, (lower, upper) in enumerate(ends):
        alpha = np.append(np.clip(_WITHIN_ONE, lower, upper), (lower, upper))[:, None]
        shape = np.abs(alpha)
        if code == "code4p":
            square = np.minimum(shape, 1) ** 2
            shape = np.where(shape < 1, square * (15 + square * (3 * square - 10)) / 8, shape)
        least += np.min(alpha * odd[row] + shape * even[row], axis=0)
    return bool(np.any(least < -_ROUNDING * np.abs(nominal)))


def sample_can_be_negative(sample: Sample, bins: list[int], measurement: Measurement) -> bool:
    """Tell whether some allowed values of the parameters make a sample negative in these bins."""
    p, histosys = measurement.parameters, sample.histosys
    lower, upper = (np.where(p.fixed, p.init, bound) for bound in (p.lower, p.upper))
    for factor in sample.factors:
        if factor.name in p.formulas or lower[p.components(factor.name)].min() < 0:
            return True
    ranges = [(lower[j], upper[j]) for j in map(p.index, histosys.names)]
    hi, lo = (rows.reshape(-1, len(sample.nominal))[:, bins] for rows in (histosys.hi, histosys.lo))
    return can_be_negative(sample.nominal[bins], hi, lo, ranges, measurement.histosys)
