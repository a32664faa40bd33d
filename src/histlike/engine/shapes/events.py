"""The events of an unbinned channel, and a few weighted nodes that can stand for many of them."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.jit import kernel
from histlike.engine.structs import Matrix, Struct

_COMPRESSED_FROM = 3000  # events
_CELLS_PER_ROOT, _MAX_CELLS = 3, 1024  # N events are compressed in 3√N cells.
_EVENTS_PER_CELL = 16  # in the histogram of events that are not compressed
_COINCIDENT = 1e-14  # A smaller variance than this, in squared cell widths, is that of one point.
_NONE, _SIDES = np.empty(0), np.array([[-1.0], [1.0]])


class EventSet(Struct):
    """The events in one bin of an unbinned channel. Such a bin is all of its range, unless blinded
    ranges cut that.

    ΔNLL is −ln L less `offset`, which is −ln L for a histogram of the events as the density. For
    Asimov data it is that for the true density.
    """

    values: Floats
    weights: Floats  # empty if each is 1
    variances: Floats  # by event; empty if they equal the weights, as for counts
    low: float
    high: float
    total: float  # of the weights
    size: float  # the total of their absolute values
    offset: float

    @property
    def is_weighted(self) -> bool:
        """Whether the events vary by more, or by less, than Poisson counts of their weights."""
        return len(self.variances) > 0

    @property
    def is_large(self) -> bool:
        """Whether there are more events than their `compressed` form has nodes, by far."""
        return len(self.values) >= _COMPRESSED_FROM

    @property
    def columns(self) -> tuple[Floats, Floats, Floats]:
        """The value, the weight and the variance of every event."""
        weights = self.weights if len(self.weights) else np.ones(len(self.values))
        return self.values, weights, self.variances if self.is_weighted else weights

    @cached_property
    def weighted_by_variances(self) -> "EventSet":
        return replace(self, weights=self.variances, variances=_NONE) if self.is_weighted else self

    @cached_property
    def compressed(self) -> "EventSet":
        """Gauss's quadrature rule for the events, with two nodes in each of some narrow cells.

        The nodes have the events' moments up to the third. So the sum of a smooth ln ν over them
        differs from that over the events only in the fourth power of a cell's width.
        """
        if not self.is_large:
            return self
        moments = vars(self).pop("moments", None)
        if moments is None:
            moments = _moments(self.values, self.weights, self.low, self.high)
        rows = np.flatnonzero(moments[:, 0])
        total, (mean, second, third) = moments[rows, 0], moments[rows, 1:].T / moments[rows, 0]
        variance = np.maximum(second - mean**2, _COINCIDENT)
        skew = (third - 3 * mean * second + 2 * mean**3) / (2 * variance)
        skew[variance == _COINCIDENT] = 0
        reach = np.sqrt(variance + skew**2)
        places = (rows // 2 + 0.5) + np.clip(mean + skew + _SIDES * reach, -0.5, 0.5)
        values = self.low + places * (self.high - self.low) / (len(moments) // 2)
        weights = total * (1 + _SIDES * (-skew / reach)) / 2
        own = self.low, self.high, self.total, self.size, self.offset
        return EventSet(values.ravel(), weights.ravel(), _NONE, *own)


def event_set(
    values: Floats,
    low: float,
    high: float,
    weights: Floats | None = None,
    variances: Floats | None = None,
) -> EventSet:
    """Return events between `low` and `high`. Their variances default to the squared weights."""
    if weights is None:
        weights = variances = _NONE
    else:
        variances = weights**2 if variances is None else variances
        if not (kept := weights != 0).all():
            values, weights, variances = values[kept], weights[kept], variances[kept]
        variances = _NONE if np.array_equal(variances, weights) else variances
    moments = _moments(values, weights, low, high)
    counts = moments[::2, 0] + moments[1::2, 0]
    filled, total = counts[counts > 0], float(counts.sum())
    offset = total - float(filled @ np.log(filled * (len(counts) / (high - low))))
    size = float(np.abs(moments[:, 0]).sum())
    events = EventSet(values, weights, variances, low, high, total, size, offset)
    vars(events)["moments"] = moments
    return events


def _moments(values: Floats, weights: Floats, low: float, high: float) -> Floats:
    """Return Σw·tᵏ for k up to 3, where t is the place in a cell, from −½ to ½.

    Each cell has a row for the positive weights, and then one for the negative ones.
    """
    n_cells = 1 + len(values) // _EVENTS_PER_CELL
    if len(values) >= _COMPRESSED_FROM:
        n_cells = min(int(_CELLS_PER_ROOT * math.sqrt(len(values))), _MAX_CELLS)
    moments = np.zeros((2 * n_cells, 4))
    _add_moments(EventSet(values, weights, _NONE, low, high, 0.0, 0.0, 0.0), moments)
    return moments


@kernel
def _add_moments(events: EventSet, out: Matrix) -> None:
    n_cells, is_weighted = len(out) // 2, len(events.weights) > 0
    per_x = n_cells / (events.high - events.low)
    for i in range(len(events.values)):
        place, w = (
            (events.values[i] - events.low) * per_x,
            events.weights[i] if is_weighted else 1.0,
        )
        cell = max(min(int(place), n_cells - 1), 0)
        t, row = place - cell - 0.5, 2 * cell + (w < 0)
        out[row, 0] += w
        out[row, 1] += w * t
        out[row, 2] += w * t * t
        out[row, 3] += w * t * t * t
