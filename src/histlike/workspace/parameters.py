"""The parameters of a measurement, in pyhf's order."""

from collections.abc import Mapping
from dataclasses import dataclass

from histlike.arrays import Floats, Mask


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Parameter:
    """What one modifier name controls: one component, or one per bin."""

    name: str
    types: tuple[str, ...]  # ("histosys", "normsys") where both share the name
    components: range  # positions in the parameter vector
    # For the per-bin types, the position that goes with the first bin of each channel.
    first_in_channel: Mapping[str, int]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Parameters:
    """Every parameter and its settings. Arrays are read-only and ordered as `labels`."""

    by_name: Mapping[str, Parameter]
    labels: tuple[str, ...]  # "name", or "name[i]" for the per-bin types
    init: Floats
    lower: Floats
    upper: Floats  # infinite for a POI whose bounds the workspace does not declare
    fixed: Mask
    sigma: Floats  # the width of a Gaussian constraint, else 0
    tau: Floats  # the rate per unit γ of a Poisson constraint, else 0
    auxdata: Floats  # what the constraint observed; 0 where there is none

    @property
    def constrained(self) -> Mask:
        return (self.sigma > 0) | (self.tau > 0)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Measurement:
    name: str
    pois: tuple[str, ...]  # as named by the workspace, whether or not they exist
    parameters: Parameters
    warnings: tuple[str, ...]  # all that a user of this measurement should know, as sentences
