"""What a minimiser returns."""

from typing import NamedTuple

from histlike.arrays import Floats


class Rival(NamedTuple):
    """Another local minimum."""

    parameter: int  # the one in which it differs most
    excess: float  # in f


class Minimum(NamedTuple):
    values: Floats
    f: float  # −ln L, less the constant of `saturated_nll`
    gradient: Floats  # for a fixed parameter, the slope of its profile
    rates: Floats  # by bin
    wall: float  # the stiffness that was needed to keep every rate from going negative
    rivals: tuple[Rival, ...] = ()
