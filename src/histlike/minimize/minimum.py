"""What a fit returns. ΔNLL is −ln L less that of the saturated likelihood."""

from typing import Literal, NamedTuple

from histlike._util.arrays import Floats

# What found a minimum. With "newton+migrad", MIGRAD brought a stalled fit to where Newton's
# method could certify it.
Minimizer = Literal["newton", "newton+migrad", "minuit"]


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
    on_kink: bool = False  # whether the clipping of a rate or a sample holds it
    at_barrier: bool = False  # see `engine.kinks.meets_barrier`
    change_if_clipped: float = 0.0  # of ΔNLL, if no nominally positive sample could be negative
    mirror_costs: Floats | None = None  # see `engine.wells`; None if no systematic has two wells
    others: tuple[LocalMinimum, ...] = ()  # the deepest first
    restarted: bool = False  # whether there was cause to look for another
