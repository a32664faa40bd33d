"""Whether an axis of a grid is linear or logarithmic, in plots and in interpolation alike."""

from typing import Literal, NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError

ScaleName = Literal["linear", "log"]

_MIN_DECADES = 1.45  # just under a factor of 30


class Scale(NamedTuple):
    """An axis that is logarithmic from `log_from` up. The way down to 0 is as long as a decade."""

    log_from: float | None = None  # None on a linear axis

    @property
    def name(self) -> ScaleName:
        return "linear" if self.log_from is None else "log"

    def forward(self, values: Floats) -> Floats:
        """Return the coordinate in which the axis is evenly spaced."""
        if self.log_from is None:
            return values
        ratios = values / self.log_from
        return np.where(ratios > 1, 1 + np.log10(np.maximum(ratios, 1)), ratios)

    def between(self, low: Floats, high: Floats, share: Floats) -> Floats:
        """Return the values at a `share` of the way from `low` to `high`."""
        start = self.forward(low)
        place: Floats = start + (self.forward(high) - start) * share
        if self.log_from is None:
            return place
        values = self.log_from * np.where(place > 1, 10 ** (place - 1), place)
        return np.where(low == high, low, values)  # which keeps a border free of rounding


def scale_of(values: Floats, axis: str, asked: ScaleName | None = None) -> Scale:
    """Return the scale that is asked for, or else the one on which the values are more even.

    >>> [scale_of(np.array(v), "m").name for v in ([0.1, 1, 10], [1, 100, 200, 300], [1, 2, 4])]
    ['log', 'linear', 'linear']
    """
    distinct = np.unique(values)
    if distinct[0] < 0 or distinct[-1] == 0:
        if asked == "log":
            raise HistlikeError(
                f"{axis} is as low as {distinct[0]:g}, so it cannot be logarithmic. "
                "Leave out such points with --where, or choose a linear scale."
            )
        return Scale()
    log = Scale(float(distinct[distinct > 0][0]))
    if asked is None and np.log10(distinct[-1] / distinct[distinct > 0][0]) > _MIN_DECADES:
        # Rounding may split one value of a difference into two, so the widest gap decides.
        even, uneven = (np.diff(x).max() / np.ptp(x) for x in (log.forward(distinct), distinct))
        return log if even < uneven else Scale()
    return log if asked == "log" else Scale()
