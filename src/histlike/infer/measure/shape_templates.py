"""The variations of an unbinned sample, in bins over the part of the range that it fills."""

from dataclasses import replace

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.evaluator import Evaluator
from histlike.model.binning import FineBins, narrowed, rebinned
from histlike.model.likelihood import Likelihood

_BINS = 50
_TAIL = 0.005  # the share of a sample on each side that may be out of view
_NARROW = 0.5  # of the range. A sample that fills more is shown in the whole range.


def in_fine_bins(
    likelihood: Likelihood, channel: str, thetas: Floats
) -> tuple[Floats, dict[str, Floats]]:
    """Return fine edges for an unbinned channel, and each sample's yields at each row of θ."""
    fine = FineBins(narrowed(likelihood, channel).recompiled(), thetas)
    return fine.edges[channel], _yields(fine.likelihood, channel, thetas)


def in_own_bins(
    likelihood: Likelihood, channel: str, sample: str, thetas: Floats, fine: Floats, rows: Floats
) -> tuple[Floats, Floats]:
    """Return edges for one sample, and its yields there, given its `rows` in the `fine` edges."""
    below = np.append(0, np.abs(rows).sum(0).cumsum())
    low, high = np.interp(below[-1] * np.array([_TAIL, 1 - _TAIL]), below, fine)
    if not 0 < high - low < _NARROW * np.ptp(fine):
        low, high = fine[[0, -1]]
    shown = np.linspace(low, high, _BINS + 1)
    # Shapes are normalised between the outermost edges, which must stay those of the range.
    edges, likelihood = np.union1d(shown, fine[[0, -1]]), narrowed(likelihood, channel)
    channels = tuple(
        replace(c, samples=tuple(s for s in c.samples if s.name == sample or c.name != channel))
        for c in likelihood.channels
    )
    alone = rebinned(replace(likelihood, channels=channels), {channel: edges})
    yields = _yields(alone, channel, thetas)[sample]
    return shown, yields[:, edges.searchsorted(low) : edges.searchsorted(high)]


def _yields(likelihood: Likelihood, channel: str, thetas: Floats) -> dict[str, Floats]:
    evaluator = Evaluator(likelihood.compiled)
    rows = [likelihood.by_sample(evaluator.cells(theta)[0])[channel] for theta in thetas]
    return {sample: np.array([row[sample] for row in rows]) for sample in rows[0]}
