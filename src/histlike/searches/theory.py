"""The relative uncertainty of a signal's cross-section, and what it does to an exclusion."""

from collections.abc import Mapping

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError

TheoryUncertainty = float | Mapping[float, float]  # one fraction, or one by the value of x

_NEARLY_ONE = 1e-3  # a limit whose logarithm is too small to divide by


def fractions_at(masses: Floats, given: TheoryUncertainty) -> Floats:
    """Return the relative uncertainty at each mass. A mapping is interpolated linearly."""
    table = given if isinstance(given, Mapping) else {masses.min(): given, masses.max(): given}
    known, fractions = np.array(sorted(table.items()), dtype=float).reshape(-1, 2).T
    if not (len(known) and np.all((fractions > 0) & (fractions < 1))):
        raise HistlikeError(
            f"The theory uncertainty is {given!r:.60}. Give fractions from 0 to 1, such as 0.15."
        )
    if not (np.isfinite(known).all() and known[0] <= masses.min() <= masses.max() <= known[-1]):
        raise HistlikeError(
            f"The theory uncertainties run from {known[0]:g} to {known[-1]:g}, and the points "
            f"from {masses.min():g} to {masses.max():g}. Give ones that cover the points."
        )
    return np.interp(masses, known, fractions)


def shifted_margins(margins: Floats, limits: Floats, factors: Floats) -> Floats:
    """Return by how many σ each point is excluded, if its signal is multiplied by a factor.

    The margin is known at a signal strength of 1, and is 0 at the upper limit. It is taken as
    linear in the logarithm through those two, so it is positive just where the limit is below the
    factor. A point that lacks a limit takes the median slope.
    """
    with np.errstate(all="ignore"):
        distances = -np.log(limits)
        slopes = margins / distances
    known = (np.abs(distances) > _NEARLY_ONE) & (slopes >= 0)
    typical = np.median(slopes[known]) if known.any() else 0
    return np.asarray(margins + np.where(known, slopes, typical) * np.log(factors))
