"""What a minimiser returns."""

from typing import NamedTuple

from histlike.arrays import Floats


class Rival(NamedTuple):
    """Another local minimum."""

    parameter: int  # the one in which it differs most
    excess: float  # in f
    values: Floats


class Minimum(NamedTuple):
    values: Floats
    f: float  # −ln L, less the constant of `saturated_nll`
    gradient: Floats  # for a fixed parameter, the slope of its profile
    rates: Floats  # by bin
    wall: float  # the stiffness that kept a rate from going negative; 0 if none tried to
    rivals: tuple[Rival, ...] = ()
    restarted: bool = False  # whether there was cause to look for another
