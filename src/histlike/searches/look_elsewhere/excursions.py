"""The global p-value of a high q₀, extrapolated from the excursion sets of low levels.

On a line this uses the up-crossings of Gross and Vitells, arXiv:1005.1891. In a plane it uses the
Euler characteristic of Vitells and Gross, arXiv:1105.4355.
"""

import math
from typing import ClassVar

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.special import ndtr
from histlike.searches.plane import triangulate


class Line:
    """p = p_local + ⟨N(u₀)⟩ exp(−(q₀ − u₀)/2), where N counts the up-crossings of u₀."""

    method = "up-crossings"
    levels: ClassVar = (0.5,)

    def __init__(self, coordinates: Floats) -> None:
        self._order = np.argsort(coordinates[:, 0])

    def counts(self, q0: Floats) -> Floats:
        """Take q₀ as [toy, point], and return the up-crossings as [toy, level]."""
        above = q0[:, self._order] > self.levels[0]
        return np.asarray(np.sum(above[:, 1:] & ~above[:, :-1], axis=1)[:, None], dtype=float)

    def formula(self, q0: float) -> tuple[float, Floats]:
        """Return the a and b of p = a + b · counts."""
        return _local(q0), np.exp((np.array(self.levels) - q0) / 2)


class Plane:
    """p = ⟨φ(q₀)⟩, where ⟨φ(u)⟩ = φ₀ p_local(u) + (N₁ + N₂√u) exp(−u/2). Two levels fix the N."""

    method = "Euler characteristic"
    levels: ClassVar = (0.5, 4.0)

    def __init__(self, coordinates: Floats) -> None:
        mesh = triangulate(coordinates)
        self._edges, self._triangles = np.array(list(mesh.edges)), mesh.triangles
        self._whole = float(self._euler(np.ones((1, len(coordinates)), dtype=bool))[0])

    def counts(self, q0: Floats) -> Floats:
        return np.column_stack([self._euler(q0 > level) for level in self.levels])

    def _euler(self, above: Mask) -> Floats:
        """Return the Euler characteristic of each toy's excursion set: points − edges + faces."""
        edges, faces = (above[:, c].all(axis=2).sum(axis=1) for c in (self._edges, self._triangles))
        return np.asarray(above.sum(axis=1) - edges + faces, dtype=float)

    def formula(self, q0: float) -> tuple[float, Floats]:
        terms = np.array([[1, math.sqrt(u)] for u in (*self.levels, q0)])
        terms *= np.exp(-np.array([*self.levels, q0]) / 2)[:, None]
        weights = np.asarray(np.linalg.solve(terms[:2].T, terms[2]), dtype=float)
        at_levels = weights @ [_local(level) for level in self.levels]
        return self._whole * (_local(q0) - float(at_levels)), weights


def _local(q0: float) -> float:
    return float(ndtr(-math.sqrt(q0)))
