"""The region that a fit may search."""

from typing import NamedTuple

import numpy as np

from histlike.arrays import Floats, Mask
from histlike.workspace.parameters import Parameters


class Box(NamedTuple):
    """Bounds on every parameter. A parameter whose bounds are equal is fixed."""

    lower: Floats
    upper: Floats

    @property
    def free(self) -> Mask:
        return self.lower < self.upper

    def bounding(self, index: int, lower: float, upper: float) -> "Box":
        box = Box(self.lower.copy(), self.upper.copy())
        box.lower[index], box.upper[index] = lower, upper
        return box

    def holding(self, index: int, value: float) -> "Box":
        return self.bounding(index, value, value)

    def holding_all(self, held: Mask, values: Floats) -> "Box":
        return Box(np.where(held, values, self.lower), np.where(held, values, self.upper))

    def nearest(self, values: Floats) -> Floats:
        return np.minimum(np.maximum(values, self.lower), self.upper)

    def on_bound(self, values: Floats) -> Mask:
        """Return which of the free parameters sit on a bound."""
        return self.free & ((values <= self.lower) | (values >= self.upper))


def declared_box(parameters: Parameters) -> Box:
    return Box(parameters.lower, parameters.upper).holding_all(parameters.fixed, parameters.init)
