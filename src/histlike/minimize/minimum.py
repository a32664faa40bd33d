"""What a fit returns. ΔNLL is −ln L less that of the saturated likelihood."""

import math
from typing import Literal, NamedTuple

from histlike._util.arrays import Floats
from histlike.engine.outcomes import CERTIFIED
from histlike.engine.solver import Summary

# What found a minimum. With "newton+migrad", MIGRAD brought a stalled fit to where Newton's
# method could certify it.
Minimizer = Literal["newton", "newton+migrad", "minuit"]
_UNTROUBLED = Summary(CERTIFIED, 0.0, math.inf, 0.0, False, False, False, math.inf)


class LocalMinimum(NamedTuple):
    """Another minimum than the best."""

    parameter: int  # the one in which it differs most
    delta_nll: float  # above the best
    values: Floats


class Minimum(NamedTuple):
    values: Floats
    delta_nll: float
    gradient: Floats  # For a fixed parameter this is the slope of its profile.
    rates: Floats  # by bin, before any is clipped
    minimizer: Minimizer = "newton"
    summary: Summary = _UNTROUBLED
    others: tuple[LocalMinimum, ...] = ()  # the deepest first
    restarted: bool = False  # whether there was cause to look for another
    retried: bool = False  # whether the fit from the given start failed
    # The first bin of each unbinned channel whose density the fit holds at 0, and where that is.
    zeros: tuple[tuple[int, float], ...] = ()

    @property
    def on_kink(self) -> bool:
        """Whether the clipping of a rate or a sample holds the fit."""
        return bool(self.summary.on_kink)

    @property
    def change_if_clipped(self) -> float:
        """The change of ΔNLL if no nominally positive sample could be negative."""
        return float(self.summary.change_if_clipped)
