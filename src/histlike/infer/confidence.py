"""Confidence levels, and the belt of a Neyman construction."""

import math
from dataclasses import dataclass
from typing import Literal

from histlike._util.arrays import Floats

ONE_SIGMA = math.erf(math.sqrt(0.5))
LEVELS = (ONE_SIGMA, 0.95)  # of contours

# Which observations a parameter value accepts. "upper" and "lower" name the limit that results.
Ordering = Literal["feldman-cousins", "central", "upper", "lower"]
ORDERING_NAMES: dict[Ordering, str] = {
    "feldman-cousins": "Feldman-Cousins (likelihood-ratio)",
    "central": "central (equal-tailed)",
    "upper": "one-sided (upper-limit)",
    "lower": "one-sided (lower-limit)",
}


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Belt:
    """At each of `values` of the parameter, the observable is accepted from `lower` to `upper`.

    Both ends belong to the region, and an open end is infinite. `values` ascend.
    """

    parameter: str
    observable: str
    cl: float
    ordering: Ordering
    values: Floats
    lower: Floats
    upper: Floats
    observed: float | None
