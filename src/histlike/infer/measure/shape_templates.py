"""The variations of an unbinned sample, in bins over the part of the range that it fills."""

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.evaluator import Evaluator
from histlike.model.binning import FineBins, rebinned
from histlike.model.likelihood import Likelihood

_BINS = 50
_TAIL = 0.005  # the share of a sample on each side that may be out of view
_NARROW = 0.5  # of the range. A sample that fills more is shown in the whole range.


def in_own_bins(
    likelihood: Likelihood, channel: str, sample: str, thetas: Floats
) -> tuple[Floats, Floats]:
    """Return edges for a sample of an unbinned channel, and its yields there at each row of θ."""
    fine = FineBins(likelihood, thetas)
    edges = fine.edges[channel]
    below = np.append(0, np.abs(_yields(fine.likelihood, channel, sample, thetas)).sum(0).cumsum())
    low, high = np.interp(below[-1] * np.array([_TAIL, 1 - _TAIL]), below, edges)
    if not 0 < high - low < _NARROW * np.ptp(edges):
        low, high = edges[[0, -1]]
    shown = np.linspace(low, high, _BINS + 1)
    # Shapes are normalised between the outermost edges, which must stay those of the range.
    edges = np.union1d(shown, edges[[0, -1]])
    yields = _yields(rebinned(likelihood, {channel: edges}), channel, sample, thetas)
    return shown, yields[:, edges.searchsorted(low) : edges.searchsorted(high)]


def _yields(likelihood: Likelihood, channel: str, sample: str, thetas: Floats) -> Floats:
    evaluator = Evaluator(likelihood.compiled)
    rows = (likelihood.by_sample(evaluator.cells(theta)[0])[channel][sample] for theta in thetas)
    return np.array([row.copy() for row in rows])
