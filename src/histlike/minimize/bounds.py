"""The region that a fit may search."""

from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike.workspace.parameters import Parameters


class Bounds(NamedTuple):
    """Bounds on every parameter. A parameter whose bounds are equal is fixed."""

    lower: Floats
    upper: Floats

    @property
    def free(self) -> Mask:
        return self.lower < self.upper

    def with_limits(self, index: int, lower: float, upper: float) -> "Bounds":
        bounds = Bounds(self.lower.copy(), self.upper.copy())
        bounds.lower[index], bounds.upper[index] = lower, upper
        return bounds

    def fix(self, index: int, value: float) -> "Bounds":
        return self.with_limits(index, value, value)

    def fix_all(self, fixed: Mask, values: Floats) -> "Bounds":
        return Bounds(np.where(fixed, values, self.lower), np.where(fixed, values, self.upper))

    def clip(self, values: Floats) -> Floats:
        return np.minimum(np.maximum(values, self.lower), self.upper)

    def on_bound(self, values: Floats) -> Mask:
        """Return which of the free parameters sit on a bound."""
        return self.free & ((values <= self.lower) | (values >= self.upper))


def declared_bounds(parameters: Parameters) -> Bounds:
    return Bounds(parameters.lower, parameters.upper).fix_all(parameters.fixed, parameters.init)
